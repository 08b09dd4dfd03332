"""95% intervals that allow for episodes reusing the same few lesions.

The usual interval over episodes measures only how well this dataset was sampled. The group interval also
covers the luck of which lesions are in it, by a delete-one-group jackknife within classes. The jackknife's
terms are estimated twice, from the even and from the odd episodes, and multiplied, which cancels their
episode noise; the usual variance is then added back once.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from metaderm.episodes.suite import Episodes
from metaderm.scoring.metrics import PerEpisode

MIN_FREEDOM = 10


@dataclass(frozen=True)
class Cells:
    """Where a suite's images fall among its (class, group) pairs."""

    support: np.ndarray  # [E, K, W] cell numbers
    query: np.ndarray  # [E, Q]
    classes: np.ndarray  # [N] of each cell
    groups: np.ndarray  # [N] places among the groups of all test images, so that suites on them agree
    group_count: int


def cells_of(episodes: Episodes, groups: np.ndarray) -> Cells:
    """`groups` holds the group number of each row of the dataset."""
    labels = np.full(len(groups) + 1, -1)  # the spare last entry takes the padding
    labels[episodes.support] = episodes.classes[:, None]
    labels[episodes.query] = np.take_along_axis(episodes.classes, episodes.target.clip(0), 1)
    rows, count = np.flatnonzero(labels[:-1] >= 0), len(episodes.names)
    pairs, numbers = np.unique(groups[rows] * count + labels[rows], return_inverse=True)
    cell = np.zeros(len(labels), int)
    cell[rows] = numbers
    tested = np.unique(groups[episodes.tested])
    places = np.searchsorted(tested, pairs // count)
    return Cells(cell[episodes.support], cell[episodes.query], pairs % count, places, len(tested))


def group_terms(metric: PerEpisode, episodes: Episodes, cells: Cells) -> np.ndarray:
    """[2, G]: each group's scaled effect on the mean, from each half of the episodes.

    The terms are linear in the metric, so those of a paired difference are the difference of the terms.
    """
    count, total = len(episodes.names), len(cells.classes)
    sizes = np.bincount(cells.classes, minlength=count).clip(1)
    supports = np.bincount(cells.support.ravel(), minlength=total) > 0
    candidates = np.bincount(cells.classes, supports, count).clip(1)
    # Deleting a group also deletes the episodes that it supports; the rest weigh more.
    surviving = (
        1
        - supports
        * (episodes.shots / candidates).clip(max=episodes.shots / (episodes.shots + 1))[cells.classes]
    )
    # A class with one group beyond the shots cannot lose it. Its episodes without a group as support have it
    # as their only query, which would count its effect once for each shot.
    surviving = surviving * np.where(sizes == episodes.shots + 1, sizes / 2, 1)[cells.classes]
    # The jackknife's own factor, and the same again because it counts each pair of groups' effect twice.
    shrinkage = (1 - 1 / sizes)[cells.classes]
    terms = np.zeros((2, cells.group_count))
    for half in range(2 if len(episodes) > 1 else 0):
        # Folds take turns too, so each half takes whole rounds of them.
        own = np.flatnonzero(np.arange(len(episodes)) // len(episodes.folds) % 2 == half)
        values, classes = metric.values[own, None], episodes.classes[own]
        seen = np.bincount(classes.ravel(), minlength=count).clip(1)
        typical = np.bincount(classes.ravel(), np.broadcast_to(values, classes.shape).ravel(), count) / seen
        support = cells.support[own]
        lost = np.broadcast_to((typical[classes] - values)[:, None], support.shape)
        effect = np.bincount(support.ravel(), lost.ravel(), total)
        effect = effect + np.bincount(cells.query[own].ravel(), metric.without[own].ravel(), total)
        effect = effect / (max(len(own), 1) * surviving)
        effect -= (np.bincount(cells.classes, effect, count) / sizes)[cells.classes]
        terms[half] = np.bincount(cells.groups, effect * shrinkage, cells.group_count)
    return terms


@dataclass(frozen=True)
class Uncertainty:
    """The estimated variance of a mean, and that estimate's degrees of freedom. Arrays stand for several."""

    variance: np.ndarray
    freedom: np.ndarray

    def __add__(self, other: "Uncertainty") -> "Uncertainty":
        """Of independent sources (Satterthwaite, 1946)."""
        total = self.variance + other.variance
        noise = self.variance**2 / self.freedom + other.variance**2 / other.freedom
        return Uncertainty(total, np.maximum(total**2 / np.maximum(noise, 1e-300), 1))

    @property
    def half_width(self) -> float:
        """Of the 95% interval. A metric lies in 0..1, so it is at most 1."""
        return min(1.0, float(stdtrit(self.freedom, 0.975) * np.sqrt(self.variance)))


def uncertainty(values: np.ndarray, terms: np.ndarray | None = None) -> Uncertainty:
    """Of the mean of values [..., E]: the usual one, or with `terms` [..., 2, G] the one over groups too."""
    if (count := values.shape[-1]) < 2:
        return Uncertainty(np.ones(values.shape[:-1]), np.ones(values.shape[:-1]))
    usual = values.var(-1, ddof=1) / count
    if terms is None:
        return Uncertainty(usual, np.full_like(usual, count - 1))
    products = terms[..., 0, :] * terms[..., 1, :]
    variance = usual + products.sum(-1).clip(0)
    # Where a few groups of small classes make up the variance, it is itself uncertain.
    noise = usual**2 / (count - 1) + (products**2).sum(-1) / 2
    freedom = np.maximum(variance**2 / np.maximum(noise, 1e-300), min(MIN_FREEDOM, count - 1))
    return Uncertainty(variance, freedom)
