"""What a learner is: a training recipe, and a way to fit a support set."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from torch import Tensor

from metaderm.config.bounds import Positive, Steps
from metaderm.learners.supervised import Supervised
from metaderm.learners.task import Task
from metaderm.training.recipe import Recipe


@dataclass(frozen=True)
class Learner:
    """A subclass defines `logits`. Its fields are its own settings."""

    revision: ClassVar[int] = 1  # raise it when the same settings give other numbers
    transductive: ClassVar[bool] = False  # whether a query's score may depend on the other queries
    calibrated: ClassVar[bool] = False  # whether its default sharpness was fitted on validation classes
    needs: ClassVar[tuple[str, ...]] = ()  # "maps", "masks": extra inputs in each task
    backbone: ClassVar[str] = "p4m"  # used unless another is asked for
    defaults: ClassVar[Mapping[str, Any]] = {}  # settings that it changes, in sections as a preset has them

    recipe: Recipe | None = field(default_factory=Supervised)  # skipped for a frozen backbone
    # Embeddings as they are; or centred, or whitened, by head images, and then of unit length.
    features: Literal["raw", "centered", "whitened"] = "whitened"
    ridge: Positive = 0.01  # whitening leaves directions with less than this share of the variance
    reference_images: Steps = 2000  # head images that centring and whitening read, at most
    sharpness: Positive = 2.0  # multiplies similarities before the softmax

    def logits(self, task: Task) -> Tensor:
        """[E, Q, W]: a score for each query and class of each episode."""
        raise NotImplementedError
