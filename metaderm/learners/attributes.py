"""The floors that see no pixels: what attributes such as the age or the clinic achieve alone."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from metaderm.config.bounds import Positive
from metaderm.config.settings import Settings
from metaderm.learners.color import Color
from metaderm.learners.task import Task


@dataclass(frozen=True)
class Attributes(Color):
    """The class whose support agrees most with the query in --attributes. It sees no pixels."""

    backbone: ClassVar[str] = "no-pixels"
    needs: ClassVar[tuple[str, ...]] = ("attributes",)
    defaults: ClassVar[Settings] = {}

    sharpness: Positive = 2.0

    def logits(self, task: Task) -> Tensor:
        described = task.of("attributes")
        return self.sharpness * described.query @ described.prototypes.mT


@dataclass(frozen=True)
class Clinic(Attributes):
    """The class with the most support images from the query's source. It sees no pixels."""

    backbone: ClassVar[str] = "clinic"
    defaults: ClassVar[Settings] = {"attributes": ("source",)}
