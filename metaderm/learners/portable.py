"""`best` without a head: the support set itself gives the centre, and each query's distance the scale."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from torch import Tensor

from metaderm.backbones.space import Comparison
from metaderm.config.bounds import NonNegative, Positive
from metaderm.learners.best import Best
from metaderm.learners.task import Task
from metaderm.training.recipe import Recipe


@dataclass(frozen=True)
class Portable(Best):
    """What `predict` uses by default: frozen DINOv2 and the support set, with no head data."""

    revision: ClassVar[int] = 1
    backbone: ClassVar[str] = "timm:vit_small_patch14_dinov2.lvd142m"
    defaults: ClassVar[Mapping[str, Any]] = {"timm": {"readout": "unit-layers", "views": 2}}

    recipe: Recipe | None = None
    features: Comparison = "raw"
    sharpness: Positive = 16.0
    prior_shots: NonNegative = 6.0

    def logits(self, task: Task) -> Tensor:
        centre = task.prototypes.mean(1, keepdim=True)
        support, query = task.support - centre, task.query - centre
        prototypes, shots = replace(task, support=support).prototypes, task.members.sum(1)
        scores = query @ prototypes.mT - prototypes.square().sum(-1)[:, None] / 2
        trust = (shots / (shots + self.prior_shots)).mean()
        return self.sharpness * trust * scores / query.square().sum(-1, keepdim=True).clamp(min=1e-12)
