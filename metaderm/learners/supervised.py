"""The ordinary recipe: classify the head's classes, each drawn equally often."""

from dataclasses import dataclass, field
from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from metaderm.bounds import Count
from metaderm.training.augment import Mixing
from metaderm.training.batches import Batches
from metaderm.training.recipe import Recipe


@dataclass(frozen=True)
class Supervised(Recipe):
    name: ClassVar[str] = "supervised"

    batch: Count = 16  # images in each task
    mixing: Mixing = field(default_factory=Mixing)

    def head(self, width: int, classes: int) -> nn.Module:
        return nn.Linear(width, classes)

    def loss(self, network: nn.Module, batches: Batches) -> Tensor:
        images, labels = batches.labelled(self.batch)
        images, targets = self.mixing(images, F.one_hot(labels, batches.data.classes).float(), batches.rng)
        return F.cross_entropy(network(images), targets)
