"""Accuracy for each share of perturbed training images, on clean and on perturbed test images.

A test image's answer depends on no other test image, so every share of perturbed test images is a weighted
mean of those two accuracies. That is exact, and free of the noise of choosing which images to perturb.
"""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from metaderm.audits.robustness.perturbations import doubled
from metaderm.audits.subject import FewShotSubject, WholeSubject
from metaderm.data.dataset import Dataset
from metaderm.data.images.pictures import Pictures
from metaderm.episodes.balanced import reference_rows
from metaderm.episodes.draws import uniform
from metaderm.episodes.protocols import find_protocol, group_numbers
from metaderm.learners.solve import solve
from metaderm.runs.prepare import Preparation
from metaderm.scoring import metrics
from metaderm.scoring.bootstrap import bootstrapped, class_scores, confusion
from metaderm.scoring.cells import cells_of
from metaderm.scoring.intervals import variance_terms
from metaderm.scoring.paired import Sample
from metaderm.scoring.value import Value

SHARES = np.arange(6) / 5
STREAM = 107

Perturb = Callable[[np.ndarray, int], Pictures]  # of these rows, at this size
Weights = np.ndarray  # [shares, 2]: of each training share's accuracy on clean and on perturbed images


@dataclass(frozen=True)
class Grid:
    accuracy: np.ndarray  # [shares, 2]
    estimate: Callable[[dict[str, Weights]], dict[str, Value]]  # named weighted sums, with intervals
    sample: str  # what was tested, in words


def _swapped(
    dataset: Dataset, rows: np.ndarray, chosen: np.ndarray, share: float, *place: int | np.ndarray
) -> np.ndarray:
    """`chosen` with that share of them as their perturbed twins. A larger share holds a smaller one."""
    twins = len(dataset) + np.searchsorted(rows, chosen)
    return np.where((uniform(STREAM, *place) < share) & (chosen >= 0), twins, chosen)


def few_shot_grid(
    subject: FewShotSubject, perturb: Perturb, count: int, seed: int, meta_training: bool
) -> Grid:
    dataset, episodes = subject.dataset, subject.episodes[:count]
    subject.check_inductive()
    head, tested = episodes.folds[0].train, episodes.rows
    rows = np.union1d(tested, head) if meta_training else tested
    both = doubled(dataset, rows, perturb(rows, subject.method.backbone.size))
    # Each query is asked twice, so that one fit of the support set serves both.
    twins = _swapped(dataset, rows, episodes.query, 1, 0)
    asked = np.stack([episodes.query, twins], 2).reshape(len(episodes), -1)
    used = np.append(tested, len(dataset) + np.searchsorted(rows, tested))
    cells = cells_of(episodes, group_numbers(dataset))
    balanced = find_protocol(subject.result.protocol).balanced
    values, terms = [], []
    for share in SHARES:
        model = subject.model
        if meta_training and share:
            mixed = _swapped(dataset, rows, head, share, seed, head)
            training = Preparation(
                subject.method, both, mixed, tested[0], subject.result.seed, subject.compute
            )
            with tempfile.TemporaryDirectory() as scratch:
                model = training.model(Path(scratch))
        places = np.arange(episodes.support.size).reshape(episodes.support.shape)
        support = _swapped(dataset, rows, episodes.support, share, seed, 0, places)
        suite = replace(episodes, support=support, query=asked)
        probabilities = np.empty((*asked.shape, episodes.ways))
        for numbers, solved in solve(model, both, suite, subject.compute, used):
            probabilities[numbers] = solved
        sides = [metrics.accuracy(probabilities[:, side::2], episodes.target, balanced) for side in (0, 1)]
        values.append([side.values for side in sides])
        terms.append([variance_terms(side, episodes, cells) for side in sides])

    def estimate(weights: Weights) -> Value:
        sample = Sample(np.tensordot(weights, values), np.tensordot(weights, terms))
        return Value.within(sample.mean, sample.uncertainty.half_width)

    side = "the support sets and the head" if meta_training else "the support sets"
    tried = f"Accuracy on {len(episodes)} episodes. The training side is {side}."
    return Grid(np.mean(values, 2), lambda sums: {name: estimate(sums[name]) for name in sums}, tried)


def whole_grid(
    subject: WholeSubject, perturb: Perturb, train_images: int, test_images: int, seed: int
) -> Grid:
    dataset, model = subject.dataset, subject.model
    target = model.targets(dataset)
    train = reference_rows(dataset, subject.train_rows, train_images)
    test = reference_rows(dataset, subject.test_rows[target[subject.test_rows] >= 0], test_images)
    rows = np.union1d(train, test)
    both = doubled(dataset, rows, perturb(rows, model.size))
    sides, predicted = (test, _swapped(dataset, rows, test, 1, 0)), []
    for share in SHARES:
        unchanged = not share and len(train) == len(subject.train_rows)
        mixed = _swapped(dataset, rows, train, share, seed, train)
        trained = model if unchanged else model.refit(both, mixed)
        predicted.append([trained.probabilities(trained.read_rows(both, side)).argmax(1) for side in sides])

    def accuracy(chosen: np.ndarray) -> np.ndarray:
        true, classes = target[test][chosen], len(model.classes)
        counts = [[confusion(true, side[chosen], classes) for side in pair] for pair in predicted]
        return np.array([[class_scores(side)["recall"] for side in pair] for pair in counts])

    def estimate(sums: dict[str, Weights]) -> dict[str, Value]:
        def statistics(chosen: np.ndarray) -> dict[str, float]:
            grid = accuracy(chosen)
            return {name: float((weights * grid).sum()) for name, weights in sums.items()}

        return bootstrapped(statistics, group_numbers(dataset)[test])

    sample = f"Balanced accuracy on {len(test):,} held-out images, after training afresh on {len(train):,}."
    return Grid(accuracy(np.arange(len(test))), estimate, sample)
