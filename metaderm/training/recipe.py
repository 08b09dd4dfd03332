"""What a training recipe is."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Self

import torch
from torch import Tensor, nn

from metaderm.backbones.encoder import Encoder
from metaderm.config.bounds import Count, NonNegative, Positive, Steps
from metaderm.training.augment import Augmentation
from metaderm.training.batches import Batches
from metaderm.training.muon import Muon

SCHEDULES = {
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "constant": lambda done: 1.0,
}


def trainable(network: nn.Module) -> dict[str, Tensor]:
    return {name: weight for name, weight in network.named_parameters() if weight.requires_grad}


def gradient_of(loss: Tensor, weights: Sequence[Tensor]) -> Sequence[Tensor]:
    return torch.autograd.grad(loss, weights, materialize_grads=True)


@dataclass(frozen=True)
class Recipe:
    """How an encoder is trained on the head. Learners with equal recipes share one training."""

    name: ClassVar[str] = "recipe"
    revision: ClassVar[int] = 1
    meta_learns: ClassVar[bool] = False  # whether all its weights, the head too, are a start for adaptation

    steps: Steps = 600
    tasks: Count = 2  # whose gradients each step averages; a CPU gives each a core
    optimizer: Literal["adam", "sgd", "muon"] = "adam"
    lr: Positive = 3e-3
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    weight_decay: NonNegative = 0.0
    augmentation: Augmentation = field(default_factory=Augmentation)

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

    def head(self, width: int, classes: int) -> nn.Module:
        """What follows the encoder in training."""
        return nn.Identity()

    def network(self, encoder: Encoder, classes: int) -> nn.Module:
        return nn.Sequential(OrderedDict(encoder=encoder, head=self.head(len(encoder.probe()), classes)))

    def loss(self, network: nn.Module, batches: Batches) -> Tensor:
        raise NotImplementedError

    def gradients(self, network: nn.Module, batches: Batches) -> tuple[Tensor, Sequence[Tensor]]:
        """One task's loss, and the direction to descend for each of the network's trainable weights."""
        loss = self.loss(network, batches)
        return loss, gradient_of(loss, list(trainable(network).values()))
