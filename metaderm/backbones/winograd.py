"""The convolution behind the group networks, by Winograd's F(4x4, 3x3) where that pays.

A CPU runs a wide convolution at its matrix-product peak, so only fewer multiplications make it faster.
Winograd's algorithm (Lavin and Gray, 2016) needs a quarter of them, plus cheap transforms of
small tiles.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

MIN_CHANNELS = 32
MIN_TILES = 24  # below this, transforming the filters costs more than it saves
CHUNK_TILES = 256  # whose transforms stay in the cache
INPUT, FILTER, OUTPUT = 6, 3, 4  # the sides of their tiles

_allowed = ContextVar("winograd", default=True)


def _chunks(pixels: Tensor) -> list[range]:
    """The numbers of the tiles of [B, H, W, C], a few at a time."""
    tiles = range(len(pixels) * math.ceil(pixels.shape[1] / 4) * math.ceil(pixels.shape[2] / 4))
    return [tiles[first : first + CHUNK_TILES] for first in tiles[::CHUNK_TILES]]


def _spectra(side: int, pixels: Tensor, tiles: range) -> Tensor:
    """These tiles of [B, H, W, C], transformed: [36, tiles, C]."""
    from metaderm.backbones.tile_loops import gathering  # Numba takes a while to import

    spectra = pixels.new_empty(36, len(tiles), channels := pixels.shape[-1])
    gathering(side)(pixels.numpy(), tiles.start * channels, spectra.flatten(1).numpy())
    return spectra


def _put_back(side: int, pixels: Tensor, tiles: range, spectra: Tensor) -> None:
    from metaderm.backbones.tile_loops import scattering

    scattering(side)(pixels.numpy(), tiles.start * pixels.shape[-1], spectra.flatten(1).numpy())


def _pixels(maps: Tensor) -> Tensor:
    return maps.detach().permute(0, 2, 3, 1).contiguous()


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, filters: Tensor, learning: bool) -> Tensor:
        pixels, spectrum = _pixels(maps), _spectra(FILTER, _pixels(filters), range(len(filters)))
        result, kept = pixels.new_empty(*pixels.shape[:3], len(filters)), []
        for tiles in _chunks(pixels):
            inputs = _spectra(INPUT, pixels, tiles)
            _put_back(OUTPUT, result, tiles, inputs @ spectrum.mT)
            kept += [inputs] if learning else []
        ctx.save_for_backward(spectrum, *kept)
        return result.permute(0, 3, 1, 2)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (spectrum, *inputs), pixels = ctx.saved_tensors, _pixels(gradient)
        _, outputs, channels = spectrum.shape
        of_pixels, of_spectrum = pixels.new_zeros(*pixels.shape[:3], channels), torch.empty_like(spectrum)
        for number, tiles in enumerate(_chunks(pixels)):
            upstream = _spectra(OUTPUT, pixels, tiles)
            of_spectrum.baddbmm_(upstream.mT, inputs[number], beta=min(number, 1))
            _put_back(INPUT, of_pixels, tiles, upstream @ spectrum)
        _put_back(
            FILTER, of_filters := pixels.new_empty(outputs, 3, 3, channels), range(outputs), of_spectrum
        )
        return of_pixels.permute(0, 3, 1, 2), of_filters.permute(0, 3, 1, 2), None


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
