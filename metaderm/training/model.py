"""A fitted classifier of images. Whatever uses one needs to know nothing of how it was learned."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn


class Model(nn.Module):
    """A differentiable map from images [B, 3, size, size] in 0..1 to logits [B, classes].

    `named_modules()` names its layers. `trained_on` lists the classes that it has seen, by dataset.
    """

    def __init__(
        self, network: nn.Module, classes: Sequence[str], size: int, trained_on: Mapping[str, Sequence[str]]
    ) -> None:
        super().__init__()
        self.network, self.classes, self.size, self.trained_on = (
            network,
            tuple(classes),
            size,
            dict(trained_on),
        )
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)
