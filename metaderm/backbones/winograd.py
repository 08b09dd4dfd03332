"""The convolution behind the group networks, by Winograd's F(4x4, 3x3) where that pays.

A CPU runs a wide convolution at its matrix-product peak, so only fewer multiplications make it faster.
Winograd's algorithm (Lavin and Gray, 2016) needs a quarter of them, plus transforms that are matrix
products themselves.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

MIN_CHANNELS = 64
MIN_TILES = 48  # below this, transforming the filters costs more than it saves
CHUNK_TILES = 256  # whose transforms stay in the cache

_allowed = ContextVar("winograd", default=True)


def _transforms() -> list[Tensor]:
    """For the input [36, 36], the filters [36, 9] and the output [16, 36], by Toom-Cook interpolation."""
    points = torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.double)  # these round better than 2 and -2

    def evaluation(terms: int) -> Tensor:  # the last row evaluates at infinity
        return torch.cat([points[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])

    sides = evaluation(6).inverse().T, evaluation(3), evaluation(4).T
    return [torch.kron(side.contiguous(), side.contiguous()).float() for side in sides]


INPUT, FILTER, OUTPUT = _transforms()


def _chunks(count: int, rows: int, columns: int) -> Iterator[tuple[slice, slice]]:
    """Ranges of images and of tile rows."""
    images, step = max(1, CHUNK_TILES // (rows * columns)), max(1, CHUNK_TILES // columns)
    for first in range(0, count, images):
        for row in range(0, rows, step):
            yield slice(first, first + images), slice(row, row + step)


def _tiles(maps: Tensor, side: int) -> Tensor:
    """[B, C, H, W] as a view [side, side, B, rows, columns, C] of tiles 4 apart, zero-padded."""
    margin, (height, width) = (side - 4) // 2, maps.shape[-2:]
    padding = (0, 0, margin, margin + -width % 4, margin, margin + -height % 4)
    pixels = maps.permute(0, 2, 3, 1)
    padded = F.pad(pixels, padding) if any(padding) else pixels
    return padded.unfold(1, side, 4).unfold(2, side, 4).permute(4, 5, 0, 1, 2, 3)


def _transformed(matrix: Tensor, tiles: Tensor) -> Tensor:
    """[36, tiles, C]."""
    return (matrix @ tiles.reshape(matrix.shape[1], -1)).view(36, -1, tiles.shape[-1])


def _forward(maps: Tensor, filters: Tensor, keep: list[Tensor] | None = None) -> Tensor:
    """`filters` is [3, 3, in, out]. `keep` receives each chunk's transformed input."""
    tiles, spectrum = _tiles(maps, 6), _transformed(FILTER, filters)
    count, rows, columns = tiles.shape[2:5]
    result = maps.new_empty(count, 4 * rows, 4 * columns, filters.shape[-1]).permute(0, 3, 1, 2)
    targets = _tiles(result, 4)
    for images, band in _chunks(count, rows, columns):
        inputs, target = _transformed(INPUT, tiles[:, :, images, band]), targets[:, :, images, band]
        target.copy_((OUTPUT @ (inputs @ spectrum).flatten(1)).view(target.shape))
        if keep is not None:
            keep.append(inputs)
    return result[..., : maps.shape[-2], : maps.shape[-1]]


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, filters: Tensor) -> Tensor:
        inputs: list[Tensor] = []
        result = _forward(maps, filters.permute(2, 3, 1, 0), inputs)
        ctx.save_for_backward(filters, *inputs)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        filters, *inputs = ctx.saved_tensors
        tiles, spectrum = _tiles(gradient, 4), gradient.new_empty(36, *filters.shape[:2])
        for number, (images, band) in enumerate(_chunks(*tiles.shape[2:5])):
            outputs = _transformed(OUTPUT.T, tiles[:, :, images, band])
            spectrum.baddbmm_(outputs.mT, inputs[number], beta=min(number, 1))
        of_filters = (FILTER.T @ spectrum.flatten(1)).view(3, 3, *filters.shape[:2]).permute(2, 3, 0, 1)
        return _forward(gradient, filters.permute(2, 3, 0, 1).flip(0, 1)), of_filters


@contextmanager
def direct_convolutions() -> Iterator[None]:
    """For counting FLOPs in the usual way, and under vmap."""
    token = _allowed.set(False)
    try:
        yield
    finally:
        _allowed.reset(token)


def convolve(maps: Tensor, filters: Tensor) -> Tensor:
    """A convolution that keeps the size: maps [B, in, H, W], filters [out, in, k, k]."""
    count, channels, height, width = maps.shape
    wide = channels >= MIN_CHANNELS and len(filters) >= 2 * MIN_CHANNELS
    many = count * (height // 4) * (width // 4) >= MIN_TILES
    plain_cpu = maps.is_cpu and maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not (wide and many and plain_cpu and filters.shape[-1] == 3 and _allowed.get()):
        return F.conv2d(maps, filters, padding=filters.shape[-1] // 2)
    if torch.is_grad_enabled():
        return _Winograd.apply(maps, filters)
    return _forward(maps, filters.permute(2, 3, 1, 0))
