"""Columns of a table of embeddings that no network computed, told by how they differ from the others."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

MIN_ROWS = 12  # with fewer, a feature could be in order, or whole, by chance


def foreign_columns(
    values: np.ndarray, headings: Sequence[str], labels: np.ndarray
) -> Iterator[tuple[int, str]]:
    """Each such column of `values` [N, D], and what gives it away. `labels` [N] are "" where unknown."""
    finite = np.isfinite(values).all(1)
    values, labels = values[finite], labels[finite]
    if len(values) < MIN_ROWS:
        return
    varies, whole = np.ptp(values, axis=0) > 0, (values == values.round()).all(0)
    rises, falls = (values[1:] > values[:-1]).sum(0), (values[1:] < values[:-1]).sum(0)
    in_order = (np.minimum(rises, falls) == 0) & (rises + falls >= MIN_ROWS - 1)
    numbering = whole & (_rare(whole, varies) | (np.ptp(values, axis=0) == len(values) - 1))
    numbering[numbering] = [len(np.unique(column)) == len(values) for column in values.T[numbering]]
    signs = {"counts the rows": in_order | numbering, "follows the label": _follows(values, labels)}
    if headings:
        # After rounding, a feature that is nearly always 0 can be whole too.
        counts = whole & ((values != 0).sum(0) >= MIN_ROWS)
        stems = [re.sub(r"[\d.]+", "", heading) for heading in headings]
        commonest = Counter(stems).most_common(1)[0][0]
        signs["holds whole numbers where the others hold fractions"] = counts & _rare(whole, varies)
        signs["holds whole numbers under a heading unlike the others'"] = whole & _rare(
            np.array(stems) != commonest, varies
        )
    for cause, marked in signs.items():
        for column in np.flatnonzero(_rare(marked, varies)):
            yield int(column), cause


def _rare(marked: np.ndarray, varies: np.ndarray) -> np.ndarray:
    """What most columns share is the nature of the embedding. A constant column does no harm."""
    return marked & varies & (2 * (marked & varies).sum() <= varies.sum())


def _follows(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[D] whether a column has one value in each class, and not the same in all."""
    rows = np.flatnonzero((labels != "") & pd.Index(labels).duplicated(keep=False))
    if len(rows) < MIN_ROWS:
        return np.zeros(values.shape[1], bool)
    _, firsts, classes = np.unique(labels[rows], return_index=True, return_inverse=True)
    return (values[rows] == values[rows[firsts]][classes]).all(0) & (np.ptp(values[rows], axis=0) > 0)
