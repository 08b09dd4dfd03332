"""What a training recipe is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor, nn

from metaderm.config.bounds import Count, NonNegative, Positive, Steps
from metaderm.config.settings import Settings
from metaderm.errors import MetadermError
from metaderm.precision import float32_kernels
from metaderm.training.augment import Augmentation
from metaderm.training.batches import Batches
from metaderm.training.muon import Muon
from metaderm.training.network import Network

TUNING_RATE = 1e-4  # the learning rates for training from scratch would wipe out pretrained weights
SCHEDULES = {
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "constant": lambda done: 1.0,
}


def trainable(network: nn.Module) -> dict[str, Tensor]:
    return {name: weight for name, weight in network.named_parameters() if weight.requires_grad}


def gradient_of(loss: Tensor, weights: Sequence[Tensor]) -> Sequence[Tensor]:
    with float32_kernels(loss.device):
        return torch.autograd.grad(loss, weights, materialize_grads=True)


@dataclass(frozen=True)
class Recipe:
    """How a network is trained on the head. A subclass defines `loss`, and its fields are its settings.

    Learners with equal recipes share one training.

    Args:
        steps: Of the optimiser.
        tasks: The batches whose gradients each step averages. A CPU gives each a core.
        optimizer: `muon` is for convolutions' filters, and uses Adam for the other weights.
        lr: The learning rate. When a pretrained network is tuned, its default is 1e-4.
        schedule: How the learning rate falls.
        weight_decay: As in AdamW.
        augmentation: What `batches` does to each image.
    """

    name: ClassVar[str] = "recipe"
    revision: ClassVar[int] = 1
    meta_learns: ClassVar[bool] = (
        False  # whether all its weights, the classifier's too, are a start for adaptation
    )
    rate: ClassVar[str] = "lr"  # the setting that becomes TUNING_RATE for a pretrained network
    when_tuning: ClassVar[Settings] = {}  # other defaults that change then

    steps: Steps = 600
    tasks: Count = 2
    optimizer: Literal["adam", "sgd", "muon"] = "adam"
    lr: Positive = 3e-3
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    weight_decay: NonNegative = 0.0
    augmentation: Augmentation = field(default_factory=Augmentation)

    def __post_init__(self) -> None:
        if callable(getattr(self, "head", None)):  # it would be passed over in silence
            raise MetadermError(f"Rename the method `head` of {type(self).__name__} to `classifier`.")

    def for_ways(self, ways: int) -> Self:
        """The recipe for tests with this many classes."""
        return self

    def optimizer_for(self, weights: dict[str, Tensor]) -> torch.optim.Optimizer:
        if self.optimizer == "muon":
            return Muon(weights.values(), self.lr, self.weight_decay)
        kind = torch.optim.AdamW if self.optimizer == "adam" else torch.optim.SGD
        return kind(weights.values(), lr=self.lr, weight_decay=self.weight_decay, fused=True)

    def decay(self, step: int) -> float:
        """What multiplies the learning rates at this step."""
        return SCHEDULES[self.schedule](step / self.steps)

    def classifier(self, width: int, classes: int) -> nn.Module:
        """What follows embeddings [B, width] in training, for this many head classes."""
        return nn.Identity()

    def equip(self, network: Network, width: int, classes: int) -> Network:
        """Add to the network what this recipe trains besides the encoder."""
        network.classifier = self.classifier(width, classes)
        return network

    def loss(self, network: Any, batches: Batches) -> Tensor:
        """The loss of one batch.

        Args:
            network: The model in training. Calling it runs its `encoder` and then its `classifier`.
            batches: Gives augmented images of the head, by `labelled(count)` or `episode(ways, shots)`.
        """
        raise NotImplementedError

    def gradients(self, network: Any, batches: Batches) -> tuple[Tensor, Sequence[Tensor]]:
        """One batch's loss, and the direction to descend for each of the network's trainable weights."""
        loss = self.loss(network, batches)
        return loss, gradient_of(loss, list(trainable(network).values()))
