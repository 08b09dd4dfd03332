"""Our most accurate recipe. docs/measurements/accuracy.md has the ablation behind each choice.

Three frozen networks are read at several depths under a central window. Each depth is whitened by the head,
and each class mean is shrunk towards the head's mean: a mean of few images is mostly noise. That also keeps
probabilities calibrated, and classes of unequal size comparable.
"""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from metaderm.backbones.catalog import PRETRAINED
from metaderm.backbones.space import Comparison
from metaderm.config.bounds import NonNegative, Positive, Steps
from metaderm.config.settings import Settings
from metaderm.learners.base import Learner
from metaderm.learners.task import Task


@dataclass(frozen=True)
class Best(Learner):
    """Our most accurate recipe: frozen ConvNeXt, DINOv2 and SigLIP, whitened by the head.

    Args:
        prior_shots: How many images the head's mean counts for in each class's mean.
    """

    revision: ClassVar[int] = 3
    backbone: ClassVar[str] = "convnext+dinov2+siglip"
    defaults: ClassVar[Settings] = {
        **{family: {"readout": "unit-layers"} for family in PRETRAINED},
        backbone: {"network_sizes": [160, 160, 224]},
    }
    calibrated: ClassVar[bool] = True

    features: Comparison = "whitened-parts"
    reference_images: Steps = 1000
    sharpness: Positive = 30.0
    prior_shots: NonNegative = 2.0

    def logits(self, task: Task) -> Tensor:
        shots = task.members.sum(1, keepdim=True)
        means = task.prototypes * shots / (shots + self.prior_shots).clamp(min=1)
        return self.sharpness * (task.query @ means.mT - means.square().sum(-1)[:, None] / 2)
