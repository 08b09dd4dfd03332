"""How often the 95% intervals cover a known truth.

    python benchmarks/coverage.py [--trials 400]

Each trial draws a new tail from a fixed population of Gaussian classes, with a random effect for each
lesion, and scores the nearest class mean on it. The truth is that score's mean over all trials' datasets.
"""

import argparse

import numpy as np
import pandas as pd

from metaderm import Dataset, Sampling, sample_episodes
from metaderm.progress import progress
from metaderm.reports.tables import aligned
from metaderm.scoring.intervals import uncertainty
from metaderm.scoring.paired import accuracy_sample, difference
from metaderm.scoring.score import score_episodes

WIDTH = 8
# Lesions in each class, the ways, and how far apart the classes lie.
TAILS = {
    "ISIC-like": ([228, 98, 73], 2, 0.6),
    "SD-198-like": ([6, 7, 8, 9, 10, 12, 14] * 8, 4, 0.8),
    "Derm7pt-like": ([17, 16, 13, 6], 2, 0.5),
}


def simulate(sizes, ways, spread, shots, trials, episodes=600, seed=0):
    """For each trial, the scores of two learners on the same episodes. The second sees half the features."""
    rng = np.random.default_rng(seed)
    centres = spread * rng.normal(size=(len(sizes), WIDTH))
    groups = np.arange(sum(sizes)).repeat(rng.integers(1, 3, sum(sizes)))
    labels = np.arange(len(sizes)).repeat(sizes)[groups]
    names = [f"{label:03}" for label in labels]
    table = pd.DataFrame({"label": names, "group": groups, "part": ""})
    dataset = Dataset("simulated", table, (), tuple(sorted(set(names))), "given")

    def scores(suite, points):
        means = points[suite.support].mean(1)
        odds = np.exp((points[suite.query] @ means.transpose(0, 2, 1) - (means**2).sum(-1)[:, None] / 2) / 4)
        return score_episodes(suite, odds / odds.sum(-1, keepdims=True), groups, balanced=True)

    with progress(f"{shots}-shot trials", trials) as bar:
        for trial in range(trials):
            suite = sample_episodes(dataset, Sampling(ways=ways, shots=shots, episode_seed=trial), episodes)
            points = centres[labels] + rng.normal(size=(sum(sizes), WIDTH))[groups]
            points += 0.4 * rng.normal(size=points.shape)
            yield scores(suite, points), scores(suite, points[:, : WIDTH // 2])
            bar.update()


def coverage(*tail, **options):
    """The share of trials in which each interval covers the truth."""
    found = {}
    for first, second in simulate(*tail, **options):
        paired, early = difference([first], [second]), accuracy_sample(first, 100)
        for name, estimate in {
            "accuracy": (first.accuracy, first.accuracy_interval.groups),
            "usual": (first.accuracy, first.accuracy_interval.episodes),
            "first 100": (early.mean, early.uncertainty.half_width),
            "AUC": (first.auc, first.auc_interval.groups),
            "difference": (paired.mean, paired.uncertainty.half_width),
            "usual difference": (paired.mean, uncertainty(paired.values).half_width),
        }.items():
            found.setdefault(name, []).append(estimate)
    arrays = {name: np.array(own).T for name, own in found.items()}
    return {
        name: np.mean(np.abs(values - values.mean()) <= widths) for name, (values, widths) in arrays.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    trials = parser.parse_args().trials
    results = {
        (name, shots): coverage(*tail, shots=shots, trials=trials)
        for name, tail in TAILS.items()
        for shots in (1, 3, 5)
    }
    rows = [[name, str(k), *(f"{100 * v:.1f}" for v in own.values())] for (name, k), own in results.items()]
    print(aligned([["tail", "shots", *next(iter(results.values()))], *rows]))


if __name__ == "__main__":
    main()
