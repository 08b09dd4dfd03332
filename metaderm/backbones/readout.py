"""From feature maps to one vector. Every statistic is unchanged by quarter turns and flips."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

CENTRE_WIDTH = 0.4  # of the Gaussian window, in half sides
LEAST_VARIANCE = 1e-5  # keeps a deviation's gradient finite


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _windows(height: int, width: int, device: torch.device) -> Tensor:
    """[2, H * W] weights that sum to 1: for the centre, where photographers put the lesion, and even ones."""
    rows, columns = (((2 * torch.arange(side) + 1) / side - 1).square() for side in (height, width))
    central = (-(rows[:, None] + columns) / (2 * CENTRE_WIDTH**2)).flatten()
    return torch.stack([central, torch.zeros_like(central)]).softmax(1).to(device)


def _means(maps: Tensor, order: int, windows: int = 1) -> Tensor:
    """[B, windows, fields]: over the positions under the first so many windows, and over the orientations."""
    weights = _windows(*maps.shape[-2:], maps.device)[:windows].expand(len(maps), -1, -1)
    return torch.bmm(weights, maps.flatten(2).mT).unflatten(2, (order, -1)).mean(2)


def _statistics(maps: Tensor, order: int) -> Tensor:
    """[B, 3, fields]: the means under both windows, and the deviation under the central one."""
    means = _means(maps, order, 2)
    # The variance's gradient by the mean is zero. mse_loss keeps the layout only if the channels come last.
    pixels, mean = maps.permute(0, 2, 3, 1), means[:, None, :1].detach().repeat(1, 1, 1, order)
    squares = F.mse_loss(pixels, mean.expand_as(pixels), reduction="none")
    variances = _means(squares.permute(0, 3, 1, 2), order)
    return torch.cat([means, (variances + LEAST_VARIANCE).sqrt()], 1)


def read_out(readout: str, images: Tensor, layers: list[Tensor], order: int) -> Tensor:
    """`last` averages the last layer over positions and orientations.

    `layers` joins the colours and every layer, averaged under the central window, because training on a few
    head classes makes the last layer forget what separates others. `unit-layers` gives each part length 1.
    `statistics` adds each part's mean over the whole image, and its deviation under the window.

    Args:
        readout: one of the names above.
        images: [B, 3, H, W], in 0..1.
        layers: maps [B, order * fields, H, W] and vectors [B, D], shallowest first.
        order: the orientations in each field of the maps.

    Returns:
        [B, width], in float32 whatever the layers' precision.
    """
    return join_parts(readout, readout_parts(readout, images, layers, order))


def readout_parts(readout: str, images: Tensor, layers: list[Tensor], order: int) -> list[Tensor]:
    """What `read_out` joins: [B, width] for the colours and each layer, or for the last layer alone."""
    with torch.autocast(images.device.type, enabled=False):
        if readout == "last":
            last = layers[-1].float()
            return [last if last.ndim == 2 else last.mean((2, 3)).unflatten(1, (order, -1)).mean(1)]
        pooled = _statistics if readout == "statistics" else _means
        parts = [layer.float() if layer.ndim == 2 else pooled(layer.float(), order) for layer in layers]
        return [part.flatten(1) for part in (pooled(images, 1), *parts)]


def join_parts(readout: str, parts: list[Tensor]) -> Tensor:
    return torch.cat([F.normalize(part) for part in parts] if readout == "unit-layers" else parts, 1)
