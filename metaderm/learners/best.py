"""Our most accurate recipe. docs/measurements/accuracy.md has the ablation behind each choice.

Two frozen networks are read at several depths under a central window and averaged over quarter turns.
Embeddings are whitened by the head, and each class mean is shrunk towards the head's mean: a mean of few
images is mostly noise. That also keeps probabilities calibrated, and classes of unequal size comparable.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from metaderm.config.bounds import NonNegative, Positive, Steps
from metaderm.learners.base import Learner
from metaderm.learners.task import Task


@dataclass(frozen=True)
class Best(Learner):
    """Our most accurate recipe: frozen ConvNeXt and DINOv2, whitened by the head, shrunken class means."""

    backbone: ClassVar[str] = "timm:convnext_tiny.fb_in22k+vit_small_patch14_dinov2.lvd142m"
    defaults: ClassVar[Mapping[str, Any]] = {"timm": {"readout": "unit-layers", "views": 4}}
    calibrated: ClassVar[bool] = True

    reference_images: Steps = 1200
    sharpness: Positive = 40.0
    prior_shots: NonNegative = 6.0  # how many images the head's mean counts for in each class's mean

    def logits(self, task: Task) -> Tensor:
        shots = task.members.sum(1, keepdim=True)
        means = task.prototypes * shots / (shots + self.prior_shots)
        return self.sharpness * (task.query @ means.mT - means.square().sum(-1)[:, None] / 2)
