"""A mixture of prototypes for each class: the test-time rule of Prabhu et al. (2019)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from metaderm.config.bounds import Count, Positive
from metaderm.learners.protonet import ProtoNet
from metaderm.learners.task import Task, squared_distances

KMEANS_STEPS = 10


def kmeans(points: Tensor, clusters: int) -> Tensor:
    """[E, N, D] to centres [E, M, D], starting from the first M points."""
    centres = points[:, :clusters]
    for _ in range(KMEANS_STEPS):
        members = F.one_hot(squared_distances(points, centres).argmin(-1), centres.shape[1]).mT.to(
            points.dtype
        )
        sizes = members.sum(-1, keepdim=True)
        centres = torch.where(sizes > 0, members @ points / sizes.clamp(min=1), centres)
    return centres


@dataclass(frozen=True)
class Mixture(ProtoNet):
    """Several k-means prototypes a class; a query's distance is to those responsible for it."""

    prototypes: Count = 2
    softness: Positive = 1.0  # the temperature of the responsibilities

    def logits(self, task: Task) -> Tensor:
        scores = []
        for way in range(task.ways):
            distances = squared_distances(
                task.query, kmeans(task.support[:, task.labels == way], self.prototypes)
            )
            scores.append(-((-distances / self.softness).softmax(-1) * distances).sum(-1))
        return self.sharpness * torch.stack(scores, -1)
