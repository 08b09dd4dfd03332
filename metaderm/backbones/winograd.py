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

import torch
import torch.nn.functional as F
from torch import Tensor

MIN_CHANNELS = 32
MIN_TILES = 24  # below this, transforming the filters costs more than it saves
CHUNK_TILES = 256  # whose transforms stay in the cache

_allowed = ContextVar("winograd", default=True)


def _transforms() -> list[Tensor]:
    """Along one axis: for the input [6, 6], the filters [6, 3] and the output [4, 6], by Toom-Cook."""
    points = torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.double)  # these round better than 2 and -2

    def evaluation(terms: int) -> Tensor:  # the last row evaluates at infinity
        return torch.cat([points[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])

    return [side.float().contiguous() for side in (evaluation(6).inverse().T, evaluation(3), evaluation(4).T)]


INPUT, FILTER, OUTPUT = _transforms()


def _padded(maps: Tensor, margin: int) -> Tensor:
    """[B, C, H, W] to [H', W', B, C]: whole tiles, and a margin of zeros.

    With the positions outermost, gathering tiles copies long runs of memory.
    """
    (height, width), pixels = maps.shape[-2:], maps.permute(2, 3, 0, 1)
    padding = (0, 0, 0, 0, margin, margin + -width % 4, margin, margin + -height % 4)
    return F.pad(pixels, padding) if any(padding) else pixels


def _tiles(pixels: Tensor, side: int) -> tuple[Tensor, ...]:
    """[H, W, B, C] as views [side, side, rows, columns, B, C] of tiles 4 apart, in chunks of rows."""
    tiles = pixels.unfold(0, side, 4).unfold(1, side, 4).permute(4, 5, 0, 1, 2, 3)
    return tiles.split(max(1, CHUNK_TILES // tiles.shape[3:5].numel()), 2)


def _transformed(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Apply the matrix [m, n] along both axes of tiles [n, n, ..., C]. Returns [m * m, tiles, C]."""
    after, before = matrix.shape
    if after > before:  # a single product is the faster kind, so it takes the larger array
        values = matrix @ (matrix.expand(before, -1, -1) @ tiles.reshape(before, before, -1)).flatten(1)
    else:
        values = matrix.expand(after, -1, -1) @ (matrix @ tiles.reshape(before, -1)).view(after, before, -1)
    return values.view(after * after, -1, tiles.shape[-1])


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, filters: Tensor, learning: bool) -> Tensor:
        pixels, spectrum = _padded(maps, 1), _transformed(FILTER, filters.permute(2, 3, 0, 1))
        result = maps.new_empty(len(maps), len(pixels) - 2, pixels.shape[1] - 2, len(filters))
        kept = []
        for source, target in zip(_tiles(pixels, 6), _tiles(result.permute(1, 2, 0, 3), 4), strict=True):
            inputs = _transformed(INPUT, source)
            target.copy_(_transformed(OUTPUT, inputs @ spectrum.mT).view(target.shape))
            kept += [inputs] if learning else []
        ctx.save_for_backward(spectrum, *kept)
        return result.permute(0, 3, 1, 2)[..., : maps.shape[-2], : maps.shape[-1]]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        spectrum, *inputs = ctx.saved_tensors
        pixels, of_spectrum = _padded(gradient, 0), torch.empty_like(spectrum)
        of_pixels = pixels.new_zeros(len(pixels) + 2, pixels.shape[1] + 2, len(gradient), spectrum.shape[-1])
        for number, (source, target) in enumerate(zip(_tiles(pixels, 4), _tiles(of_pixels, 6), strict=True)):
            outputs = _transformed(OUTPUT.T, source)
            of_spectrum.baddbmm_(outputs.mT, inputs[number], beta=min(number, 1))
            of_tiles = _transformed(INPUT.T, outputs @ spectrum).view(target.shape)
            for part in product((slice(4), slice(4, 6)), repeat=2):  # tiles overlap, but these parts do not
                target[part].add_(of_tiles[part])
        height, width = gradient.shape[-2:]
        of_filters = _transformed(FILTER.T, of_spectrum).unflatten(0, (3, 3)).permute(2, 3, 0, 1)
        return of_pixels[1 : height + 1, 1 : width + 1].permute(2, 3, 0, 1), of_filters, None


@contextmanager
def direct_convolutions() -> Iterator[None]:
    """For counting FLOPs in the usual way, and under vmap."""
    token = _allowed.set(False)
    try:
        yield
    finally:
        _allowed.reset(token)


def has_own_kernels(values: Tensor) -> bool:
    """Whether our kernels may stand in for torch's on these values."""
    plain_cpu = values.is_cpu and values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return plain_cpu and _allowed.get()


def convolve(maps: Tensor, filters: Tensor) -> Tensor:
    """A convolution that keeps the size, to [B, out, H, W].

    Args:
        maps: [B, in, H, W].
        filters: [out, in, k, k], for an odd k.
    """
    count, channels, height, width = maps.shape
    wide = channels >= MIN_CHANNELS and len(filters) >= 2 * MIN_CHANNELS
    many = count * (height // 4) * (width // 4) >= MIN_TILES
    if not (wide and many and filters.shape[-1] == 3 and has_own_kernels(maps)):
        return F.conv2d(maps, filters, padding=filters.shape[-1] // 2)
    return _Winograd.apply(maps, filters, torch.is_grad_enabled())
