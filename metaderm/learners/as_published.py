"""Reptile, ProtoNet and fine-tuning as their authors define them, without anything that we add.

They keep the preset's network and image size, so they differ from our versions in the method alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from metaderm.learners.finetune import Finetune
from metaderm.learners.protonet import ProtoNet
from metaderm.learners.reptile import Reptile

_NETWORK = {"readout": "last", "features": "raw", "input_colors": "raw", "filter_mean": 1}
# The augmentation is that of Mahajan et al. (2020).
_TRAINING = {"contrast_weight": 0, "train_crop": 1, "rotation": 30, "shift": 0, "jitter": 0}
_FINE_TUNING = {
    "head_start": "learned",
    "adapt_layers": "all",
    "adapt_optimizer": "adam",
    "adapt_lr": 3e-3,
    "adapt_steps": 10,
    "adapt_norm": "support",
}


@dataclass(frozen=True)
class ProtoNetPaper(ProtoNet):
    """ProtoNet as published: Euclidean distances in the last layer, trained by Adam on episodes alone."""

    defaults: ClassVar[Mapping[str, Any]] = {
        **_NETWORK,
        **_TRAINING,
        **{"optimizer": "adam", "lr": 3e-3, "train_shots": 2, "train_queries": 2},
        **{"train_sharpness": 1, "sharpness": 1},
    }


@dataclass(frozen=True)
class ReptilePaper(Reptile):
    """Reptile as published: a meta-learned classifier on the last layer, and Adam on every weight."""

    defaults: ClassVar[Mapping[str, Any]] = {
        **_NETWORK,
        **_TRAINING,
        **_FINE_TUNING,
        **{"inner_optimizer": "adam", "inner_lr": 3e-3, "inner_head": "learned"},
        **{"optimizer": "sgd", "schedule": "linear", "train_shots": 15, "inner_batch": 10, "inner_steps": 5},
    }


@dataclass(frozen=True)
class FinetunePaper(Finetune):
    """The published baseline: supervised training, then Adam on a new classifier and every other weight."""

    defaults: ClassVar[Mapping[str, Any]] = {
        **_NETWORK,
        **_TRAINING,
        **_FINE_TUNING,
        **{"optimizer": "adam", "lr": 3e-3, "batch": 16},
    }
