"""Images arranged for drawing: classes hold units, and units hold rows of the dataset."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Pool:
    """A unit is a class's images of one group. Units are ordered by class, then by group."""

    starts: np.ndarray  # [C] each class's first unit
    sizes: np.ndarray  # [C] its number of units
    groups: np.ndarray  # [U] each unit's group
    bounds: np.ndarray  # [U + 1] each unit's stretch of `rows`
    rows: np.ndarray

    def pick(self, units: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """One row of each unit, chosen by a number in [0, 1)."""
        first = self.bounds[units]
        return self.rows[first + (uniform * (self.bounds[units + 1] - first)).astype(int)]


def pool_of(rows: np.ndarray, labels: np.ndarray, groups: np.ndarray, classes: int) -> Pool:
    """Arrange rows, given the class number and the group number of each."""
    order = np.lexsort((rows, groups, labels))
    labels, groups = labels[order], groups[order]
    firsts = np.flatnonzero((np.diff(labels, prepend=-1) != 0) | (np.diff(groups, prepend=-1) != 0))
    sizes = np.bincount(labels[firsts], minlength=classes)
    return Pool(np.cumsum(sizes) - sizes, sizes, groups[firsts], np.append(firsts, len(rows)), rows[order])
