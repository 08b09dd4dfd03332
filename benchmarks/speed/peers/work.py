"""What a job gets, and what it gives: both sides, as functions from a round's seed to an `Outcome`."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from metaderm import Dataset, Sampling, sample_episodes
from metaderm.compute import Compute
from metaderm.episodes.protocols import group_numbers
from metaderm.episodes.split import make_folds
from metaderm.learners.solve import solve
from metaderm.scoring.score import score_episodes

CPU, SHOTS = Compute(), (1, 3, 5)


@dataclass(frozen=True, eq=False)
class Work:
    """A tiny run only shows that the jobs still work."""

    dataset: Dataset
    folder: str
    split: str
    tiny: bool

    @property
    def settings(self):
        return {"size": 16, "filters": [2, 2], "steps": 1, "episodes": 2} if self.tiny else {}

    @cached_property
    def fold(self):
        return make_folds(self.dataset, self.split, 2)[0]

    def sized(self, count):
        return min(count, 4) if self.tiny else count

    def suites(self, count, shots=SHOTS):
        return [sample_episodes(self.dataset, Sampling(shots=k, split=self.split), count) for k in shots]

    def accuracies(self, model, count, shots=SHOTS):
        """Of one of metaderm's models."""
        found = []
        for episodes in self.suites(count, shots):
            probabilities = np.empty((*episodes.query.shape, episodes.ways))
            for numbers, values in solve(model, self.dataset, episodes, CPU, self.fold.test):
                probabilities[numbers] = values
            found.append(score_episodes(episodes, probabilities, group_numbers(self.dataset), True).accuracy)
        return found


class Outcome(NamedTuple):
    seconds: float
    accuracies: list[float]


def timed(run: Callable[[int], list[float] | None]) -> Callable[[int], Outcome]:
    def side(seed):
        started = time.perf_counter()
        accuracies = run(seed) or []
        return Outcome(time.perf_counter() - started, accuracies)

    return side


@dataclass(frozen=True)
class Sides:
    ours: Callable[[int], Outcome]
    theirs: Callable[[int], Outcome]
    flops: float = 0  # of direct convolutions, where they bound the job
