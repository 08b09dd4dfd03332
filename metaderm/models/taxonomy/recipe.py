"""How the taxonomy classifier is trained: a classifier on frozen embeddings, or a whole network."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from metaderm.config.bounds import Count, Joining, NonNegative, Positive, Steps
from metaderm.training.augment import Augmentation
from metaderm.training.batches import Batches
from metaderm.training.recipe import Recipe

DECAY_EPOCHS, DECAY_FACTOR = 30, 16  # the paper's schedule

# Frozen backbones take the recipe's defaults, which are for a classifier alone.
WHOLE_NETWORK = {
    "steps": 600,
    "tasks": 2,
    "batch": 16,
    "lr": 3e-3,
    "weight_decay": 0,
    "hidden": 0,
    "dropout": 0,
}
# The few-shot networks' conditioning was chosen for their recipes, and has not been shown to help this one.
PLAIN_NETWORKS = {"convnet": {"readout": "layers", "input_colors": "raw", "filter_mean": 1}}


@dataclass(frozen=True)
class CroppedAugmentation(Augmentation):
    upright_crop: bool = False  # keep the largest upright square of a turned image, instead of mirroring it

    def magnification(self, angle: np.ndarray) -> np.ndarray | float:
        return np.abs(np.cos(angle)) + np.abs(np.sin(angle)) if self.upright_crop else 1


@dataclass(frozen=True)
class TaxonomyTraining(Recipe):
    name: ClassVar[str] = "taxonomy"

    steps: Steps = 500
    tasks: Count = 1
    optimizer: Literal["adam", "sgd", "rmsprop"] = "adam"  # type: ignore[assignment]
    lr: Positive = 1e-3
    schedule: Literal["cosine", "linear", "constant", "paper"] = "cosine"  # type: ignore[assignment]
    weight_decay: NonNegative = 5.0
    augmentation: Augmentation = field(default_factory=CroppedAugmentation)
    batch: Count = 128
    epochs: Annotated[int, Field(ge=0, le=10_000)] = 0  # if given, they decide the steps
    hidden: Annotated[int, Field(ge=0, le=8192)] = 512  # units between the embedding and the classes
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.5
    ridge: Positive = 0.1  # of the whitening of frozen embeddings
    max_class_size: Annotated[int, Field(ge=1, le=10**9)] = 1000
    levels: Count | None = None  # report only the first so many, which lets classes merge up to the last
    duplicates: Joining = "reshots"

    def optimizer_for(self, weights: dict[str, Tensor]) -> torch.optim.Optimizer:
        if self.optimizer != "rmsprop":
            return super().optimizer_for(weights)
        from timm.optim import RMSpropTF  # TensorFlow's epsilon lies under the root, and torch's outside it

        return RMSpropTF(weights.values(), self.lr, 0.9, 0.1, self.weight_decay, momentum=0.9)

    def decay(self, step: int) -> float:
        if self.schedule != "paper":
            return super().decay(step)
        epoch = step * (self.epochs or 3 * DECAY_EPOCHS) // self.steps
        return float(DECAY_FACTOR) ** -(epoch // DECAY_EPOCHS)

    def classifier(self, width: int, classes: int) -> nn.Module:
        hidden = [nn.Linear(width, self.hidden), nn.ReLU(), nn.Dropout(self.dropout)] if self.hidden else []
        return nn.Sequential(nn.Dropout(self.dropout), *hidden, nn.Linear(self.hidden or width, classes))

    def loss(self, network: nn.Module, batches: Batches) -> Tensor:
        """The training set's `shares` say how often each training class is drawn."""
        labels = batches.rng.choice(batches.data.classes, self.batch, p=batches.data.shares)
        return F.cross_entropy(network(batches.images(batches.rows(labels))), batches.send(labels))
