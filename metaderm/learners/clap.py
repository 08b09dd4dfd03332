"""A linear probe that starts from the text, as CLAP does (Silva-Rodríguez et al., 2024).

CLAP trains a probe under a penalty that holds each class's weights near the embedding of its name. Ours
needs no training steps: a class's weights are its name's plus a shrunken mean of its examples, which grows
with their number. Those means are taken in `best`'s whitened space, and not in that of the text.
"""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from metaderm.backbones.space import Comparison
from metaderm.config.bounds import NonNegative, Positive, Steps
from metaderm.config.settings import Settings
from metaderm.learners.best import Best
from metaderm.learners.named import NameLearner
from metaderm.learners.portable import Portable
from metaderm.learners.task import Task


@dataclass(frozen=True)
class Clap(NameLearner, Best):
    """`best` with class names: it starts from the text at 0 shots, and trusts the examples more with each.

    Args:
        name_weight: Multiplies an image's similarity to a class's name.
    """

    revision: ClassVar[int] = 2
    backbone: ClassVar[str] = Best.backbone
    without_head: ClassVar[Settings] = {"features": "raw"}

    features: Comparison = Best.features
    reference_images: Steps = Best.reference_images
    sharpness: Positive = Best.sharpness
    name_weight: NonNegative = 48.0

    def logits(self, task: Task) -> Tensor:
        support_scores, query_scores = task.extras["names"]
        if self.features != "raw" or not len(task.labels):
            return super().logits(task) + self.name_weight * query_scores
        # With no head to centre on, the support set shows which names fit every image.
        usual = support_scores.sum(1, keepdim=True) / (len(task.labels) + task.ways)
        return Portable().logits(task) + self.name_weight * (query_scores - usual)
