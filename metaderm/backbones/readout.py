"""From feature maps to one vector. Every statistic is unchanged by quarter turns and flips."""

import torch
import torch.nn.functional as F
from torch import Tensor

CENTRE_WIDTH = 0.4  # of the Gaussian window, in half sides


def _fields(maps: Tensor, order: int) -> Tensor:
    """[B, G * F, H, W] to [B, H * W, G, F]."""
    return maps.permute(0, 2, 3, 1).reshape(len(maps), -1, order, maps.shape[1] // order)


def _window(maps: Tensor) -> Tensor:
    """[H * W] weights that favour the centre, where photographers put the lesion."""
    centres = ((2 * torch.arange(side, device=maps.device) + 1) / side - 1 for side in maps.shape[-2:])
    rows, columns = (centre.square() for centre in centres)
    return (-(rows[:, None] + columns) / (2 * CENTRE_WIDTH**2)).flatten().softmax(0)


def _central_mean(maps: Tensor, order: int) -> Tensor:
    return (_window(maps) @ _fields(maps, order).flatten(2)).unflatten(1, (order, -1)).mean(1)


def read_out(readout: str, images: Tensor, layers: list[Tensor], order: int) -> Tensor:
    """`last` averages the last layer over positions and orientations.

    `layers` joins the colours and every layer, averaged under the central window, because training on a few
    head classes makes the last layer forget what separates others. `unit-layers` gives each part length 1.
    """
    if readout == "last":
        return layers[-1] if layers[-1].ndim == 2 else _fields(layers[-1], order).mean((1, 2))
    parts = [
        _central_mean(images, 1),
        *(own if own.ndim == 2 else _central_mean(own, order) for own in layers),
    ]
    return torch.cat([F.normalize(part) for part in parts] if readout == "unit-layers" else parts, 1)
