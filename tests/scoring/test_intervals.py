import numpy as np
import pytest
from scipy import stats

from benchmarks.accuracy.coverage import (
    TAILS,
    coverage,
    coverage_rows,
    nearest_mean,
    steadiness_rows,
    tail_of,
    width_ratios,
)
from metaderm import Sampling, load_dataset, sample_episodes
from metaderm.scoring.intervals import uncertainty
from metaderm.scoring.score import score_episodes


@pytest.mark.parametrize(("tail", "shots"), [("ISIC-like", 3), ("Derm7pt-like", 5)])
def test_the_group_interval_covers_and_the_usual_one_does_not(tail, shots):
    covered = coverage(*TAILS[tail], shots=shots, trials=100)
    assert 0.9 <= covered["accuracy"] <= 0.99 and 0.9 <= covered["AUC"] <= 0.99
    assert covered["usual"] < 0.7


def test_the_usual_interval_is_students():
    values = np.random.default_rng(0).random(12)
    assert uncertainty(values).half_width == pytest.approx(
        stats.t.interval(0.95, 11, scale=stats.sem(values))[1]
    )
    assert uncertainty(values[:1]).half_width == 1


@pytest.mark.parametrize("shots", [1, 3, 5])
def test_the_width_on_small_classes_hardly_depends_on_the_episode_seed(shots):
    rng = np.random.default_rng(shots)
    labels = np.repeat(range(5), [17, 16, 13, 7, 6])
    points = 0.5 * rng.normal(size=(5, 8))[labels] + rng.normal(size=(len(labels), 8))
    tail = tail_of(labels.astype(str).tolist(), range(len(labels)))
    _, ratios = width_ratios(tail, [points, points[:, :4]], shots, trials=40)
    assert ratios.min() >= 0.8 and np.median(ratios) <= 1.25


@pytest.mark.parametrize("protocol", ["strict", "imagewise", "mahajan2020"])
def test_where_only_the_query_matters_the_interval_is_that_of_a_proportion(protocol):
    right = np.random.default_rng(0).random(400) < 0.7
    tail = tail_of(["a"] * 200 + ["b"] * 200, np.arange(400) // 2)
    right = right[::2].repeat(2)  # both images of a lesion
    suite = sample_episodes(tail, Sampling(protocol, shots=3), 3000)
    answers = np.where(right[suite.query], suite.target, 1 - suite.target)
    scores = score_episodes(suite, np.eye(2)[answers.clip(0, 1)], np.arange(400) // 2, protocol == "strict")
    asked = np.unique(suite.query)
    errors = np.bincount(asked // 2, right[asked] - right[asked].mean()) / len(asked)
    assert scores.accuracy_interval.groups == pytest.approx(1.96 * np.linalg.norm(errors), rel=0.06)


def test_a_single_episode_gives_no_certainty():
    groups = np.arange(4)
    suite = sample_episodes(tail_of(list("aabb"), groups), Sampling(shots=1), 1)
    assert nearest_mean(suite, np.eye(4), groups).accuracy_interval.groups == 1


def test_the_benchmarks_tables_have_a_row_for_each_case():
    assert len(list(coverage_rows(trials=2, episodes=100))) == 1 + 9
    _, *rows = steadiness_rows(load_dataset("demo"), trials=1, episodes=100, long_run=200)
    assert len(rows) % 9 == 0 and all(0.3 < float(row[4]) < 3 for row in rows)
