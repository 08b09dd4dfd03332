"""From a batch of pixels to predictions, for every kind of model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from metaderm.backbones.encoder import Features
from metaderm.learners.few_shot import FittedModel
from metaderm.models.model import Model
from metaderm.predict.candidates import CandidateRule
from metaderm.predict.comparison import compare, nearest_examples
from metaderm.predict.photos import Case
from metaderm.predict.prediction import Prediction
from metaderm.predict.unlike import FAR, Reference
from metaderm.text import file_text


class Answerer:
    """Answers with one model, whose examples have been left out if it is a few-shot model.

    Args:
        model: Fitted.
        max_distance: Replaces the threshold on the distance to the nearest of the model's own images.
    """

    def __init__(self, model: Model, max_distance: float | None = None) -> None:
        self.model = model
        self.reference = Reference(model.reference, model.reference_groups.cpu().numpy(), model.info.plain)
        self.threshold = self.reference.threshold if max_distance is None else max_distance

    def __call__(
        self,
        photos: Sequence[Case],
        pixels: np.ndarray,
        cases: np.ndarray,
        features: Features,
        embeddings: Tensor,
    ) -> list[Prediction]:
        """One prediction for each of C cases.

        Args:
            photos: Their files.
            pixels: uint8 [N, H, W, 3] of all the photos.
            cases: [N] each photo's case, numbered from 0.
            features: What `model.read_pixels` gives for the photos.
            embeddings: [N, D] from `model.reference_encoder`.
        """
        model = self.model
        distances, reasons = self.reference.judge(pixels, embeddings, self.threshold, cases)
        if isinstance(model, FittedModel):
            comparison = compare(model, features, embeddings, cases)
            probabilities = comparison.probabilities
            allowed = CandidateRule.of(model.info, self.threshold).allows(comparison)
            allowed &= np.isin(reasons, ["", FAR])[:, None]  # a frame without skin shows no disease
            ranks = np.argsort(-probabilities, axis=1, kind="stable")
            details: list[dict[str, Any]] = [
                {"nearest": nearest, "candidates": [model.classes[way] for way in ways if kept[way]]}
                for nearest, ways, kept in zip(
                    nearest_examples(model, comparison), ranks, allowed, strict=True
                )
            ]
        else:
            probabilities, details = model.probabilities(features), list(map(vars, model.details(features)))
        return [
            Prediction(
                image=file_text(str(files[0])),
                label=model.classes[probabilities[at].argmax()],
                probabilities=dict(zip(model.classes, probabilities[at].tolist(), strict=True)),
                unlike=bool(reasons[at]),
                reason=str(reasons[at]),
                distance=round(float(distances[at]), 6),
                threshold=round(self.threshold, 6),
                files=files,
                **details[at],
            )
            for at, files in enumerate(photos)
        ]
