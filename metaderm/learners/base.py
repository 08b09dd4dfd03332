"""What a learner is: a training recipe, and a way to fit a support set."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from torch import Tensor

from metaderm.backbones.encoder import Encoder
from metaderm.backbones.space import Comparison, PartSpace, Space
from metaderm.config.bounds import Positive, Steps
from metaderm.config.settings import Settings
from metaderm.learners.few_shot import FewShotModel, Rule
from metaderm.learners.supervised import Supervised
from metaderm.learners.task import Task
from metaderm.training.recipe import Recipe

EXTRAS = ("maps", "masks", "attributes")


@dataclass(frozen=True)
class Learner:
    """A few-shot method's settings. A subclass defines `logits`, and its fields are its own settings.

    Args:
        recipe: How the backbone is trained. It is skipped for a frozen backbone.
        features: Embeddings as they are; or centred, or whitened, by head images, and then of unit length.
            `whitened-parts` whitens each layer of the readout alone.
        ridge: Whitening leaves the directions that have less than this share of the variance.
        reference_images: The head images that centring and whitening read, at most.
        sharpness: Multiplies similarities before the softmax.
    """

    revision: ClassVar[int] = 1  # raise it when the same settings give other numbers
    display_name: ClassVar[str] = ""  # what tables call it; a subclass does not inherit it
    transductive: ClassVar[bool] = False  # whether a query's score may depend on the other queries
    calibrated: ClassVar[bool] = False  # whether its default sharpness was fitted on validation classes
    uses_names: ClassVar[bool] = False  # whether it reads the classes' names, and so can do without shots
    needs: ClassVar[tuple[str, ...]] = ()  # of EXTRAS: further inputs in each task
    backbone: ClassVar[str] = "p4m"  # used unless another is asked for
    defaults: ClassVar[Settings] = {}  # settings that it changes, in sections as a preset has them
    without_head: ClassVar[Settings] = {}  # further changes for `predict` where no run is given

    recipe: Recipe | None = field(default_factory=Supervised)
    features: Comparison = "whitened"
    ridge: Positive = 0.01
    reference_images: Steps = 2000
    sharpness: Positive = 2.0

    def logits(self, task: Task) -> Tensor:
        """[E, Q, W]: a score for each query and class of each episode."""
        raise NotImplementedError

    def build(self, encoder: Encoder, width: int) -> FewShotModel:
        """The model before any training, for an encoder whose embeddings have this many numbers."""
        return FewShotModel(encoder, Rule(self.logits), ("embeddings", *self.needs))

    def space(self, encoder: Encoder, width: int) -> Space:
        """Where it compares embeddings of this many numbers, not yet fitted to the head."""
        if self.features == "whitened-parts":
            return PartSpace(encoder.widths if encoder.backbone.reads_pixels else [width])
        return Space(self.features, width)

    def check_classes(self, labels: Sequence[str]) -> None:
        """Refuse classes that it could not be tested on."""

    def module_recipe(self) -> Recipe | None:
        """How its own module is trained on the head's finished embeddings, if it has one."""
        return None

    @property
    def reference_count(self) -> int:
        """How many head images it reads once the backbone is trained."""
        return self.reference_images if self.features != "raw" or self.module_recipe() else 0
