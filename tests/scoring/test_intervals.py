import numpy as np
import pytest
from scipy import stats

from benchmarks.coverage import TAILS, coverage
from metaderm.scoring.intervals import half_width


def test_the_group_interval_covers_and_the_usual_one_does_not():
    covered = coverage(*TAILS["ISIC-like"], shots=3, trials=150)
    for metric in ("accuracy", "auc"):
        assert 0.9 <= covered[f"{metric}, groups"] <= 0.99
        assert covered[f"{metric}, episodes"] < 0.7


def test_the_usual_interval_is_students():
    values = np.random.default_rng(0).random(12)
    assert half_width(values) == pytest.approx(stats.t.interval(0.95, 11, scale=stats.sem(values))[1])
    assert half_width(values[:1]) == 1
