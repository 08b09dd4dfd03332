"""From feature maps to one vector. Every statistic is unchanged by quarter turns and flips."""

import torch
from torch import Tensor

CENTRE_WIDTH = 0.4  # of the Gaussian window, in half sides


def _fields(maps: Tensor, order: int) -> Tensor:
    """[B, G * F, H, W] to [B, H * W, G, F]."""
    return maps.permute(0, 2, 3, 1).reshape(len(maps), -1, order, maps.shape[1] // order)


def _window(maps: Tensor) -> Tensor:
    """[H * W] weights that favour the centre, where photographers put the lesion."""
    rows, columns = (torch.linspace(-1, 1, side, device=maps.device).square() for side in maps.shape[-2:])
    return (-(rows[:, None] + columns) / (2 * CENTRE_WIDTH**2)).flatten().softmax(0)


def read_last(layers: list[Tensor], order: int) -> Tensor:
    """The last layer, averaged over positions and orientations."""
    last = layers[-1]
    return last if last.ndim == 2 else _fields(last, order).mean((1, 2))


def read_layers(layers: list[Tensor], order: int) -> Tensor:
    """Every layer, averaged under the central window."""
    parts = []
    for layer in layers:
        if layer.ndim == 2:
            parts.append(layer)
        else:
            fields = _fields(layer, order)
            parts.append((_window(layer) @ fields.flatten(2)).unflatten(1, (order, -1)).mean(1))
    return torch.cat(parts, 1)
