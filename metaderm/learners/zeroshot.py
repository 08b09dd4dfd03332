"""Zero-shot classification as in CLIP (Radford et al., 2021)."""

from dataclasses import dataclass

from torch import Tensor

from metaderm.backbones.space import Comparison
from metaderm.config.bounds import Positive
from metaderm.learners.named import NameLearner
from metaderm.learners.task import Task


@dataclass(frozen=True)
class ZeroShot(NameLearner):
    """Class names alone: a query goes to the name that is most like it. It runs with --shots 0."""

    features: Comparison = "raw"
    sharpness: Positive = 60.0

    def logits(self, task: Task) -> Tensor:
        return self.sharpness * task.extras["names"][1]
