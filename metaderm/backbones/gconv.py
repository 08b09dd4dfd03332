"""Group convolutions (Cohen and Welling, 2016): filter expansion, then one ordinary convolution.

A feature map of F fields over a group of G elements has G * F channels, orientation first:
channel g * F + f. Maps are kept channels-last, where the CPU kernels are fastest.
"""

import math

import torch
from torch import Tensor, nn

from metaderm.backbones.winograd import convolve


def transform(images: Tensor, element: int) -> Tensor:
    """Apply one of the square's eight symmetries to the last two axes. The first four are rotations.

    Args:
        images: [..., H, W].
        element: From 0, which changes nothing, to 7.
    """
    return (images.flip(-1) if element >= 4 else images).rot90(element % 4, (-2, -1))


def _sources(order: int, in_order: int) -> Tensor:
    """[G, 9 * in_order]: for each turn of a filter, the weight behind each (tap, input orientation)."""
    taps = torch.arange(9).view(3, 3)
    moved = [transform(taps, element) for element in range(order)]
    rows = []
    for element in range(order):
        sources = torch.zeros(in_order, dtype=torch.long)
        for source in range(in_order if in_order > 1 else 0):
            product = transform(moved[source], element)
            sources[[torch.equal(product, known) for known in moved].index(True)] = source
        rows.append((moved[element].reshape(9, 1) * in_order + sources).flatten())
    return torch.stack(rows)


class GroupConv(nn.Module):
    """A 3x3 convolution over the trivial group (`order` 1), p4 (4) or p4m (8).

    `in_order` is 1 where the input is an image, else `order`. A filter keeps only the share `filter_mean` of
    its mean over the taps: neighbouring pixels are nearly equal, so the mean would drown edges and texture.
    """

    index: Tensor

    def __init__(
        self, in_fields: int, out_fields: int, order: int, in_order: int, filter_mean: float = 1
    ) -> None:
        super().__init__()
        self.order, self.filter_mean = order, filter_mean
        self.weight = nn.Parameter(torch.empty(out_fields, 3, 3, in_order, in_fields))
        nn.init.normal_(self.weight, std=math.sqrt(1 / (9 * in_order * in_fields)))
        starts = torch.arange(out_fields).view(1, -1, 1) * 9 * in_order
        index = starts + _sources(order, in_order)[:, None]
        self.register_buffer("index", index.flatten(), persistent=False)

    def filters(self) -> Tensor:
        """[G * out_fields, in_order * in_fields, 3, 3], channels-last."""
        weight = self.weight.sub(self.weight.sum((1, 2), keepdim=True), alpha=(1 - self.filter_mean) / 9)
        rows = weight.flatten(0, 3).index_select(0, self.index)
        return rows.view(self.order * len(self.weight), 3, 3, -1).permute(0, 3, 1, 2)

    def forward(self, maps: Tensor) -> Tensor:
        return convolve(maps, self.filters())
