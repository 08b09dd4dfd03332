"""BD-CSPN (Liu, Song and Qin, 2020): prototypes rectified by the unlabelled queries."""

from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from metaderm.config.bounds import Positive
from metaderm.learners.base import Learner
from metaderm.learners.task import Task, cosines


@dataclass(frozen=True)
class Bdcspn(Learner):
    """BD-CSPN: prototypes rectified by the queries. Transductive, so it is ranked apart."""

    transductive: ClassVar[bool] = True

    sharpness: Positive = 8.0

    def logits(self, task: Task) -> Tensor:
        shifted = task.query + task.support.mean(1, keepdim=True) - task.query.mean(1, keepdim=True)
        points = torch.cat([task.support, shifted], 1)
        similarity = cosines(points, task.prototypes)
        guesses = similarity[:, len(task.labels) :].argmax(-1)
        labels = torch.cat([task.labels.expand(len(points), -1), guesses], 1)
        weights = F.normalize(F.one_hot(labels, task.ways) * similarity.exp(), p=1, dim=1)
        return self.sharpness * cosines(task.query, weights.mT @ points)
