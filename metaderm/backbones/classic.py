"""The few-shot literature's two from-scratch networks."""

from dataclasses import dataclass
from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from metaderm.backbones.base import Backbone
from metaderm.backbones.convnet import ConvNet, halve
from metaderm.config.bounds import Widths


def _normalised_conv(inputs: int, outputs: int, kernel: int = 3) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False), nn.BatchNorm2d(outputs)]


@dataclass(frozen=True)
class Conv4(Backbone):
    """Four blocks of 64 filters (Vinyals et al., 2016)."""

    family: ClassVar[str] = "classic"
    trains_on_crops: ClassVar[bool] = True

    filters: Widths = (64, 64, 64, 64)

    def block(self, inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(*_normalised_conv(inputs, outputs), nn.MaxPool2d(2), nn.ReLU(inplace=True))

    def network(self) -> nn.Module:
        return ConvNet([self.block(a, b) for a, b in zip((3, *self.filters), self.filters, strict=False)])


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_normalised_conv(inputs, outputs),
            nn.LeakyReLU(0.1),
            *_normalised_conv(outputs, outputs),
            nn.LeakyReLU(0.1),
            *_normalised_conv(outputs, outputs),
        )
        self.shortcut = nn.Sequential(*_normalised_conv(inputs, outputs, kernel=1))

    def forward(self, maps: Tensor) -> Tensor:
        return F.leaky_relu(halve(self.body(maps) + self.shortcut(maps)), 0.1)


@dataclass(frozen=True)
class ResNet12(Conv4):
    """Four residual blocks of three convolutions (Oreshkin et al., 2018). Meant for a GPU."""

    filters: Widths = (64, 160, 320, 640)

    def block(self, inputs: int, outputs: int) -> nn.Module:
        return ResidualBlock(inputs, outputs)
