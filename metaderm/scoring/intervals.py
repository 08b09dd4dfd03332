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


@dataclass(frozen=True)
class Cells:
    """Where a suite's images fall among its (class, group) pairs."""

    support: np.ndarray  # [E, K, W] cell numbers
    query: np.ndarray  # [E, Q]
    classes: np.ndarray  # [N] of each cell
    groups: np.ndarray  # [N] numbered from 0 in the dataset's order


def cells_of(episodes: Episodes, groups: np.ndarray) -> Cells:
    """`groups` holds the group number of each row of the dataset."""
    labels = np.full(len(groups) + 1, -1)  # the spare last entry takes the padding
    labels[episodes.support] = episodes.classes[:, None]
    labels[episodes.query] = np.take_along_axis(episodes.classes, episodes.target.clip(0), 1)
    rows, count = np.flatnonzero(labels[:-1] >= 0), len(episodes.names)
    pairs, numbers = np.unique(groups[rows] * count + labels[rows], return_inverse=True)
    cell = np.zeros(len(labels), int)
    cell[rows] = numbers
    renumbered = np.unique(pairs // count, return_inverse=True)[1]
    return Cells(cell[episodes.support], cell[episodes.query], pairs % count, renumbered)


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
    terms = np.zeros((2, cells.groups.max() + 1))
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
        terms[half] = np.bincount(cells.groups, effect * np.sqrt(1 - 1 / sizes)[cells.classes])
    return terms


def standard_error(values: np.ndarray, terms: np.ndarray | None = None) -> float:
    """Of the mean of per-episode values: the usual one, or with `terms` the one over groups too."""
    over_groups = 0 if terms is None else max(float(terms[0] @ terms[1]), 0)
    return float(np.sqrt(values.var(ddof=1) / len(values) + over_groups)) if len(values) > 1 else np.inf


def degrees_of_freedom(values: np.ndarray, terms: np.ndarray | None = None) -> int:
    return max(1, min(len(values), len(values) if terms is None else terms.shape[1]) - 1)


def half_width(values: np.ndarray, terms: np.ndarray | None = None) -> float:
    """Half the 95% interval's width. A metric lies in 0..1, so it is at most 1."""
    return min(1.0, float(stdtrit(degrees_of_freedom(values, terms), 0.975)) * standard_error(values, terms))
