"""The floor beside every network that is trained from scratch: what it achieves before any training."""

from dataclasses import dataclass

from metaderm.learners.protonet import ProtoNet
from metaderm.training.recipe import Recipe


@dataclass(frozen=True)
class Untrained(ProtoNet):
    """The nearest class mean, with the backbone's initial weights and the same readout and whitening."""

    recipe: Recipe | None = None
