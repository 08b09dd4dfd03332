"""`best` without a head: the support set gives the centre and the whitening, and each query the scale."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from metaderm.backbones.catalog import PRETRAINED
from metaderm.backbones.space import Comparison
from metaderm.config.bounds import NonNegative, Positive
from metaderm.config.settings import Settings
from metaderm.learners.best import Best
from metaderm.learners.task import Task
from metaderm.training.recipe import Recipe


@dataclass(frozen=True)
class Portable(Best):
    """What `predict` uses by default: frozen DINOv2 and the support set, with no head data.

    Args:
        spread_weight: How far it turns down the directions in which the examples of one class differ.
        noise_share: The share of a query's squared distance that is taken for noise. A mean of few examples
            keeps more of that noise, and so lies farther from every query. This makes up for it.
    """

    revision: ClassVar[int] = 2
    backbone: ClassVar[str] = "dinov2"
    defaults: ClassVar[Settings] = {
        **{family: {"readout": "unit-layers", "views": 2} for family in PRETRAINED},
        backbone: {"size": 160, "zooms": [1, 0.65], "pair_views": True},
    }

    recipe: Recipe | None = None
    features: Comparison = "raw"
    sharpness: Positive = 40.0
    prior_shots: NonNegative = 9.0
    spread_weight: NonNegative = 1.0
    noise_share: NonNegative = 0.75

    def logits(self, task: Task) -> Tensor:
        centre = task.prototypes.mean(1, keepdim=True)
        support, query = task.support - centre, task.query - centre
        means, shots = replace(task, support=support).prototypes, task.members.sum(1)
        # The covariance is I + R'R, for the scaled residuals R, and Woodbury's identity inverts it.
        variance = support.square().sum((1, 2), keepdim=True).clamp(min=1e-12) / (len(task.labels) - 1)
        residuals = (support - means[:, task.labels]) * (self.spread_weight / variance).sqrt()
        gram = residuals @ residuals.mT + torch.eye(len(task.labels), device=support.device)
        points = torch.cat([means, query], 1)
        whitened = points - torch.linalg.solve(gram, residuals @ points.mT).mT @ residuals
        lengths = (points * whitened).sum(-1)
        scores = query @ whitened[:, : task.ways].mT - lengths[:, None, : task.ways] / 2
        scores = scores / lengths[:, task.ways :, None].clamp(min=1e-12) + self.noise_share / shots / 2
        return self.sharpness * (shots / (shots + self.prior_shots)).mean() * scores
