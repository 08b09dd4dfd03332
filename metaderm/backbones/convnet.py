"""One convolutional network with a choice of symmetry group: `plain`, `p4` and `p4m`."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch.nn.functional as F
from torch import Tensor, nn

from metaderm.backbones.base import Backbone, Readout
from metaderm.backbones.decorrelation import Decorrelation
from metaderm.backbones.gconv import GroupConv
from metaderm.config.bounds import Share, Widths


def halve(maps: Tensor) -> Tensor:
    """2x2 max-pooling. An odd side gets windows of 3: dropping its last row would break the symmetry.

    Args:
        maps: [B, C, H, W].
    """
    window = [min(side, 2 + side % 2) for side in maps.shape[-2:]]
    return F.max_pool2d(maps, window, stride=2)


class FieldNorm(nn.BatchNorm2d):
    """Batch norm in which a field's orientations share their statistics and weights."""

    def forward(self, maps: Tensor) -> Tensor:
        pixels = maps.permute(0, 2, 3, 1)
        fields = pixels.reshape(*pixels.shape[:2], -1, self.num_features).permute(0, 3, 1, 2)
        return super().forward(fields).permute(0, 2, 3, 1).reshape(pixels.shape).permute(0, 3, 1, 2)


class Block(nn.Module):
    """Convolution, pooling, batch norm, ReLU: the paper's order, and the cheapest."""

    def __init__(self, conv: nn.Module, fields: int) -> None:
        super().__init__()
        self.conv = conv
        self.norm = FieldNorm(fields)

    def forward(self, maps: Tensor) -> Tensor:
        return self.norm(halve(self.conv(maps))).relu()


class ConvNet(nn.Module):
    def __init__(self, blocks: list[nn.Module], colors: Decorrelation | None = None) -> None:
        super().__init__()
        self.colors = colors
        self.blocks = nn.ModuleList(blocks)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.colors(images) if self.colors else images - 0.5]
        for block in self.blocks:
            maps.append(block(maps[-1]))
        return maps[1:]


@dataclass(frozen=True)
class Plain(Backbone):
    """Ordinary convolutions, with as many parameters as p4 and p4m."""

    family: ClassVar[str] = "convnet"
    trains_on_crops: ClassVar[bool] = True

    filters: Widths = (11, 23, 45, 91)
    readout: Readout = "statistics"
    input_colors: Literal["raw", "decorrelated"] = "decorrelated"
    filter_mean: Share = 0.3  # how much of its mean over the taps a filter keeps

    def conv(self, in_fields: int, out_fields: int, first: bool) -> nn.Module:
        return GroupConv(in_fields, out_fields, self.order, 1 if first else self.order, self.filter_mean)

    def network(self) -> nn.Module:
        widths = zip((3, *self.filters), self.filters, strict=False)
        blocks: list[nn.Module] = [
            Block(self.conv(a, b, depth == 0), b) for depth, (a, b) in enumerate(widths)
        ]
        return ConvNet(blocks, Decorrelation() if self.input_colors == "decorrelated" else None)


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
