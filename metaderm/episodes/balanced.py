"""A subset of images in which every class and group has its say."""

import numpy as np

from metaderm.data.dataset import Dataset
from metaderm.episodes.draws import uniform

REFERENCE_STREAM = 103


def reference_rows(dataset: Dataset, rows: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of the rows: a group's second image only after every first, and the classes in turn."""
    table = dataset.table.iloc[rows[np.argsort(uniform(REFERENCE_STREAM, np.arange(len(rows))))]]
    repeat = table.groupby("group").cumcount()
    turn = table.groupby([table["label"], repeat]).cumcount()
    return np.sort(table.index.to_numpy()[np.lexsort((turn, repeat))[:count]])
