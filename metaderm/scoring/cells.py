"""How a suite of episodes draws on its groups. A cell is the images of one class in one group."""

from dataclasses import dataclass

import numpy as np

from metaderm.episodes.suite import Episodes


@dataclass(frozen=True)
class Cells:
    """The N cells that a suite uses. Shares are those of a long run, free of the luck of these episodes."""

    support: np.ndarray  # [E, K, W] cell numbers
    query: np.ndarray  # [all queries], episode by episode
    classes: np.ndarray  # [N] of each cell
    support_shares: np.ndarray  # [N] of its class's support images
    query_shares: np.ndarray  # [N] of its class's queries
    class_rates: np.ndarray  # [C] the share of the episodes that have each class
    groups: np.ndarray  # [N] places among the groups of all test images, so that suites on them agree
    group_count: int

    def class_sums(self, values: np.ndarray) -> np.ndarray:
        """[N]: for each cell, the sum of values [N] over its class."""
        return np.bincount(self.classes, values)[self.classes]


def cells_of(episodes: Episodes, groups: np.ndarray) -> Cells:
    """`groups` holds the group number of each row of the dataset."""
    labels = np.full(len(groups) + 1, -1)  # the spare last entry takes the padding
    labels[episodes.support] = episodes.classes[:, None]
    labels[episodes.query] = np.take_along_axis(episodes.classes, episodes.target.clip(0), 1)
    rows, count = np.flatnonzero(labels[:-1] >= 0), len(episodes.names)
    pairs, numbers = np.unique(groups[rows] * count + labels[rows], return_inverse=True)
    cell, classes = np.zeros(len(labels), int), pairs % count
    cell[rows] = numbers

    # The protocol is read from the episodes, because a user's own suite need not follow any of ours.
    episode, images, supports = episodes.entries()
    by_image = (np.diff(np.sort(episode * len(pairs) + cell[images])) == 0).any()
    pools = [np.bincount(images[side], minlength=len(labels)) > 0 for side in (supports, ~supports)]
    if (pools[0] & pools[1]).any():
        pools = [pools[0] | pools[1]] * 2

    def shares(pool: np.ndarray) -> np.ndarray:
        sizes = np.bincount(cell[pool], minlength=len(pairs)).clip(max=len(labels) if by_image else 1)
        return sizes / np.bincount(classes, sizes)[classes].clip(1)

    tested = np.unique(groups[episodes.tested])
    return Cells(
        support=cell[episodes.support],
        query=cell[images[~supports]],
        classes=classes,
        support_shares=shares(pools[0]),
        query_shares=shares(pools[1]),
        class_rates=_class_rates(episodes),
        groups=np.searchsorted(tested, pairs // count),
        group_count=len(tested),
    )


def _class_rates(episodes: Episodes) -> np.ndarray:
    """Classes that play the same part in every fold are equally likely, unless their counts rule that out."""
    counts = np.bincount(episodes.classes.ravel(), minlength=len(episodes.names))
    parts = [np.isin(episodes.names, side) for fold in episodes.folds for side in (fold.rare, fold.common)]
    kinds = np.unique(parts, axis=1, return_inverse=True)[1].ravel()
    expected, chance = (np.bincount(kinds, counts) / np.bincount(kinds))[kinds], 4 * np.sqrt(counts + 1)
    return np.where(np.abs(counts - expected) <= chance, expected, counts) / len(episodes)
