"""FEAT (Ye et al., 2020): self-attention moves each class's mean in view of the episode's other classes."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metaderm.config.bounds import Count, NonNegative, Positive
from metaderm.learners.few_shot import FewShotModel
from metaderm.learners.task import Task, squared_distances
from metaderm.learners.with_module import ModuleLearner, ModuleTraining
from metaderm.training.recipe import Recipe


class SetAttention(nn.Module):
    """One head of attention, a residual connection and layer norm."""

    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.queries, self.keys, self.values = (nn.Linear(width, inner, bias=False) for _ in range(3))
        self.output, self.norm = nn.Linear(inner, width), nn.LayerNorm(width)
        self.log_scale = nn.Parameter(torch.zeros(()))
        for weight in self.output.parameters():  # so that it starts from the plain class means
            nn.init.zeros_(weight)

    def attend(self, points: Tensor) -> Tensor:
        """Sets of embeddings [..., N, D]. Layer norm works at length sqrt(D), and they at length 1."""
        points = points * (length := math.sqrt(points.shape[-1]))
        mixed = F.scaled_dot_product_attention(self.queries(points), self.keys(points), self.values(points))
        return self.norm(points + self.output(mixed)) / length

    def closeness(self, points: Tensor, centres: Tensor) -> Tensor:
        return -self.log_scale.exp() * squared_distances(points, centres)

    def forward(self, task: Task) -> Tensor:
        return self.closeness(task.query, self.attend(task.prototypes))


@dataclass(frozen=True)
class FeatTraining(ModuleTraining):
    name: ClassVar[str] = "feat"

    balance: NonNegative = 0.1  # weighs the term that keeps a class's attended images near their centre

    def task_loss(self, network: FewShotModel, task: Task, targets: Tensor) -> Tensor:
        module, labels = network.module, torch.cat([task.labels, targets])
        assert isinstance(module, SetAttention)
        points, order = torch.cat([task.support[0], task.query[0]]), labels.argsort(stable=True)
        classes = module.attend(points[order].unflatten(0, (task.ways, -1)))
        scores = network.sharpness * module.closeness(classes.flatten(0, 1), classes.mean(1))
        return super().task_loss(network, task, targets) + self.balance * F.cross_entropy(
            scores, labels[order]
        )


@dataclass(frozen=True)
class Feat(ModuleLearner):
    """FEAT: the nearest class mean, after a trained attention layer has adapted the means to each other."""

    recipe: Recipe | None = field(default_factory=FeatTraining)
    sharpness: Positive = 4.0
    module_lr: Positive = 1e-4
    attention_width: Count = 64

    def module(self, width: int, channels: int) -> nn.Module:
        return SetAttention(width, self.attention_width)
