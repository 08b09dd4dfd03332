import numpy as np
import pytest
from scipy import stats

from benchmarks.coverage import TAILS, coverage
from metaderm.scoring.intervals import uncertainty


@pytest.mark.parametrize(("tail", "shots"), [("ISIC-like", 3), ("Derm7pt-like", 5)])
def test_the_group_interval_covers_and_the_usual_one_does_not(tail, shots):
    covered = coverage(*TAILS[tail], shots=shots, trials=150)
    assert 0.9 <= covered["accuracy"] <= 0.985 and 0.9 <= covered["AUC"] <= 0.99
    assert covered["usual"] < 0.7


def test_the_usual_interval_is_students():
    values = np.random.default_rng(0).random(12)
    assert uncertainty(values).half_width == pytest.approx(
        stats.t.interval(0.95, 11, scale=stats.sem(values))[1]
    )
    assert uncertainty(values[:1]).half_width == 1
