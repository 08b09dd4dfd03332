"""Joining groups of images."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """The lowest node that each of `count` nodes is linked to by `pairs` [P, 2].

    SciPy would do, but importing it takes longer than loading a dataset.
    """
    lowest = np.arange(count)
    while len(pairs := pairs[lowest[pairs[:, 0]] != lowest[pairs[:, 1]]]):
        ends = np.sort(lowest[pairs], axis=1)
        np.minimum.at(lowest, ends[:, 1], ends[:, 0])
        while (lowest[lowest] != lowest).any():
            lowest = lowest[lowest]
    return lowest


def joined(groups: Sequence[str] | np.ndarray | pd.Series, pairs: np.ndarray) -> np.ndarray:
    """Each row's group once the rows in `pairs` [P, 2] are together. The first name in order survives."""
    codes, names = pd.factorize(np.asarray(groups, dtype=object), sort=True)
    return np.asarray(names)[components(len(names), codes[pairs])[codes]]


def equal_pairs(values: Sequence[str] | np.ndarray | pd.Series) -> np.ndarray:
    """Pairs of rows [P, 2] that link all rows with the same value. Empty values link nothing."""
    first: dict[str, int] = {}
    pairs = [
        (first[value], row)
        for row, value in enumerate(values)
        if value and first.setdefault(value, row) != row
    ]
    return np.array(pairs, dtype=int).reshape(-1, 2)
