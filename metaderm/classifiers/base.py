"""What `predict`, `explain` and the audits know of a whole-dataset classifier."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from metaderm.compute import Compute
from metaderm.data.dataset import Dataset
from metaderm.data.images.plain_frames import plain_shares
from metaderm.episodes.protocols import group_numbers
from metaderm.runs.prepare import reference_rows
from metaderm.store.weights import Weights
from metaderm.training.model import Model

REFERENCE_IMAGES = 2000


@dataclass(frozen=True)
class Details:
    """What a classifier says of one image besides its label."""

    probabilities: dict[str, dict[str, float]]  # for each level of a tree, or each task
    score: int | None = None  # of the 7-point checklist


class WholeClassifier:
    """A model file, opened. Its facts hold at least `kind`, `classes`, `size` and `trained_on`.

    Its tensors hold `reference` [N, D] and `reference_groups` [N]: embeddings of training images.
    """

    kind: ClassVar[str]

    def __init__(self, tensors: dict[str, Tensor], facts: dict[str, Any], compute: Compute) -> None:
        self.tensors, self.facts, self.compute = tensors, facts, compute
        self.classes: tuple[str, ...] = tuple(facts["classes"])
        self.size: int = facts["size"]

    @property
    def encoder(self) -> nn.Module:
        """From images [B, 3, size, size] in 0..1 to embeddings [B, D], in eval mode on the device."""
        raise NotImplementedError

    @property
    def head(self) -> nn.Module:
        """From embeddings to logits over `classes`."""
        raise NotImplementedError

    def embeddings(self, dataset: Dataset, rows: np.ndarray) -> Tensor:
        """[len(rows), D] on the CPU."""
        raise NotImplementedError

    def details(self, embeddings: Tensor) -> list[Details]:
        raise NotImplementedError

    def targets(self, dataset: Dataset) -> np.ndarray:
        """[N] each image's true place in `classes`, or -1."""
        raise NotImplementedError

    def refit(self, dataset: Dataset, rows: np.ndarray) -> Self:
        """The same design, classes and seed, trained afresh on these images. Nothing is saved."""
        raise NotImplementedError

    @property
    def model(self) -> Model:
        return Model(
            nn.Sequential(self.encoder, self.head), self.classes, self.size, self.facts["trained_on"]
        )

    def probabilities(self, embeddings: Tensor) -> np.ndarray:
        """[N, classes]."""
        with torch.no_grad():
            return self.head(embeddings.to(self.compute.device)).cpu().double().softmax(1).numpy()

    def with_reference(self, dataset: Dataset, rows: np.ndarray) -> Weights:
        """Its file's content, with what it has to remember of its training images."""
        chosen = reference_rows(dataset, rows, REFERENCE_IMAGES)
        remembered = {
            "reference": self.embeddings(dataset, chosen),
            "reference_groups": torch.as_tensor(group_numbers(dataset)[chosen]),
        }
        labels = sorted(set(dataset.table["label"].iloc[rows]))
        seen = {"trained_on": {dataset.name: labels}, "images": dataset.hashes[rows].tolist()}
        plain = plain_shares(dataset.pixels(self.size, chosen)[:])
        return self.tensors | remembered, self.facts | seen | {"plain": plain}
