"""Scores of a classifier that judged each image once, with intervals from resampling whole groups."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from metaderm.scoring.value import Value

DRAWS = 400


def resamples(groups: np.ndarray, draws: int = DRAWS, seed: int = 0) -> Iterator[np.ndarray]:
    """Row numbers, for groups drawn with replacement."""
    numbers, rng = pd.factorize(groups)[0], np.random.default_rng(seed)
    count = numbers.max() + 1
    for _ in range(draws):
        yield np.arange(len(numbers)).repeat(
            np.bincount(rng.integers(count, size=count), minlength=count)[numbers]
        )


def bootstrapped(
    statistics: Callable[[np.ndarray], Mapping[str, float]],
    groups: np.ndarray,
    draws: int = DRAWS,
    **style: Any,
) -> dict[str, Value]:
    """Named statistics of some rows, each with its percentile interval. One that is NaN is left out."""
    whole = statistics(np.arange(len(groups)))
    samples = pd.DataFrame([statistics(rows) for rows in resamples(groups, draws)], columns=list(whole))
    limits = samples.astype(float).quantile([0.025, 0.975])
    return {
        name: Value(value=value, low=limits[name].iloc[0], high=limits[name].iloc[1], **style)
        for name, value in whole.items()
        if not np.isnan(value)
    }


def confusion(target: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """[true, predicted] counts."""
    return np.bincount(target * classes + predicted, minlength=classes**2).reshape(classes, classes)


def class_scores(counts: np.ndarray) -> dict[str, float]:
    """Accuracy, and the mean recall (balanced accuracy) and precision over the classes that occur."""
    right, present = counts.diagonal(), counts.sum(1) > 0
    if not present.any():
        return dict.fromkeys(("accuracy", "recall", "precision"), np.nan)
    return {
        "accuracy": right.sum() / counts.sum(),
        "recall": (right[present] / counts.sum(1)[present]).mean(),
        "precision": (right / counts.sum(0).clip(1))[present].mean(),
    }


def area_under_curve(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive outscores a negative, with ties as a half. NaN without both kinds."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    if not (len(negatives) and len(positives)):
        return np.nan
    below = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(below.mean() / (2 * len(negatives)))
