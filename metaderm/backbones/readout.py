"""From feature maps to one vector. Every statistic is unchanged by quarter turns and flips."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

CENTRE_WIDTH = 0.4  # of the Gaussian window, in half sides


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _window(height: int, width: int, order: int, device: torch.device) -> Tensor:
    """[H * W] weights that favour the centre, where photographers put the lesion. They sum to 1 / order."""
    rows, columns = (((2 * torch.arange(side) + 1) / side - 1).square() for side in (height, width))
    return ((-(rows[:, None] + columns) / (2 * CENTRE_WIDTH**2)).flatten().softmax(0) / order).to(device)


def _central_mean(maps: Tensor, order: int) -> Tensor:
    window = _window(*maps.shape[-2:], order, maps.device).expand(len(maps), 1, -1)
    return torch.bmm(window, maps.flatten(2).mT).view(len(maps), order, -1).sum(1)


def read_out(readout: str, images: Tensor, layers: list[Tensor], order: int) -> Tensor:
    """`last` averages the last layer over positions and orientations.

    `layers` joins the colours and every layer, averaged under the central window, because training on a few
    head classes makes the last layer forget what separates others. `unit-layers` gives each part length 1.
    """
    if readout == "last":
        return (
            layers[-1] if layers[-1].ndim == 2 else layers[-1].mean((2, 3)).unflatten(1, (order, -1)).mean(1)
        )
    parts = [
        _central_mean(images, 1),
        *(own if own.ndim == 2 else _central_mean(own, order) for own in layers),
    ]
    return torch.cat([F.normalize(part) for part in parts] if readout == "unit-layers" else parts, 1)
