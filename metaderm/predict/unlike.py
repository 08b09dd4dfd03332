"""Whether an image is unlike the support set or the training images."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from metaderm.data.grouping.groups import joined
from metaderm.data.images.plain_frames import plain_frames
from metaderm.learners.task import cosines

FALSE_ALARMS = 0.05
MIN_GROUPS = 20  # with fewer, even the largest left-out distance is passed by over 5% of new images
FIXED_THRESHOLD = 0.28  # docs/measurements/predict.md gives its false alarms
SAME_IMAGE = 1e-9  # a distance that only copies have
FAR = "far"


def nearest_distances(embeddings: Tensor, references: Tensor) -> np.ndarray:
    """[N] the cosine distance from each of [N, D] to the nearest of [M, D], or 0 if there are none."""
    if not len(references):
        return np.zeros(len(embeddings))
    # Doubles, since a barely trained network's embeddings are nearly parallel.
    return (1 - cosines(embeddings.cpu().double(), references.cpu().double()).amax(1)).clamp(min=0).numpy()


def least_of_cases(values: np.ndarray, cases: np.ndarray) -> np.ndarray:
    """[C] the least of each case's values [N], for cases [N] that are numbered from 0."""
    least = np.full(cases.max() + 1, np.inf)
    np.minimum.at(least, cases, values)
    return least


def same_images(embeddings: Tensor, others: Tensor) -> np.ndarray:
    """[N, M] whether each of [N, D] is a copy of each of [M, D]."""
    return (1 - cosines(embeddings.cpu().double(), others.cpu().double()) < SAME_IMAGE).numpy()


@dataclass(frozen=True)
class Reference:
    """The images that a model knows.

    Its embeddings are the encoder's own. Whitening and scaling to length 1 would hide how far out one lies.
    """

    embeddings: Tensor  # [M, D]
    groups: np.ndarray  # [M]
    plain: Mapping[str, float]  # their `plain_shares`

    @cached_property
    def _distances(self) -> Tensor:
        embeddings = self.embeddings.cpu().double()
        return 1 - cosines(embeddings, embeddings)

    @property
    def groups_with_copies(self) -> np.ndarray:
        """[M] the groups, once those that hold copies of one image are joined."""
        first_copy = (self._distances < SAME_IMAGE).fill_diagonal_(True).byte().argmax(1).numpy()
        return joined(self.groups, np.stack([np.arange(len(first_copy)), first_copy], 1))

    @cached_property
    def left_out_distances(self) -> np.ndarray:
        """From one image of each group to the nearest image of another. Copies count as one group."""
        _, firsts, numbers = np.unique(self.groups_with_copies, return_index=True, return_inverse=True)
        same = torch.as_tensor(numbers[firsts, None] == numbers)
        return self._distances[firsts].masked_fill(same, torch.inf).amin(1).numpy()

    @property
    def calibrated(self) -> bool:
        return len(self.groups) >= MIN_GROUPS and len(self.left_out_distances) >= MIN_GROUPS

    @property
    def threshold(self) -> float:
        """A new group passes the k-th smallest of G left-out distances with a chance of 1 - k / (G + 1)."""
        if not self.calibrated:
            return FIXED_THRESHOLD
        return float(np.quantile(self.left_out_distances, 1 - FALSE_ALARMS, method="weibull"))

    def judge(
        self, pixels: np.ndarray, embeddings: Tensor, threshold: float, cases: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """[C] each case's distance, and [C] why it is unlike the references, or "".

        Without `cases` [N], each image is one. A case is far if all its photos are, and plain if any is.
        """
        cases = np.arange(len(pixels)) if cases is None else cases
        distances = least_of_cases(nearest_distances(embeddings, self.embeddings), cases)
        reasons = {
            kind: np.bincount(cases, found) > 0
            for kind, found in plain_frames(pixels).items()
            if self.plain[kind] <= FALSE_ALARMS
        } | {FAR: ~(distances <= threshold)}
        return distances, np.select(list(reasons.values()), list(reasons), "")
