"""Attributes, such as the clinic, that tell the classes apart without any pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency

from metaderm.data.dataset import Dataset

MIN_ACCURACY = 0.6
MAX_P_VALUE = 0.01
BINS = 5
MAX_VALUES = 200


@dataclass(frozen=True)
class Confound:
    attribute: str
    classes: str  # head or tail
    accuracy: float  # of a vote on the attribute between two classes; chance is 0.5


def find_confounds(dataset: Dataset) -> list[Confound]:
    """The attributes that predict the label clearly better than chance, the strongest first."""
    table = dataset.table
    # A lesion's second image is no new evidence, so the images of a group share one vote.
    weights = 1 / table.groupby(["group", "label"])["id"].transform("size")
    found = []
    for side, classes in (("tail", dataset.tail), ("head", dataset.head)):
        rows = table[table["label"].isin(classes)]
        for attribute in dataset.attributes:
            counts = _counts(rows["label"], rows[attribute], weights[rows.index])
            if min(counts.shape) < 2:
                continue
            accuracy = pairwise_accuracy(counts)
            if accuracy >= MIN_ACCURACY and chi2_contingency(counts, correction=False).pvalue < MAX_P_VALUE:
                found.append(Confound(attribute, side, accuracy))
    return sorted(found, key=lambda confound: (confound.classes != "tail", -confound.accuracy))


def pairwise_accuracy(counts: np.ndarray | Sequence[Sequence[int]]) -> float:
    """Mean recall over all pairs of classes, from counts [classes, values].

    Each vote is left out in turn, and goes to the class in which its value is commoner.
    """
    counts = np.asarray(counts)
    shares = counts / counts.sum(1, keepdims=True)
    recalls = []
    for label, row in enumerate(counts):
        wins = (1 + np.sign((row - 1) / (row.sum() - 1) - np.delete(shares, label, axis=0))) / 2
        recalls.append((wins @ shares[label]).mean())
    return float(np.mean(recalls))


def _counts(labels: pd.Series, values: pd.Series, weights: pd.Series) -> np.ndarray:
    """Weighted counts [classes, values], with numbers in quantile bins and rare values pooled."""
    numbers = pd.to_numeric(values, errors="coerce")
    if numbers.nunique() > 2 * BINS and numbers.notna().sum() > 0.9 * (values != "").sum():
        values = pd.qcut(numbers, BINS, labels=False, duplicates="drop").fillna(-1).astype(str)
    sizes = weights.groupby(values).sum().round(6).nlargest(MAX_VALUES)
    values = values.where(values.isin(sizes.index[sizes > 1]), "")
    counts = weights.groupby([labels, values]).sum().unstack(fill_value=0).to_numpy().round(6)
    counts = counts[counts.sum(1) > 1.5]  # a class needs two groups, to leave one out
    return counts[:, counts.any(0)]
