"""A whole-dataset classifier, with the methods that `Classifier` asks of a few-shot one."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from metaderm.backbones.space import Space
from metaderm.classifiers.base import WholeClassifier
from metaderm.predict.unlike import Reference
from metaderm.store.weights import Weights
from metaderm.training.model import Model


class Whole:
    def __init__(self, classifier: WholeClassifier) -> None:
        self.classifier, self.compute, self.size = classifier, classifier.compute, classifier.size
        self.classes = list(classifier.classes)
        self.reference = Reference(
            classifier.tensors["reference"].to(self.compute.device),
            classifier.tensors["reference_groups"].numpy(),
            classifier.facts["plain"],
        )

    @property
    def encoder(self) -> nn.Module:
        return self.classifier.encoder

    @property
    def model(self) -> Model:
        return self.classifier.model

    def compared(self, embeddings: Tensor) -> Tensor:
        """After the whitening with which its head begins, if it has one."""
        spaces = (own for own in self.classifier.head.modules() if isinstance(own, Space))
        return next(spaces, nn.Identity())(embeddings)

    def probabilities(self, pixels: np.ndarray, embeddings: Tensor) -> np.ndarray:
        return self.classifier.probabilities(embeddings)

    def details(self, embeddings: Tensor) -> list[dict[str, Any]]:
        """Each image's further fields of `Prediction`."""
        name = "levels" if self.classifier.kind == "taxonomy" else "tasks"
        return [{name: own.probabilities, "score": own.score} for own in self.classifier.details(embeddings)]

    def content(self) -> Weights:
        return self.classifier.tensors, self.classifier.facts
