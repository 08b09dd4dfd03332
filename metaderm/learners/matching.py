"""Matching Networks (Vinyals et al., 2016), without full-context embeddings."""

from dataclasses import dataclass, field
from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor

from metaderm.config.bounds import Positive
from metaderm.config.settings import Settings
from metaderm.learners.base import Learner
from metaderm.learners.protonet import Episodic
from metaderm.learners.task import Task, cosines
from metaderm.training.recipe import Recipe


def attend(task: Task, sharpness: float) -> Tensor:
    """The log of the mean attention that a query pays to each class's images."""
    attention = (sharpness * cosines(task.query, task.support)).softmax(-1)
    return (attention @ F.normalize(task.members, p=1, dim=1).T).clamp(min=1e-30).log()


@dataclass(frozen=True)
class MatchingTraining(Episodic):
    name: ClassVar[str] = "matching"
    when_tuning: ClassVar[Settings] = {**Episodic.when_tuning, "train_sharpness": 30}

    train_sharpness: Positive = 30.0

    def scores(self, task: Task) -> Tensor:
        return attend(task, self.train_sharpness)


@dataclass(frozen=True)
class Matching(Learner):
    """Matching Networks: cosine attention over the support images, trained on episodes."""

    recipe: Recipe | None = field(default_factory=MatchingTraining)
    sharpness: Positive = 8.0

    def logits(self, task: Task) -> Tensor:
        return attend(task, self.sharpness)
