"""The classes that cannot be ruled out: conformal sets (Vovk, Gammerman and Shafer, 2005).

A class is a candidate unless the query fits it worse than nine in ten left-out examples fit their true class.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from metaderm.learners.few_shot import FewShotInfo
from metaderm.predict.comparison import Comparison, logarithms, misfits
from metaderm.predict.left_out import weights

COVERAGE = 0.9
MIN_LEFT_OUT = round(COVERAGE / (1 - COVERAGE))  # a new example is the worst of ten one time in ten


def conformal_limit(scores: np.ndarray, shares: np.ndarray, worth: float) -> float:
    """What a new example stays under with the chance COVERAGE, or infinity if the examples cannot tell.

    It is under the k-th smallest of n with a chance of k / (n + 1). Between two ranks the limit is
    interpolated, since rounding up would give 94% with 15 examples.

    Args:
        scores: [C] the misfits of the left-out examples, each for its true class.
        shares: [C] their weights, which sum to 1.
        worth: The number of equally weighted groups that they are worth.
    """
    order = np.argsort(scores)
    order = order[np.isfinite(scores[order])]
    chances = shares[order].cumsum() * worth / (worth + 1)
    if not len(order) or chances[-1] < COVERAGE - 1e-9:
        return np.inf
    return float(np.interp(COVERAGE, chances, scores[order]))


@dataclass(frozen=True)
class CandidateRule:
    limit: float = np.inf  # of the misfit
    farthest: float = np.inf  # an image that is farther than this from every example has no candidates

    @classmethod
    def of(cls, info: FewShotInfo, threshold: float = np.inf) -> Self:
        """From a model's left-out examples, and the threshold of its flag for unlike images."""
        if not (answers := info.left_out):
            return cls()
        labels = np.array([info.support_labels[answer.example] for answer in answers])
        shares, worth = weights(labels, np.array([answer.group for answer in answers]))
        scores = np.array([answer.misfit for answer in answers])
        far = np.array([answer.distance > threshold for answer in answers])
        # The flag's false alarms are misses too. Where they alone would break the promise, it is not obeyed.
        with_flag = conformal_limit(np.where(far, np.inf, scores), shares, worth)
        if np.isfinite(with_flag):
            return cls(with_flag, threshold)
        return cls(conformal_limit(scores, shares, worth))

    def allows(self, comparison: Comparison) -> np.ndarray:
        """[C, classes]: the candidates. The likeliest class is one whenever another is."""
        scores = misfits(logarithms(comparison.probabilities), comparison.class_distances)
        return np.asarray((scores <= self.limit) & (comparison.nearest_distances <= self.farthest)[:, None])
