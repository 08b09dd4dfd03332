"""Learners that train a module of their own, and use it at test time."""

from dataclasses import dataclass, field
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metaderm.backbones.embed import StoredFeatures, gathered
from metaderm.backbones.encoder import Encoder, Features
from metaderm.config.bounds import Count, Positive, Steps, Ways
from metaderm.config.settings import configure
from metaderm.errors import MetadermError
from metaderm.learners.base import Learner
from metaderm.learners.few_shot import FewShotModel
from metaderm.learners.task import Task
from metaderm.training.batches import Batches
from metaderm.training.contrast import Contrastive
from metaderm.training.recipe import Recipe


@dataclass(frozen=True)
class ModuleTraining(Contrastive):
    """Trains a learner's module on episodes of the head. A subclass may define another `task_loss`.

    Args:
        train_ways: The classes in an episode, or every head class if there are fewer.
        train_shots: The support images of each class.
        train_queries: The queries of each class.
    """

    name: ClassVar[str] = "module"

    train_ways: Ways = 4
    train_shots: Count = 3
    train_queries: Count = 5

    def task_loss(self, network: FewShotModel, task: Task, targets: Tensor) -> Tensor:
        """The loss of a task with one episode, whose queries have the ways `targets` [Q]."""
        return F.cross_entropy(network.logits(task)[0], targets)

    def loss(self, network: FewShotModel, batches: Batches) -> Tensor:
        ways = min(self.train_ways, batches.data.classes)
        images, labels = batches.episode(ways, self.train_shots + self.train_queries, self.copies)
        task, targets = network.task(images, labels, ways, self.train_shots * self.copies)
        return self.task_loss(network, task, targets) + self.contrast(
            torch.cat([task.support[0], task.query[0]])
        )


@dataclass(frozen=True)
class ModuleLearner(Learner):
    """A learner with weights of its own. A subclass defines `module`.

    The recipe first trains the module together with the backbone, unless that is frozen. It then trains the
    module alone, on the embeddings that the test will give it.

    Args:
        module_steps: The steps of that second stage.
        module_lr: Its learning rate, for Adam.
    """

    recipe: Recipe | None = field(default_factory=ModuleTraining)
    sharpness: Positive = 1.0
    module_steps: Steps = 300
    module_lr: Positive = 1e-3

    def module(self, width: int, channels: int) -> nn.Module:
        """A new module that takes a `Task` and gives scores [E, Q, W].

        Args:
            width: The numbers in an embedding.
            channels: Those of the feature maps, if `needs` names them, and otherwise 0.
        """
        raise NotImplementedError

    def build(self, encoder: Encoder, width: int) -> FewShotModel:
        for need in sorted({"masks", "attributes"} & set(self.needs)):
            raise MetadermError(f"{type(self).__name__} needs {need}, but a module is trained without them.")
        with torch.no_grad():
            channels = encoder.features(encoder.grey(), self.needs)["maps"].shape[1] if self.needs else 0
        return FewShotModel(
            encoder, self.module(width, channels), ("embeddings", *self.needs), self.sharpness
        )

    def module_recipe(self) -> Recipe:
        stage = {"steps": self.module_steps, "lr": self.module_lr, "optimizer": "adam", "tasks": 1}
        # Stored embeddings are not augmented, so two copies of one would have no contrast.
        return configure(self.recipe or ModuleTraining(), stage | {"contrast_weight": 0})


class StoredEncoder(nn.Module):
    """Stands in for an encoder whose outputs are stored. An "image" is one row of all its features."""

    def __init__(self, stored: StoredFeatures, device: torch.device) -> None:
        super().__init__()
        self.stored, self.device = stored, device
        self.shapes = {name: torch.Size(values[0].shape) for name, values in stored.items()}

    def __getitem__(self, rows: object) -> Tensor:
        features = gathered(self.stored, rows, self.device)  # type: ignore[arg-type]
        return torch.cat([values.flatten(1) for values in features.values()], 1)

    def features(self, rows: Tensor, needs: object = ()) -> Features:
        parts = rows.split([shape.numel() for shape in self.shapes.values()], 1)
        return {
            name: part.unflatten(1, self.shapes[name]) for name, part in zip(self.shapes, parts, strict=True)
        }

    def forward(self, rows: Tensor) -> Tensor:
        return self.features(rows)["embeddings"]
