"""Learners that read the classes' names, through the text tower of their backbone."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, ClassVar, Self

import torch
import torch.nn.functional as F
from pydantic import Field, StringConstraints
from torch import Tensor, nn

from metaderm.backbones.embed import text_embeddings
from metaderm.backbones.encoder import Encoder
from metaderm.backbones.space import Space
from metaderm.data.class_names import class_prompts, note_unlisted
from metaderm.data.options import check_encoding
from metaderm.learners.base import Learner
from metaderm.learners.few_shot import FewShotModel
from metaderm.learners.task import Task
from metaderm.training.recipe import Recipe

Template = Annotated[str, StringConstraints(pattern=r"\{\}")]
PROMPTS = (
    "{}",
    "a photo of {}.",
    "a clinical photo of {} on the skin.",
    "a dermoscopic image of {}.",
    "this is a skin image of {}",
    "{}, a skin condition",
)


@dataclass(frozen=True)
class NameLearner(Learner):
    """A learner whose tasks have `extras["names"]`: each image's similarity [E, N, W] to each class's name.

    Args:
        names: A table with the column `label`, and `name` or `prompt`, in place of the built-in names.
        encoding: Of that table, if it is not UTF-8. By default the one of --encoding.
        prompts: Sentences with {} for the name. A class's text embedding is their mean.
    """

    uses_names: ClassVar[bool] = True
    backbone: ClassVar[str] = "siglip"

    recipe: Recipe | None = None  # a tuned image tower would drift away from its text tower
    names: Path | None = None
    prompts: Annotated[tuple[Template, ...], Field(min_length=1, max_length=100)] = PROMPTS
    encoding: str | None = field(default=None, metadata={"only if set": True})

    def __post_init__(self) -> None:
        check_encoding(self.encoding)

    def check_classes(self, labels: Sequence[str]) -> None:
        class_prompts(labels, self.prompts, self.names, self.encoding)

    def space(self, encoder: Encoder, width: int) -> Space:
        return WithTextSpace(super().space(encoder, width), encoder.text_columns)

    def build(self, encoder: Encoder, width: int) -> FewShotModel:
        return FewShotModel(encoder, NameRule(self, encoder), ("embeddings", *self.needs))


class WithTextSpace(Space):
    """The part that text can be compared with, which is not whitened, followed by a space's embeddings."""

    centre: Tensor

    def __init__(self, inner: Space, columns: slice) -> None:
        super().__init__("raw", len(inner.mean))
        self.inner, self.columns = inner, columns
        self.register_buffer("centre", torch.zeros(columns.stop - columns.start))

    def fit(self, embeddings: Tensor, labels: Tensor, ridge: float) -> Self:
        """Some names fit every image of skin well. Centring on the head takes that advantage away."""
        self.inner.fit(embeddings, labels, ridge)
        self.centre.copy_(F.normalize(embeddings[:, self.columns]).mean(0))
        return self

    def forward(self, embeddings: Tensor) -> Tensor:
        aligned = F.normalize(embeddings[..., self.columns], dim=-1) - self.centre
        return torch.cat([aligned, self.inner(embeddings)], -1)


class NameRule(nn.Module):
    """Compares the start of each embedding with the classes' names, and hands the learner the rest."""

    def __init__(self, learner: NameLearner, encoder: Encoder) -> None:
        super().__init__()
        self.learner, self.backbone = learner, encoder.backbone
        self.texts: dict[str, Tensor] = {}

    def _class_texts(self, names: list[list[str]]) -> Tensor:
        """[E, W, D], of length 1."""
        if new := sorted({name for ways in names for name in ways} - self.texts.keys()):
            prompts = class_prompts(new, self.learner.prompts, self.learner.names, self.learner.encoding)
            if self.learner.names:
                note_unlisted(new, self.learner.names, self.learner.encoding)
            vectors = text_embeddings(self.backbone, [text for texts in prompts.values() for text in texts])
            for name, group in zip(prompts, vectors.split(list(map(len, prompts.values()))), strict=True):
                self.texts[name] = F.normalize(F.normalize(group).mean(0), dim=0)
        return torch.stack([torch.stack([self.texts[name] for name in ways]) for ways in names])

    def forward(self, task: Task) -> Tensor:
        texts = self._class_texts(task.class_names).to(task.query)
        width = texts.shape[-1]
        support, query = (side[..., width:] for side in (task.support, task.query))
        scores = tuple(side[..., :width] @ texts.mT for side in (task.support, task.query))
        return self.learner.logits(
            replace(task, support=support, query=query, extras=task.extras | {"names": scores})
        )
