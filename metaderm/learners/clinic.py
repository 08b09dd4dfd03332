"""The floor for a dataset whose classes come from different clinics: what that alone achieves."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from metaderm.config.bounds import Positive
from metaderm.learners.color import Color
from metaderm.learners.task import Task


@dataclass(frozen=True)
class Clinic(Color):
    """The class with the most support images from the query's source. It sees no pixels."""

    backbone: ClassVar[str] = "clinic"

    sharpness: Positive = 2.0

    def logits(self, task: Task) -> Tensor:
        return self.sharpness * task.query @ task.prototypes.mT
