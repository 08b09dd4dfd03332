"""Labels that are written as one column for each class, with a mark in the column that applies."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pandas as pd

from metaderm.text import folded

_MARKS = {
    **dict.fromkeys(("1", "x", "true", "yes", "y", "✓", "✔"), 1),
    **dict.fromkeys(("0", "", "false", "no", "n", "-"), 0),
}
_NUMBER = re.compile(r"[0-9]+([.,][0-9]*)?([eE][+-]?[0-9]+)?")
SAMPLE = 1000  # rows by which columns are judged
MOSTLY, NEARLY_ALL = 0.9, 0.98  # of the rows have exactly one mark


@dataclass(frozen=True)
class Marks:
    """Neighbouring columns that may be the classes. Symptoms and other flags look much the same."""

    columns: list[str]
    exclusive: bool  # most rows have exactly one mark
    alone: bool  # the table holds nothing else but names and ids


def marks_of(cells: pd.DataFrame) -> np.ndarray:
    """1 for a mark, 0 for none, a weight between them, and -1 for any other text [rows, columns]."""
    marks = np.empty(cells.shape, np.float32)
    for at, column in enumerate(cells):
        codes, texts = pd.factorize(cells[column])
        marks[:, at] = np.array([_mark(text) for text in texts])[codes]
    return marks


def _mark(text: str) -> float:
    if _NUMBER.fullmatch(text):
        return number if (number := float(text.replace(",", "."))) <= 1 else -1
    return _MARKS.get(folded(text), -1)


def mark_columns(cells: pd.DataFrame, weights: bool = False) -> list[str]:
    """The columns of marks and blanks, or also of `weights`. A stray cell's row is listed later."""
    sample = marks_of(cells.iloc[:: len(cells) // SAMPLE + 1])
    marked = ((sample > 0) if weights else (sample == 1)).sum(0)
    strays = (sample != 0).sum(0) - marked
    return cells.columns[(strays == 0) | (strays <= np.minimum(marked, max(1, len(sample) / 20)))].tolist()


def find_marks(cells: pd.DataFrame, names: Collection[str]) -> list[Marks]:
    """Each run of such columns in a table, whose columns `names` name images, ids or parts."""
    marked = set(mark_columns(cells.drop(columns=list(names))))
    runs = [list(run) for is_marks, run in groupby(cells.columns, marked.__contains__) if is_marks]
    found = []
    for run in runs:
        alone = set(cells.columns) <= {*run, *names}
        sample = marks_of(cells[run].iloc[:: len(cells) // SAMPLE + 1]) > 0
        single = (sample.sum(1) == 1).mean()
        if single < MOSTLY and not (alone and single >= 0.5) and (inner := _exclusive_inside(run, sample)):
            found.append(Marks(inner, True, False))
        elif sample.any():
            found.append(Marks(run, single >= MOSTLY and sample.any(0).sum() > 1, alone))
    return found


def _exclusive_inside(run: Sequence[str], marks: np.ndarray) -> list[str]:
    """The stretch of the run in which nearly all rows of `marks` [rows, columns] have one, without flags."""
    before = np.pad(marks.cumsum(1, dtype=np.int16), ((0, 0), (1, 0)))
    best = (NEARLY_ALL, 0, 0)
    for start in range(len(run) - 1):
        shares = (before[:, start + 1 :] - before[:, [start]] == 1).mean(0)
        shares[marks[:, start:].any(0).cumsum() < 2] = 0
        length = len(shares) - int(shares[::-1].argmax())
        best = max(best, (shares[length - 1], length, start))
    return list(run[best[2] : best[2] + best[1]])
