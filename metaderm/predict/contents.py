"""What a classifier holds, and how well it does on its own examples."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np

from metaderm.learners.few_shot import FittedModel
from metaderm.models.model import Model
from metaderm.predict.candidates import CandidateRule


@dataclass(frozen=True)
class Example:
    photos: list[str]  # one, or those of a case
    label: str
    answer: str | None  # what it was taken for while its group was left out; None if it could not be


@dataclass(frozen=True)
class Contents:
    learner: str  # or taxonomy or checklist
    backbone: str
    classes: list[str]
    trained_on: dict[str, list[str]]  # the classes that it has seen, by dataset
    examples: list[Example] | None = None  # of a few-shot model
    unit: str = "image"
    whitened_by: int = 0  # reference images
    tried: bool = True  # False for an old file whose examples cannot be left out without their pixels
    keeps_promise: bool = False  # whether enough examples could be left out to rule any class out

    @property
    def left_out(self) -> list[Example]:
        return [example for example in self.examples or [] if example.answer is not None]

    @property
    def accuracy(self) -> float | None:
        """The leave-one-out accuracy: the share of the left-out examples that got their label."""
        right = [example.answer == example.label for example in self.left_out]
        return fmean(right) if right else None


def contents_of(model: Model) -> Contents:
    """Of a model, whose examples have been left out if it is a few-shot model."""
    described = model.info.backbone, list(model.classes), model.info.trained_on
    if not isinstance(model, FittedModel):
        return Contents(model.info.kind, *described)
    info, support = model.info, model.support
    answers = {answer.example: answer.answer for answer in info.left_out or []}
    examples = [Example([], support.labels[row], answers.get(row)) for row in support.first_photos]
    for name, case in zip(support.names, support.case_numbers, strict=True):
        examples[case].photos.append(name)
    return Contents(
        info.learner,
        *described,
        sorted(examples, key=lambda example: (example.label, example.photos)),
        "image" if support.cases is None else "case",
        info.whitened_by,
        info.left_out is not None,
        bool(np.isfinite(CandidateRule.of(info).limit)),
    )
