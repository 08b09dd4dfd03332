"""A whole-dataset classifier, with the methods that `Classifier` asks of a few-shot one."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from metaderm.classifiers.base import WholeClassifier
from metaderm.training.model import Model
from metaderm.training.weights import Weights


class Whole:
    def __init__(self, classifier: WholeClassifier) -> None:
        self.classifier, self.compute, self.size = classifier, classifier.compute, classifier.size
        self.classes = list(classifier.classes)

    @property
    def encoder(self) -> nn.Module:
        return self.classifier.encoder

    @property
    def model(self) -> Model:
        return self.classifier.model

    def compared(self, embeddings: Tensor) -> Tensor:
        return embeddings

    def probabilities(self, pixels: np.ndarray, embeddings: Tensor) -> np.ndarray:
        return self.classifier.probabilities(embeddings)

    def details(self, embeddings: Tensor) -> list[dict[str, Any]]:
        """Each image's further fields of `Prediction`."""
        name = "levels" if self.classifier.kind == "taxonomy" else "tasks"
        return [{name: own.probabilities, "score": own.score} for own in self.classifier.details(embeddings)]

    def content(self) -> Weights:
        return self.classifier.tensors, self.classifier.facts
