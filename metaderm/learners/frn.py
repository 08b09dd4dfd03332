"""Feature map reconstruction networks (Wertheimer, Tang and Hariharan, 2021).

Ridge regression rebuilds each position of a query's feature map from all the positions of one class's support
images. The class that rebuilds it best wins.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metaderm.config.bounds import Count, Positive
from metaderm.config.settings import Settings
from metaderm.learners.task import Task
from metaderm.learners.with_module import ModuleLearner


def rebuilt(queries: Tensor, pool: Tensor, ridge: Tensor) -> Tensor:
    """The ridge regression of rows [E, N, C] on the rows of [E, M, C], by the smaller of its two systems."""
    few = pool.shape[1] < pool.shape[2]
    gram = pool @ pool.mT if few else pool.mT @ pool
    system = gram + ridge * torch.eye(gram.shape[-1], device=gram.device)
    if few:
        return queries @ pool.mT @ torch.linalg.solve(system, pool)
    return queries @ torch.linalg.solve(system, gram)


class Reconstruction(nn.Module):
    def __init__(self, channels: int, grid: int) -> None:
        super().__init__()
        # The paper's network ends in batch norm. A pretrained one's channels have any size.
        self.norm, self.grid = nn.BatchNorm1d(channels), grid
        self.log_ridge, self.log_gain, self.log_scale = (nn.Parameter(torch.zeros(())) for _ in range(3))

    def positions(self, maps: Tensor) -> Tensor:
        """[E, N, C, H, W] to [E, N, positions, C]."""
        pooled = F.adaptive_avg_pool2d(maps.flatten(0, 1), min(self.grid, maps.shape[-1])).flatten(2)
        return (self.norm(pooled).mT / math.sqrt(maps.shape[2])).unflatten(0, maps.shape[:2])

    def forward(self, task: Task) -> Tensor:
        both = self.positions(torch.cat(task.extras["maps"], 1))
        support, queries = both[:, : len(task.labels)], both[:, len(task.labels) :]
        rows, errors = queries.flatten(1, 2), []
        for members in task.members.bool():
            pool = support[:, members].flatten(1, 2)
            ridge = pool.shape[1] / pool.shape[2] * self.log_ridge.exp()
            missed = rows - self.log_gain.exp() * rebuilt(rows, pool, ridge)
            errors.append(missed.square().sum(-1).unflatten(1, queries.shape[1:3]).mean(-1))
        return -self.log_scale.exp() * torch.stack(errors, -1)


@dataclass(frozen=True)
class Frn(ModuleLearner):
    """FRN: the class whose support images' feature maps best rebuild the query's."""

    needs: ClassVar[tuple[str, ...]] = ("maps",)
    defaults: ClassVar[Settings] = {"timm": {"readout": "layers"}}

    features: Literal["raw", "centered", "whitened"] = "raw"  # it does not compare embeddings
    sharpness: Positive = 10.0
    module_lr: Positive = 0.01
    map_grid: Count = 4  # maps are averaged down to at most so many positions a side

    def module(self, width: int, channels: int) -> nn.Module:
        return Reconstruction(channels, self.map_grid)
