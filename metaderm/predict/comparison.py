"""How new images, or cases of several, compare with the examples of a few-shot model."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from metaderm.backbones.encoder import Features
from metaderm.learners.cases import pooled
from metaderm.learners.few_shot import FittedModel
from metaderm.predict.prediction import Neighbour
from metaderm.predict.unlike import least_of_cases, nearest_distances

NEAREST = 3
DISTANCE_WEIGHT = 10.0  # in the misfit; chosen on validation classes


@dataclass(frozen=True)
class Comparison:
    probabilities: np.ndarray  # [C, classes]
    class_distances: np.ndarray  # [C, classes] the mean cosine distance to a class's examples
    nearest_distances: np.ndarray  # [C] as the flag for unlike images measures them
    similarities: Tensor  # [C, support photos]


def misfits(log_probabilities: np.ndarray, class_distances: np.ndarray) -> np.ndarray:
    """[C, classes]: how badly each class fits. The likeliest class never fits worse than another.

    Probabilities sum to 1 even for an unknown disease, so the distance to the class counts too.
    """
    values = DISTANCE_WEIGHT * np.log(class_distances.clip(1e-12)) - log_probabilities
    values[np.arange(len(values)), log_probabilities.argmax(1)] = values.min(1)
    return np.asarray(values)


def logarithms(probabilities: np.ndarray, temperature: float = 1) -> np.ndarray:
    """Of probabilities [C, classes], after their logits are divided by the temperature."""
    return torch.as_tensor(np.log(probabilities.clip(1e-300)) / temperature).log_softmax(1).numpy()


def compare(model: FittedModel, features: Features, embeddings: Tensor, cases: np.ndarray) -> Comparison:
    """For the C cases of N photos.

    Args:
        model: With its support set.
        features: What `model.read_pixels` gives for the photos.
        embeddings: [N, D] from `model.reference_encoder`, which has not adapted to the support set.
        cases: [N] each photo's case, numbered from 0.
    """
    # Doubles, since a barely trained network's embeddings are nearly parallel.
    photos = model.space(model.reference).cpu().double()
    queries = F.normalize(pooled(model.space(embeddings).cpu().double(), cases))
    examples = F.normalize(pooled(photos, model.support.case_numbers))
    ways = np.searchsorted(model.classes, model.support.labels)[model.support.first_photos]
    members = F.normalize(torch.as_tensor(np.arange(len(model.classes))[:, None] == ways).double(), p=1)
    return Comparison(
        model.case_probabilities(features, cases),
        (1 - queries @ (members @ examples).T).numpy(),
        least_of_cases(nearest_distances(embeddings, model.reference), cases),
        queries @ F.normalize(photos).T,
    )


def nearest_examples(model: FittedModel, comparison: Comparison) -> list[list[Neighbour]]:
    """For each case, the most similar support images."""
    support = model.support
    similarities, places = comparison.similarities.topk(min(NEAREST, len(support)))
    return [
        [
            Neighbour(support.names[at], support.labels[at], round(value, 4), support.file(at))
            for at, value in zip(near, values, strict=True)
        ]
        for near, values in zip(places.tolist(), similarities.tolist(), strict=True)
    ]
