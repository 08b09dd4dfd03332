"""How often the 95% intervals cover a known truth, and how steady their width is.

    python benchmarks/accuracy/coverage.py [--trials 400]
    python benchmarks/accuracy/coverage.py --steadiness milk10k [--data DATA] [--trials 400]

Each trial draws a new tail from a fixed population of Gaussian classes, with a random effect for each
lesion, and scores the nearest class mean on it. The truth is that score's mean over all trials' datasets.

--steadiness keeps a real tail, and draws other episodes in each trial. It compares each half-width with that
of a long run, for the nearest mean of two simple descriptions of colour and for their paired difference.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import softmax

from metaderm import Dataset, Sampling, load_dataset, sample_episodes
from metaderm.episodes.protocols import group_numbers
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


def tail_of(labels, groups):
    table = pd.DataFrame({"label": labels, "group": groups, "part": ""})
    return Dataset("simulated", table, (), tuple(sorted(set(labels))), "given")


def nearest_mean(suite, points, groups):
    means = points[suite.support].mean(1)
    logits = (points[suite.query] @ means.transpose(0, 2, 1) - (means**2).sum(-1)[:, None] / 2) / 4
    return score_episodes(suite, softmax(logits, -1), groups, balanced=True)


def simulate(sizes, ways, spread, shots, trials, episodes=600, seed=0):
    """For each trial, the scores of two learners on the same episodes. The second sees half the features."""
    rng = np.random.default_rng(seed)
    centres = spread * rng.normal(size=(len(sizes), WIDTH))
    groups = np.arange(sum(sizes)).repeat(rng.integers(1, 3, sum(sizes)))
    labels = np.arange(len(sizes)).repeat(sizes)[groups]
    dataset = tail_of([f"{label:03}" for label in labels], groups)
    with progress(f"{shots}-shot trials", trials) as bar:
        for trial in range(trials):
            suite = sample_episodes(dataset, Sampling(ways=ways, shots=shots, episode_seed=trial), episodes)
            points = centres[labels] + rng.normal(size=(sum(sizes), WIDTH))[groups]
            points += 0.4 * rng.normal(size=points.shape)
            yield tuple(nearest_mean(suite, seen, groups) for seen in (points, points[:, : WIDTH // 2]))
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
    arrays = {name: np.array(rows).T for name, rows in found.items()}
    return {
        name: np.mean(np.abs(values - values.mean()) <= widths) for name, (values, widths) in arrays.items()
    }


def width_ratios(dataset, features, shots, trials, episodes=100, long_run=5000):
    """Long-run half-widths [3] of two learners and their difference, and the trials' ratios to them."""
    groups = group_numbers(dataset)

    def widths(seed, count):
        suite = sample_episodes(dataset, Sampling(shots=shots, episode_seed=seed), count)
        first, second = (nearest_mean(suite, points, groups) for points in features)
        paired = difference([first], [second]).uncertainty.half_width
        return np.array([first.accuracy_interval.groups, second.accuracy_interval.groups, paired])

    settled = widths(trials, long_run)
    return settled, np.array([widths(seed, episodes) for seed in range(trials)]) / settled


def colours(dataset, rows):
    """The centre's mean colour, as the floor sees it; and means and spreads of centre and whole, whitened."""
    whole = np.asarray(dataset.pixels(64, rows)[:]) / 255
    parts = whole[:, 24:40, 24:40], whole
    found = np.hstack([statistic(part, (1, 2)) for part in parts for statistic in (np.mean, np.std)])
    return found[:, :3], found @ np.linalg.cholesky(np.linalg.inv(np.cov(found.T) + 1e-4 * np.eye(12)))


def steadiness_rows(dataset, trials, episodes, long_run=5000):
    rows = np.flatnonzero(dataset.table["label"].isin(dataset.tail))
    table, features = dataset.table.iloc[rows], colours(dataset, rows)
    by_size = table.groupby("label")["group"].nunique().sort_values(kind="stable").index
    yield ["classes", "shots", "learner", "long-run ±", "least", "median", "below 0.8"]
    for count in sorted({min(count, len(by_size)) for count in (4, 6, 10)}):
        kept = table["label"].isin(by_size[:count]).to_numpy()
        tail = tail_of(table["label"][kept].tolist(), table["group"][kept].tolist())
        for shots in (1, 3, 5):
            settled, ratios = width_ratios(
                tail, [points[kept] for points in features], shots, trials, episodes, long_run
            )
            for name, width, found in zip(
                ("colour", "whitened", "difference"), settled, ratios.T, strict=True
            ):
                figures = f"{100 * width:.1f}", f"{found.min():.2f}", f"{np.median(found):.2f}"
                yield [f"{count} smallest", str(shots), name, *figures, str((found < 0.8).sum())]


def coverage_rows(trials, episodes):
    results = {
        (name, shots): coverage(*tail, shots=shots, trials=trials, episodes=episodes)
        for name, tail in TAILS.items()
        for shots in (1, 3, 5)
    }
    yield ["tail", "shots", *next(iter(results.values()))]
    for (name, shots), shares in results.items():
        yield [name, str(shots), *(f"{100 * share:.1f}" for share in shares.values())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--steadiness", metavar="DATASET")
    parser.add_argument("--data")
    parser.add_argument("--episodes", type=int, help="of a trial: 600, or 100 for --steadiness")
    given = parser.parse_args()
    if given.steadiness:
        rows = steadiness_rows(
            load_dataset(given.steadiness, given.data), given.trials, given.episodes or 100
        )
    else:
        rows = coverage_rows(given.trials, given.episodes or 600)
    print(aligned(list(rows)))


if __name__ == "__main__":
    main()
