"""The floor that every table shows: what colour alone achieves."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from metaderm.config.bounds import Positive
from metaderm.config.settings import Settings
from metaderm.learners.protonet import ProtoNet
from metaderm.training.recipe import Recipe


@dataclass(frozen=True)
class Color(ProtoNet):
    """The nearest mean colour of the image's centre. Nothing is trained."""

    backbone: ClassVar[str] = "color"
    defaults: ClassVar[Settings] = {"attributes": ()}

    recipe: Recipe | None = None
    features: Literal["raw", "centered", "whitened"] = "raw"
    sharpness: Positive = 20.0
