"""No network at all: the floor that a learned embedding has to beat."""

from dataclasses import dataclass

from torch import Tensor, nn

from metaderm.backbones.base import Backbone


class CentralColor(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        margin = 3 * images.shape[-1] // 8
        return images[..., margin:-margin, margin:-margin].mean((2, 3))


@dataclass(frozen=True)
class MeanColor(Backbone):
    """The mean colour of the image's centre: a quarter of its width and height."""

    @property
    def frozen(self) -> bool:
        return True

    def network(self) -> nn.Module:
        return CentralColor()
