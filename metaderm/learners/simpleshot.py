"""SimpleShot (Wang et al., 2019): centre by the head's mean, normalise, take the nearest class mean."""

from dataclasses import dataclass, field
from typing import Literal

from metaderm.learners.protonet import ProtoNet
from metaderm.learners.supervised import Supervised
from metaderm.training.recipe import Recipe


@dataclass(frozen=True)
class SimpleShot(ProtoNet):
    """SimpleShot: the nearest class mean of centred, normalised embeddings."""

    recipe: Recipe | None = field(default_factory=Supervised)
    features: Literal["raw", "centered", "whitened"] = "centered"
