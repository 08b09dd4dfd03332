"""Prototypical Networks (Snell, Swersky and Zemel, 2017): the nearest class mean, trained on episodes."""

from dataclasses import dataclass, field
from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from metaderm.config.bounds import Count, Positive, Ways
from metaderm.config.settings import Settings
from metaderm.learners.base import Learner
from metaderm.learners.task import Task, squared_distances
from metaderm.training.batches import Batches
from metaderm.training.contrast import Contrastive
from metaderm.training.recipe import Recipe


@dataclass(frozen=True)
class Episodic(Contrastive):
    name: ClassVar[str] = "episodic"
    when_tuning: ClassVar[Settings] = {**Contrastive.when_tuning, "train_queries": 3, "train_sharpness": 1}

    train_ways: Ways = 4  # or every head class, if there are fewer
    train_shots: Count = 3
    train_queries: Count = 5
    train_sharpness: Positive = 0.2

    def scores(self, task: Task) -> Tensor:
        return -self.train_sharpness * squared_distances(task.query, task.prototypes)

    def loss(self, network: nn.Module, batches: Batches) -> Tensor:
        ways = min(self.train_ways, batches.data.classes)
        images, labels = batches.episode(ways, self.train_shots + self.train_queries, self.copies)
        cut, embeddings = ways * self.train_shots * self.copies, network(images)
        task = Task(embeddings[None, :cut], labels[:cut], embeddings[None, cut:], ways)
        return F.cross_entropy(self.scores(task)[0], labels[cut:]) + self.contrast(embeddings)


@dataclass(frozen=True)
class ProtoNet(Learner):
    """Prototypical Networks: the nearest class mean, trained on episodes."""

    recipe: Recipe | None = field(default_factory=Episodic)

    def logits(self, task: Task) -> Tensor:
        return -self.sharpness * squared_distances(task.query, task.prototypes)
