"""Linear discriminant analysis, with the support set's covariance shrunk towards a sphere."""

from dataclasses import dataclass

import torch
from torch import Tensor

from metaderm.config.bounds import Positive, PositiveShare
from metaderm.learners.base import Learner
from metaderm.learners.task import Task


@dataclass(frozen=True)
class Lda(Learner):
    """Shrinkage LDA. With one shot there is no covariance, and it is the nearest class mean."""

    lda_shrinkage: PositiveShare = 0.95
    sharpness: Positive = 8.0

    def logits(self, task: Task) -> Tensor:
        means = task.prototypes
        residuals = task.support - means[:, task.labels]
        gram = residuals @ residuals.mT
        # In units of the sphere the covariance is I + R'R / ridge, which Woodbury's identity inverts.
        scatter = gram.diagonal(dim1=1, dim2=2).sum(1).clamp(min=1e-12)[:, None, None]
        ridge = scatter / means.shape[-1] * self.lda_shrinkage / max(1 - self.lda_shrinkage, 1e-9)
        identity = torch.eye(gram.shape[-1], device=gram.device)
        directions = means - torch.linalg.solve(gram + ridge * identity, residuals @ means.mT).mT @ residuals
        return self.sharpness * (task.query @ directions.mT - (means * directions).sum(-1)[:, None] / 2)
