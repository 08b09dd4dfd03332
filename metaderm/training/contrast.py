"""Instance contrast (SimCLR; Chen et al., 2020), the term that our recipes add to their own loss.

A few head classes can be told apart by a few features, and the rest of the network then learns nothing that
a rare disease needs. Telling every image from every other asks for all that varies between lesions.
"""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from metaderm.config.bounds import NonNegative, Positive, Steps
from metaderm.config.settings import Settings
from metaderm.training.augment import Augmentation
from metaderm.training.recipe import Recipe


def contrast_loss(embeddings: Tensor, temperature: float) -> Tensor:
    """Of [2N, D], in which rows 2i and 2i + 1 show one image. Each row has to pick out its twin.

    SimCLR compares projections of the embeddings. We compare the embeddings that the test will use, each
    feature scaled to the batch's spread, which scores higher on validation classes.
    """
    rows = F.normalize(F.batch_norm(embeddings, None, None, training=True))
    places = torch.arange(len(rows), device=rows.device)
    similarities = (rows @ rows.T / temperature).masked_fill(places[:, None] == places, -torch.inf)
    return F.cross_entropy(similarities, places ^ 1)


@dataclass(frozen=True)
class Contrastive(Recipe):
    """A recipe that sees each image in two augmentations, and adds their contrast to its loss."""

    # A pretrained network needs no help in learning features, and is too large for our batches.
    when_tuning: ClassVar[Settings] = {
        "steps": 600,
        "optimizer": "adam",
        "contrast_weight": 0,
        "shift": 0.05,
        "jitter": 0.2,
    }

    steps: Steps = 300
    optimizer: Literal["adam", "sgd", "muon"] = "muon"
    lr: Positive = 8e-3
    augmentation: Augmentation = field(
        default_factory=lambda: Augmentation(shift=0.03, jitter=0.4, train_crop=0.5)
    )
    contrast_weight: NonNegative = 1.0  # at 0, each image is seen once
    contrast_temperature: Positive = 0.2

    @property
    def copies(self) -> int:
        """How many augmentations of each image stand in a batch, one after the other."""
        return 2 if self.contrast_weight else 1

    def contrast(self, embeddings: Tensor) -> Tensor:
        """The term to add, from a batch's embeddings [copies * N, D]."""
        if not self.contrast_weight:
            return embeddings.new_zeros(())
        return self.contrast_weight * contrast_loss(embeddings, self.contrast_temperature)
