"""One convolutional network with a choice of symmetry group: `plain`, `p4` and `p4m`."""

from dataclasses import dataclass
from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from metaderm.backbones.base import Backbone, Readout
from metaderm.backbones.gconv import GroupConv
from metaderm.bounds import Widths


def halve(maps: Tensor) -> Tensor:
    """2x2 max-pooling. An odd side gets windows of 3: dropping its last row would break the symmetry."""
    window = [min(side, 2 + side % 2) for side in maps.shape[-2:]]
    return F.max_pool2d(maps, window, stride=2)


class Block(nn.Module):
    """Convolution, pooling, batch norm, ReLU. A field's orientations share their normalisation."""

    def __init__(self, conv: nn.Module, fields: int) -> None:
        super().__init__()
        self.conv = conv
        self.norm = nn.BatchNorm2d(fields)

    def forward(self, maps: Tensor) -> Tensor:
        pixels = halve(self.conv(maps)).permute(0, 2, 3, 1)
        fields = pixels.reshape(len(pixels), pixels.shape[1], -1, self.norm.num_features).permute(0, 3, 1, 2)
        return self.norm(fields).relu_().permute(0, 2, 3, 1).reshape(pixels.shape).permute(0, 3, 1, 2)


class ConvNet(nn.Module):
    def __init__(self, blocks: list[nn.Module]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [images - 0.5]
        for block in self.blocks:
            maps.append(block(maps[-1]))
        return maps[1:]


@dataclass(frozen=True)
class Plain(Backbone):
    """Ordinary convolutions, with as many parameters as p4 and p4m."""

    family: ClassVar[str] = "convnet"

    filters: Widths = (11, 23, 45, 91)
    readout: Readout = "layers"

    def conv(self, in_fields: int, out_fields: int, first: bool) -> nn.Module:
        return GroupConv(in_fields, out_fields, self.order, 1 if first else self.order)

    def network(self) -> nn.Module:
        widths = zip((3, *self.filters), self.filters, strict=False)
        return ConvNet([Block(self.conv(a, b, depth == 0), b) for depth, (a, b) in enumerate(widths)])


@dataclass(frozen=True)
class P4(Plain):
    """G-convolutions, invariant to quarter turns."""

    order: ClassVar[int] = 4

    filters: Widths = (6, 12, 22, 46)


@dataclass(frozen=True)
class P4M(Plain):
    """G-convolutions, invariant to quarter turns and flips."""

    order: ClassVar[int] = 8

    filters: Widths = (4, 8, 16, 32)
