"""The ordinary recipe: classify the head's classes, each drawn equally often."""

from dataclasses import dataclass, field
from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from metaderm.config.bounds import Count
from metaderm.config.settings import Settings
from metaderm.training.augment import Mixing
from metaderm.training.batches import Batches
from metaderm.training.contrast import Contrastive
from metaderm.training.network import Network


@dataclass(frozen=True)
class Supervised(Contrastive):
    name: ClassVar[str] = "supervised"
    when_tuning: ClassVar[Settings] = {**Contrastive.when_tuning, "batch": 16}

    batch: Count = 32  # images
    mixing: Mixing = field(default_factory=Mixing)

    def classifier(self, width: int, classes: int) -> nn.Module:
        return nn.Linear(width, classes)

    def loss(self, network: Network, batches: Batches) -> Tensor:
        images, labels = batches.labelled(self.batch, self.copies)
        targets = F.one_hot(labels, batches.data.classes).float()
        # The copies of an image are mixed with those of one other, so that they stay twins.
        images, targets = (values.unflatten(0, (-1, self.copies)) for values in (images, targets))
        images, targets = (values.flatten(0, 1) for values in self.mixing(images, targets, batches.rng))
        embeddings = network.encoder(images)
        return F.cross_entropy(network.classifier(embeddings), targets) + self.contrast(embeddings)
