"""The convolution behind the group networks, by Winograd's F(4x4, 3x3) where that pays.

A CPU runs a wide convolution at its matrix-product peak, so only fewer multiplications make it faster.
Winograd's algorithm (Lavin and Gray, 2016) needs a quarter of them, plus transforms that are matrix
products themselves.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

MIN_CHANNELS = 32
MIN_TILES = 24  # below this, transforming the filters costs more than it saves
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


def _chunks(count: int, rows: int, columns: int) -> Iterator[tuple[slice, ...]]:
    """Indices into `_tiles` that take a range of images and of tile rows."""
    images, step = max(1, CHUNK_TILES // (rows * columns)), max(1, CHUNK_TILES // columns)
    for first in range(0, count, images):
        for row in range(0, rows, step):
            yield np.s_[:, :, first : first + images, row : row + step]


def _padded(maps: Tensor, margin: int) -> Tensor:
    """[B, C, H, W] to [B, H', W', C]: whole tiles, and a margin of zeros."""
    height, width = maps.shape[-2:]
    padding = (0, 0, margin, margin + -width % 4, margin, margin + -height % 4)
    return F.pad(maps.permute(0, 2, 3, 1), padding) if any(padding) else maps.permute(0, 2, 3, 1)


def _tiles(pixels: Tensor, side: int) -> Tensor:
    """[B, H, W, C] as a view [side, side, B, rows, columns, C] of tiles that lie 4 apart."""
    return pixels.unfold(1, side, 4).unfold(2, side, 4).permute(4, 5, 0, 1, 2, 3)


def _transformed(matrix: Tensor, tiles: Tensor) -> Tensor:
    """[len(matrix), tiles, C]."""
    return (matrix @ tiles.reshape(matrix.shape[1], -1)).view(len(matrix), -1, tiles.shape[-1])


def _forward(maps: Tensor, filters: Tensor, keep: list[Tensor] | None = None) -> Tensor:
    """`keep` receives the transformed filters [36, out, in], then each chunk's transformed input."""
    tiles, spectrum = _tiles(_padded(maps, 1), 6), _transformed(FILTER, filters.permute(2, 3, 0, 1))
    count, rows, columns = tiles.shape[2:5]
    result = maps.new_empty(count, 4 * rows, 4 * columns, len(filters))
    for chunk in _chunks(count, rows, columns):
        inputs, target = _transformed(INPUT, tiles[chunk]), _tiles(result, 4)[chunk]
        target.copy_(_transformed(OUTPUT, inputs @ spectrum.mT).view(target.shape))
        if keep is not None:
            keep += [inputs] if keep else [spectrum, inputs]
    return result.permute(0, 3, 1, 2)[..., : maps.shape[-2], : maps.shape[-1]]


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, filters: Tensor) -> Tensor:
        kept: list[Tensor] = []
        result = _forward(maps, filters, kept)
        ctx.save_for_backward(*kept)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        spectrum, *inputs = ctx.saved_tensors
        tiles, of_spectrum = _tiles(_padded(gradient, 0), 4), torch.empty_like(spectrum)
        count, rows, columns = tiles.shape[2:5]
        of_pixels = gradient.new_zeros(count, 4 * rows + 2, 4 * columns + 2, spectrum.shape[-1])
        for number, chunk in enumerate(_chunks(count, rows, columns)):
            outputs, target = _transformed(OUTPUT.T, tiles[chunk]), _tiles(of_pixels, 6)[chunk]
            of_spectrum.baddbmm_(outputs.mT, inputs[number], beta=min(number, 1))
            of_tiles = _transformed(INPUT.T, outputs @ spectrum).view(target.shape)
            for part in product((slice(4), slice(4, 6)), repeat=2):  # tiles overlap, but these parts do not
                target[part].add_(of_tiles[part])
        height, width = gradient.shape[-2:]
        of_filters = _transformed(FILTER.T, of_spectrum).unflatten(0, (3, 3)).permute(2, 3, 0, 1)
        return of_pixels[:, 1 : height + 1, 1 : width + 1].permute(0, 3, 1, 2), of_filters


@contextmanager
def direct_convolutions() -> Iterator[None]:
    """For counting FLOPs in the usual way, and under vmap."""
    token = _allowed.set(False)
    try:
        yield
    finally:
        _allowed.reset(token)


def has_own_kernels(values: Tensor) -> bool:
    plain_cpu = values.is_cpu and values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return plain_cpu and _allowed.get()


def convolve(maps: Tensor, filters: Tensor) -> Tensor:
    """A convolution that keeps the size: maps [B, in, H, W], filters [out, in, k, k]."""
    count, channels, height, width = maps.shape
    wide = channels >= MIN_CHANNELS and len(filters) >= 2 * MIN_CHANNELS
    many = count * (height // 4) * (width // 4) >= MIN_TILES
    if not (wide and many and filters.shape[-1] == 3 and has_own_kernels(maps)):
        return F.conv2d(maps, filters, padding=filters.shape[-1] // 2)
    if torch.is_grad_enabled():
        return _Winograd.apply(maps, filters)
    return _forward(maps, filters)
