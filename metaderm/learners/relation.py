"""Relation Network (Sung et al., 2018): a small network learns how alike a query and a class's mean are.

The paper's network reads the two side by side. Ours reads their product and squared difference instead: with
a few head classes, one that saw the embeddings themselves would learn to recognise those classes.
"""

from dataclasses import dataclass, field
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metaderm.config.bounds import Count
from metaderm.learners.few_shot import FewShotModel
from metaderm.learners.task import Task
from metaderm.learners.with_module import ModuleLearner, ModuleTraining
from metaderm.training.recipe import Recipe


class RelationModule(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(2 * width, hidden), nn.Linear(hidden, 1)
        with torch.no_grad():  # each unit starts as a multiple of the cosine, which holds for any class
            self.hidden.weight[:, :width] += 4 * torch.randn(hidden, 1)
            self.output.weight.copy_(self.hidden.weight[:, :width].mean(1).sign() / hidden * 2)

    def relate(self, means: Tensor, queries: Tensor) -> Tensor:
        """Pairs [..., D] to the log-odds [...] that they are of one class."""
        pairs = torch.cat([means * queries, (means - queries).square()], -1)
        return self.output(self.hidden(pairs).relu())[..., 0]

    def forward(self, task: Task) -> Tensor:
        return torch.stack(
            [self.relate(means[:, None], task.query) for means in task.prototypes.unbind(1)], -1
        )


@dataclass(frozen=True)
class RelationTraining(ModuleTraining):
    name: ClassVar[str] = "relation"

    def task_loss(self, network: FewShotModel, task: Task, targets: Tensor) -> Tensor:
        """The paper's: each score is regressed to 1 for the query's class, and to 0 for the others."""
        errors = network.logits(task)[0].sigmoid() - F.one_hot(targets, task.ways)
        return errors.square().sum(1).mean()


@dataclass(frozen=True)
class Relation(ModuleLearner):
    """Relation Network: a trained comparison of each query with each class's mean."""

    recipe: Recipe | None = field(default_factory=RelationTraining)
    relation_width: Count = 64

    def module(self, width: int, channels: int) -> nn.Module:
        return RelationModule(width, self.relation_width)
