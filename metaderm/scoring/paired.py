"""Differences between results on the same episodes, with the intervals' own method."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from metaderm.scoring.intervals import JOINT_TERMS, Uncertainty, uncertainty
from metaderm.scoring.scores import Scores

LEVEL = 0.05


@dataclass(frozen=True)
class Sample:
    """A metric in each episode [E], with its variance terms [2, T]. Both are linear, so samples add up."""

    values: np.ndarray
    terms: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def uncertainty(self) -> Uncertainty:
        return uncertainty(self.values, self.terms)


def accuracy_sample(scores: Scores, count: int) -> Sample:
    """Of the first `count` episodes. Terms of more episodes estimate the same effects, with less pairing."""
    length = min(stored for stored in scores.group_terms if stored >= count)
    joint = scores.joint_terms.get(length, [0.0] * JOINT_TERMS)
    terms = [[*row, *joint] for row in scores.group_terms[length]]
    return Sample(np.array(scores.episode_accuracy[:count]), np.array(terms))


def combined(weighted: Sequence[tuple[float, Scores]], count: int | None = None) -> Sample:
    """The weighted sum of results' accuracies, on the episodes that all of them ran."""
    count = count or min(len(scores.episode_accuracy) for _, scores in weighted)
    samples = [(weight, accuracy_sample(scores, count)) for weight, scores in weighted]
    return Sample(
        np.sum([weight * sample.values for weight, sample in samples], 0),
        np.sum([weight * sample.terms for weight, sample in samples], 0),
    )


def mean_of(results: Sequence[Scores], sign: int = 1) -> list[tuple[float, Scores]]:
    return [(sign / len(results), scores) for scores in results]


def difference(first: Sequence[Scores], second: Sequence[Scores], count: int | None = None) -> Sample:
    """The mean of the first results, such as one method's seeds, less the mean of the second."""
    return combined(mean_of(first) + mean_of(second, -1), count)


def p_values(means: np.ndarray | float, spread: Uncertainty) -> np.ndarray:
    """Two-sided, for true means of zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        distance = np.where(np.abs(means) < 1e-9, 0, np.abs(means) / np.sqrt(spread.variance))
    return np.asarray(2 * stdtr(spread.freedom, -distance))


def holm(p: Sequence[float] | np.ndarray) -> np.ndarray:
    """Adjusted p-values (Holm, 1979): the chance of any false finding among them stays below the level."""
    order = np.argsort(p)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p, order) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


def shared_ranks(methods: Sequence[Sequence[Scores]], count: int) -> list[int]:
    """One more than the number of methods that beat each in `count` episodes, testing all pairs together."""
    samples = [combined(mean_of(seeds), count) for seeds in methods]
    values, terms = (
        np.stack([sample.values for sample in samples]),
        np.stack([sample.terms for sample in samples]),
    )
    losers, p = [], []
    for place in range(len(methods)):
        others = np.arange(place + 1, len(methods))
        gaps = values[place] - values[others]
        losers.append(np.where(gaps.mean(1) > 0, others, place))
        p.append(p_values(gaps.mean(1), uncertainty(gaps, terms[place] - terms[others])))
    beaten = np.concatenate(losers)[holm(np.concatenate(p)) < LEVEL]
    return (1 + np.bincount(beaten, minlength=len(methods))).tolist()
