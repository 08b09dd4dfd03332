"""Metrics of each episode, from probabilities [E, Q, W] and true ways [E, Q] padded with -1."""

from dataclasses import dataclass

import numpy as np

CALIBRATION_BINS = 15


@dataclass(frozen=True)
class PerEpisode:
    """A metric, with what the intervals need to know of it."""

    values: np.ndarray  # [E]
    scores: np.ndarray  # [E, Q]: how well each query did, from 0 to 1
    weights: np.ndarray  # [E, Q]: how far its episode's value moves with that score

    def __getitem__(self, chosen: slice) -> "PerEpisode":
        return PerEpisode(self.values[chosen], self.scores[chosen], self.weights[chosen])


def confusions(probabilities: np.ndarray, target: np.ndarray) -> np.ndarray:
    """[E, W, W] counts of (true way, predicted way). A tie goes to the first way, and ways are shuffled."""
    episodes, _, ways = probabilities.shape
    cells = (np.arange(episodes)[:, None] * ways + target) * ways + probabilities.argmax(-1)
    return np.bincount(cells[target >= 0], minlength=episodes * ways * ways).reshape(episodes, ways, ways)


def recalls(confusion: np.ndarray) -> np.ndarray:
    """[E, W]."""
    return np.einsum("eww->ew", confusion) / confusion.sum(2)


def specificities(confusion: np.ndarray) -> np.ndarray:
    """[E, W]."""
    negatives = confusion.sum((1, 2))[:, None] - confusion.sum(2)
    return 1 - (confusion.sum(1) - np.einsum("eww->ew", confusion)) / negatives


def macro_f1(confusion: np.ndarray) -> np.ndarray:
    """[E]."""
    return (2 * np.einsum("eww->ew", confusion) / (confusion.sum(1) + confusion.sum(2))).mean(1)


def accuracy(probabilities: np.ndarray, target: np.ndarray, balanced: bool) -> PerEpisode:
    """The share of queries that are right, or with `balanced` the mean recall over the classes."""
    episodes, _, ways = probabilities.shape
    strata = ways if balanced else 1
    real, right = target >= 0, probabilities.argmax(-1) == target
    stratum = np.arange(episodes)[:, None] * strata + (target.clip(0) if balanced else 0 * target)
    sizes = np.bincount(stratum[real], minlength=episodes * strata)
    means = np.bincount(stratum[right], minlength=episodes * strata) / sizes
    return PerEpisode(means.reshape(episodes, strata).mean(1), right * 1.0, real / sizes[stratum] / strata)


def auc(probabilities: np.ndarray, target: np.ndarray) -> PerEpisode:
    """The mean over the classes of the one-against-rest area under the ROC curve. Ties count a half."""
    ways = probabilities.shape[-1]
    wins, weights = np.zeros((2, *target.shape))
    for way in range(ways):
        sides = target == way, (target != way) & (target >= 0)
        shares = sum(side / side.sum(1, keepdims=True) for side in sides) / ways
        wins += shares * _wins(probabilities[..., way], *sides)
        weights += shares
    # Each pair of queries is counted from both of its sides.
    return PerEpisode(wins.sum(1) / 2, wins / weights.clip(1e-300), weights)


def _wins(scores: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """[E, Q]: the share of the other side's queries with which each query is in the right order."""
    episodes, width = scores.shape
    order = (scores.argsort(1) + width * np.arange(episodes)[:, None]).ravel()
    ranked = scores.ravel()[order]
    starts = np.append(True, ranked[1:] != ranked[:-1])
    starts[::width] = True
    runs = np.cumsum(starts) - 1  # of equal scores
    edges = np.append(np.flatnonzero(starts), len(ranked))

    def share_below(side: np.ndarray) -> np.ndarray:
        passed = np.append(0, np.cumsum(side.ravel()[order]))
        at_edges, below = passed[edges], np.empty(len(order))
        below[order] = ((at_edges[:-1] + at_edges[1:]) / 2)[runs]
        return (below.reshape(scores.shape) - passed[:-1:width, None]) / side.sum(1, keepdims=True)

    return np.where(positive, share_below(negative), 1 - share_below(positive))


def true_probability(probabilities: np.ndarray, target: np.ndarray) -> np.ndarray:
    """[E, Q, 1]."""
    return np.take_along_axis(probabilities, target.clip(0)[..., None], -1)


def top_k(probabilities: np.ndarray, target: np.ndarray, k: int) -> np.ndarray:
    """[E, Q] whether the true class is among the k likeliest. Ties go to the first way."""
    truth = true_probability(probabilities, target)
    earlier = np.arange(probabilities.shape[-1]) < target[..., None]
    return ((probabilities > truth) | ((probabilities == truth) & earlier)).sum(-1) < k


def calibration_error(probabilities: np.ndarray, target: np.ndarray) -> float:
    """The expected calibration error, over all queries pooled: one episode has too few to fill the bins."""
    real = target >= 0
    best = probabilities.argmax(-1)
    confidence, right = true_probability(probabilities, best)[..., 0][real], (best == target)[real]
    bins = (np.ceil(confidence * CALIBRATION_BINS).astype(int) - 1).clip(0, CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / real.sum())
