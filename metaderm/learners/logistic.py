"""Logistic regression on fixed embeddings (Tian et al., 2020), with balanced classes and no intercept."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from metaderm.config.bounds import Positive
from metaderm.learners.base import Learner
from metaderm.learners.task import Task

MAX_ITERATIONS = 5000


@dataclass(frozen=True)
class Logistic(Learner):
    """Multinomial logistic regression on the support set."""

    sharpness: Positive = 1.0
    penalty: Positive = 0.1  # on the squared weights: 1 / C in scikit-learn

    def logits(self, task: Task) -> Tensor:
        # The weights are a mix of the support embeddings, so Nesterov's method runs on the mix [E, S, W].
        gram, targets = task.support @ task.support.mT, task.members.T
        importance = (len(targets) / task.ways / (targets @ targets.sum(0)))[:, None] / self.penalty
        condition = 1 + importance.max() * torch.linalg.matrix_norm(gram, keepdim=True) / 2
        momentum = (condition.sqrt() - 1) / (condition.sqrt() + 1)
        mix = ahead = gram.new_zeros(*gram.shape[:2], task.ways)
        for _ in range(min(16 * math.ceil(condition.max().sqrt()), MAX_ITERATIONS)):
            gradient = ahead + importance * ((gram @ ahead).softmax(-1) - targets)
            previous, mix = mix, ahead - gradient / condition
            ahead = mix + momentum * (mix - previous)
        return self.sharpness * task.query @ (task.support.mT @ mix)
