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
    with torch.autocast(maps.device.type, enabled=False):  # a variance is a small difference of large numbers
        means, squares = _means(maps.float(), order, 2), _means(maps.float().square(), order)
    deviations = ((squares - means[:, :1].square()).clamp(min=0) + LEAST_VARIANCE).sqrt()
    return torch.cat([means, deviations], 1).flatten(1)


def read_out(readout: str, images: Tensor, layers: list[Tensor], order: int) -> Tensor:
    """`last` averages the last layer over positions and orientations.

    `layers` joins the colours and every layer, averaged under the central window, because training on a few
    head classes makes the last layer forget what separates others. `unit-layers` gives each part length 1.
    `statistics` adds each part's mean over the whole image, and its deviation under the window.
    """
    if readout == "last":
        return (
            layers[-1] if layers[-1].ndim == 2 else layers[-1].mean((2, 3)).unflatten(1, (order, -1)).mean(1)
        )
    pooled = _statistics if readout == "statistics" else _means
    parts = [pooled(images, 1), *(layer if layer.ndim == 2 else pooled(layer, order) for layer in layers)]
    parts = [part.flatten(1) for part in parts]
    return torch.cat([F.normalize(part) for part in parts] if readout == "unit-layers" else parts, 1)
