"""The most distinct spots of each image, and a search for spots that look alike in other images."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from metaderm.data.grouping.alignment import PIXEL, grid, sampler, softened
from metaderm.data.images.pictures import STANDARD_SIZE

ZOOMS = (1, 1.2)  # a spot in a crop is larger than in the whole photograph
SPOTS = 12  # in each image, at each zoom
MARGIN = 5  # pixels along the edges in which no spot is taken
SPOT_BLUR = 1.4  # pixels
BLURS = (1.1, 2.0)  # a spot's surroundings are read from the difference between these two blurs
LEAF = 128  # a spot is compared with at most this many others in one search
LENGTH = 127
# Where a spot's surroundings are read. Further out they are read more coarsely, since a crop moves them more.
_OFFSETS = np.array([-9, -5.8, -3.2, -1, 1, 3.2, 5.8, 9]) * PIXEL
_OFFSET_BLURS = 0.6 * PIXEL + 0.1 * np.abs(_OFFSETS)


@dataclass(frozen=True)
class Spots:
    """Each spot is flipped and turned into a standard pose, so that it looks the same in every copy."""

    image: np.ndarray  # [S]
    place: np.ndarray  # [S, 2], down and across, from -1 to 1
    signs: np.ndarray  # [S, 2]: -1 for an axis that was flipped
    swapped: np.ndarray  # [S]: whether the axes were then exchanged
    look: np.ndarray  # [S, 64] int8: the surroundings, as a vector of length LENGTH


def find_spots(batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> Spots:
    """The spots in batches of image numbers [N] and grey images [N, 64, 64]."""
    parts = [vars(_spots(images, grey, zoom)).values() for images, grey in batches for zoom in ZOOMS]
    return Spots(*map(np.concatenate, zip(*parts, strict=True)))


def posed(squares: np.ndarray, signs: np.ndarray, swapped: np.ndarray) -> np.ndarray:
    """Squares [N, S, S], flipped where `signs` [N, 2] are negative and then transposed where `swapped`."""
    squares = np.where(signs[:, 0, None, None] < 0, squares[:, ::-1], squares)
    squares = np.where(signs[:, 1, None, None] < 0, squares[:, :, ::-1], squares)
    return np.where(swapped[:, None, None], squares.swapaxes(1, 2), squares)


def look_alikes(
    spots: Spots, among: np.ndarray, sets: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs [P, 2] of similar spots from `among` whose images lie in different `sets`, and their cosines [P].

    The spots are halved along random directions until few are left together, and only those are compared.
    """
    depth = (max(len(among) - 1, 0) // LEAF).bit_length()
    ends = spots.look[generator.choice(among, (2, depth))].astype(np.float32)
    parts = np.array_split(spots.look, len(spots.look) // 8192 + 1)
    heights = np.hstack([(ends[0] - ends[1]) @ part.astype(np.float32).T for part in parts])
    leaves = np.resize(among, len(among) + -len(among) % 2**depth)[None]
    for height in heights:
        half = leaves.shape[1] // 2
        leaves = np.take_along_axis(leaves, height[leaves].argpartition(half), 1).reshape(-1, half)
    nearest, cosines = [], []
    for rows in np.array_split(leaves, len(leaves) // 16 + 1):
        looks, owner = spots.look[rows].astype(np.float32), sets[spots.image[rows]].astype(np.int32)
        products = looks @ np.ascontiguousarray(looks.swapaxes(1, 2))
        products[owner[:, None] == owner[..., None]] = 0
        best = products.argmax(2)
        nearest.append(np.take_along_axis(rows, best, 1))
        cosines.append(np.take_along_axis(products, best[..., None], 2) / LENGTH**2)
    return np.column_stack([leaves.ravel(), np.concatenate(nearest).ravel()]), np.concatenate(cosines).ravel()


def _spots(images: np.ndarray, grey: np.ndarray, zoom: float) -> Spots:
    narrow, wide = (sampler(grid(STANDARD_SIZE), blur * zoom * PIXEL) for blur in BLURS)
    blobs = narrow @ grey @ narrow.T.copy() - wide @ grey @ wide.T.copy()
    place, found = _peaks(_roundness(grey, zoom))
    down, across = (
        sampler(place[..., axis, None] + zoom * _OFFSETS, zoom * _OFFSET_BLURS) for axis in (0, 1)
    )
    lines = down.reshape(len(grey), -1, STANDARD_SIZE) @ softened(blobs)
    look = (lines.reshape(down.shape) @ across.swapaxes(2, 3))[found]

    slope = np.stack([look.sum(2), look.sum(1)], 1) @ np.sign(_OFFSETS)
    signs, swapped = np.where(slope < 0, -1, 1).astype(np.int8), np.abs(slope[:, 0]) < np.abs(slope[:, 1])
    look = posed(look, signs, swapped)
    # What is the same in every pose is mostly the blob itself, which all spots have.
    even = look + look[:, ::-1] + look[:, :, ::-1] + look[:, ::-1, ::-1]
    look = (look - 0.7 * (even + even.swapaxes(1, 2)) / 8).reshape(-1, _OFFSETS.size**2)
    look *= LENGTH / np.linalg.norm(look, axis=1, keepdims=True).clip(1e-6)
    return Spots(images[found.nonzero()[0]], place[found], signs, swapped, look.round().astype(np.int8))


def _roundness(grey: np.ndarray, zoom: float) -> np.ndarray:
    """The determinant of the Hessian: high on a blob, and low on an edge, along which a peak could slide."""
    blur = sampler(grid(STANDARD_SIZE), SPOT_BLUR * zoom * PIXEL)
    slope = np.gradient(blur, axis=0)
    bend = np.diff(blur, 2, axis=0, prepend=blur[:1], append=blur[-1:])
    downs, acrosses, mixed = (
        down @ grey @ across.T.copy() for down, across in ((bend, blur), (blur, bend), (slope, slope))
    )
    return downs * acrosses - mixed * mixed


def _peaks(strength: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places [N, SPOTS, 2] of the highest local maxima, and which of them exist [N, SPOTS]."""
    area = strength[:, MARGIN - 1 : 1 - MARGIN, MARGIN - 1 : 1 - MARGIN]
    highest = np.maximum(np.maximum(area[:, :-2], area[:, 1:-1]), area[:, 2:])
    highest = np.maximum(np.maximum(highest[..., :-2], highest[..., 1:-1]), highest[..., 2:])
    heights = (highest * (area[:, 1:-1, 1:-1] == highest)).reshape(len(area), -1)
    best = np.argpartition(-heights, SPOTS)[:, :SPOTS]
    image, (down, across) = np.arange(len(area))[:, None], np.add(np.divmod(best, highest.shape[2]), MARGIN)
    top, places = strength[image, down, across], []
    for pixel, before, after in (
        (down, strength[image, down - 1, across], strength[image, down + 1, across]),
        (across, strength[image, down, across - 1], strength[image, down, across + 1]),
    ):
        vertex = (after - before) / (2 * top - before - after).clip(1e-6) / 2  # of a parabola through three
        places.append(grid(STANDARD_SIZE)[pixel] + PIXEL * vertex)
    return np.stack(places, 2).clip(-1, 1).astype(np.float32), heights[image, best] > 1e-3
