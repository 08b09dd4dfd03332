"""From a suite's predictions to its scores."""

import numpy as np

from metaderm.episodes.suite import Episodes
from metaderm.scoring import metrics
from metaderm.scoring.cells import cells_of
from metaderm.scoring.intervals import JOINT_TERMS, uncertainty, variance_terms
from metaderm.scoring.metrics import PerEpisode
from metaderm.scoring.scores import ClassScores, Interval, Scores

PREFIXES = (40, 100, 600)  # the presets' lengths, on which results are compared
MAX_MATRIX_CLASSES = 200


def score_episodes(
    episodes: Episodes, probabilities: np.ndarray, groups: np.ndarray, balanced: bool
) -> Scores:
    """Score probabilities [E, Q, W]. `groups` holds the group number of each row of the dataset."""
    target, cells = episodes.target, cells_of(episodes, groups)
    accuracy, auc = metrics.accuracy(probabilities, target, balanced), metrics.auc(probabilities, target)
    terms = {len(episodes): variance_terms(accuracy, episodes, cells)}
    for count in PREFIXES:
        if count < len(episodes):
            first = episodes[:count]
            terms[count] = variance_terms(accuracy[:count], first, cells_of(first, groups))
    confusion = metrics.confusions(probabilities, target)
    sizes, recalls = confusion.sum(2), metrics.recalls(confusion)
    top3 = (
        (metrics.top_k(probabilities, target, 3) * accuracy.weights).sum(1).mean() if episodes.ways > 3 else 1
    )
    stored = {count: terms[count].round(6) for count in sorted(terms)}
    present, classes = np.unique(episodes.classes, return_inverse=True)
    classes = classes.reshape(episodes.classes.shape)
    by_class = [_class_means(classes, values) for values in (recalls, metrics.specificities(confusion))]
    small = len(present) <= MAX_MATRIX_CLASSES
    return Scores(
        accuracy=accuracy.values.mean(),
        accuracy_interval=_interval(accuracy, terms[len(episodes)]),
        auc=auc.values.mean(),
        auc_interval=_interval(auc, variance_terms(auc, episodes, cells)),
        plain_accuracy=(np.einsum("eww->e", confusion) / sizes.sum(1)).mean(),
        balanced_accuracy=recalls.mean(),
        majority_rate=(sizes.max(1) / sizes.sum(1)).mean(),
        f1=metrics.macro_f1(confusion).mean(),
        top3_accuracy=top3,
        calibration_error=metrics.calibration_error(probabilities, target),
        common_called_rare=_common_called_rare(confusion, episodes.common),
        per_class={
            episodes.names[number]: ClassScores(sensitivity=sensitivity, specificity=specificity)
            for number, sensitivity, specificity in zip(present, *by_class, strict=True)
        },
        confusion=_pair_sums(classes, confusion).astype(int).tolist() if small else [],
        pair_accuracy=_pair_accuracy(classes, probabilities, target, sizes) if small else [],
        episode_accuracy=accuracy.values.round(5).tolist(),
        group_terms={count: rows[:, :-JOINT_TERMS].tolist() for count, rows in stored.items()},
        joint_terms={count: rows[0, -JOINT_TERMS:].tolist() for count, rows in stored.items()},
    )


def _interval(metric: PerEpisode, terms: np.ndarray) -> Interval:
    return Interval(
        groups=uncertainty(metric.values, terms).half_width, episodes=uncertainty(metric.values).half_width
    )


def _class_means(classes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(classes.ravel(), values.ravel()) / np.bincount(classes.ravel())


def _pair_sums(classes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum values over pairs of ways [E, W, W] into pairs of classes [C, C]."""
    count = classes.max() + 1
    pairs = classes[:, :, None] * count + classes[:, None]
    return np.bincount(pairs.ravel(), values.ravel(), count * count).reshape(count, count)


def _pair_accuracy(
    classes: np.ndarray, probabilities: np.ndarray, target: np.ndarray, sizes: np.ndarray
) -> list[list[float | None]]:
    beats = (np.sign(metrics.true_probability(probabilities, target) - probabilities) + 1) / 2
    members = target[:, None] == np.arange(classes.shape[1])[:, None]
    recall = members.astype(float) @ beats / sizes[..., None]
    total, met = _pair_sums(classes, recall), _pair_sums(classes, np.ones_like(recall))
    np.fill_diagonal(met, 0)
    means = ((total + total.T) / 2 / np.where(met > 0, met, np.nan)).round(4).tolist()
    return [[None if np.isnan(mean) else mean for mean in row] for row in means]


def _common_called_rare(confusion: np.ndarray, common: np.ndarray) -> float | None:
    """The mean over the common classes of the share of their queries that are given a rare class."""
    called_rare = (confusion * ~common[:, None]).sum(2) / confusion.sum(2)
    return float(called_rare[common].mean()) if common.any() else None
