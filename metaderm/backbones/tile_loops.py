"""The loops of Winograd's algorithm between maps and their transformed tiles, compiled by Numba.

As torch operations, these small products pass over memory several times, and take longer than the large
ones. Here each value is read once, transformed in the cache, and written once.

Maps are [B, H, W, C]. Their tiles lie 4 apart, and are numbered row by row through the batch. Spectra are
[36, tiles * C], and their columns pass through a buffer `LANES` at a time.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import njit
from numba import uint64 as unsigned  # an index that may be negative keeps a loop from being vectorised

LANES = 128
CELL = LANES + 16  # the gap keeps cells from falling into the same sets of the cache
ROW = 6 * CELL
TILE = 6 * ROW

Loop = Callable[[np.ndarray, int, np.ndarray], None]  # of maps, the spectra's first column, and the spectra

compiled = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
inlined = njit(inline="always")  # early enough for the matrices to stay constants


def _matrix(side: int) -> np.ndarray:
    """[6, side], by Toom-Cook: for one axis of a tile of inputs (6), filters (3) or outputs (4)."""
    points = np.array([0, 1, -1, 0.5, -2])  # these round better than 2 and -2
    evaluation = np.vstack([points[:, None] ** np.arange(side), np.eye(side)[-1:]])  # last, at infinity
    matrix = np.linalg.inv(evaluation).T.round(12) if side == 6 else evaluation
    return np.ascontiguousarray(matrix, np.float32)


@inlined
def _multiply(
    matrix: np.ndarray, buffer: np.ndarray, source: int, target: int, step: int, count: int
) -> None:
    for lane in range(count):
        for row in range(matrix.shape[0]):
            total = np.float32(0)
            for column in range(matrix.shape[1]):
                total += matrix[row, column] * buffer[unsigned(source + column * step + lane)]
            buffer[unsigned(target + row * step + lane)] = total


@inlined
def _transform(matrix: np.ndarray, buffer: np.ndarray) -> None:
    """Along both axes of the buffer's first tile. Its second one holds the step between."""
    _multiply(matrix, buffer, 0, TILE, ROW, matrix.shape[1] * CELL)
    for row in range(matrix.shape[0]):
        _multiply(matrix, buffer, TILE + row * ROW, row * ROW, CELL, LANES)


@inlined
def _place(maps: np.ndarray, side: int, column: int, most: int) -> tuple[int, int, int, int, int]:
    """The image, top, left and channel of a column of the spectra, and how many more lie in its tile."""
    _, height, width, channels = maps.shape
    tile, channel = divmod(column, channels)
    rest, across = divmod(tile, (width + 3) // 4)
    image, down = divmod(rest, (height + 3) // 4)
    margin = int(side == 6)
    return image, 4 * down - margin, 4 * across - margin, channel, min(channels - channel, most)


@cache
def gathering(side: int) -> Loop:
    """What fills spectra from tiles of this side. Beyond the maps lie zeros."""
    matrix = _matrix(side)  # a constant to the compiler, which then leaves out its zeros and ones

    @compiled
    def gather(maps: np.ndarray, first: int, spectra: np.ndarray) -> None:
        buffer = np.zeros(2 * TILE, np.float32)
        for start in range(0, spectra.shape[1], LANES):
            done, lanes = 0, min(LANES, spectra.shape[1] - start)
            while done < lanes:
                image, top, left, channel, count = _place(maps, side, first + start + done, lanes - done)
                for y in range(top, top + side):
                    for x in range(left, left + side):
                        cell = (y - top) * ROW + (x - left) * CELL + done
                        if 0 <= y < maps.shape[1] and 0 <= x < maps.shape[2]:
                            for lane in range(count):
                                buffer[unsigned(cell + lane)] = maps[image, y, x, unsigned(channel + lane)]
                        else:
                            for lane in range(count):
                                buffer[unsigned(cell + lane)] = 0
                done += count
            _transform(matrix, buffer)
            for cell in range(36):
                for lane in range(lanes):
                    spectra[cell, unsigned(start + lane)] = buffer[unsigned(cell * CELL + lane)]

    return gather


@cache
def scattering(side: int) -> Loop:
    """The transpose of `gathering`. Tiles of side 6 overlap, so they add to the maps; the others replace."""
    matrix = _matrix(side).T.copy()

    @compiled
    def scatter(maps: np.ndarray, first: int, spectra: np.ndarray) -> None:
        buffer = np.zeros(2 * TILE, np.float32)
        for start in range(0, spectra.shape[1], LANES):
            done, lanes = 0, min(LANES, spectra.shape[1] - start)
            for cell in range(36):
                for lane in range(lanes):
                    buffer[unsigned(cell * CELL + lane)] = spectra[cell, unsigned(start + lane)]
            _transform(matrix, buffer)
            while done < lanes:
                image, top, left, channel, count = _place(maps, side, first + start + done, lanes - done)
                for y in range(max(top, 0), min(top + side, maps.shape[1])):
                    for x in range(max(left, 0), min(left + side, maps.shape[2])):
                        cell = (y - top) * ROW + (x - left) * CELL + done
                        for lane in range(count):
                            value, at = buffer[unsigned(cell + lane)], unsigned(channel + lane)
                            maps[image, y, x, at] = value + maps[image, y, x, at] if side == 6 else value
                done += count

    return scatter
