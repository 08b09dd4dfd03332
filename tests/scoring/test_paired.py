import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from benchmarks.accuracy.coverage import TAILS, simulate
from metaderm.scoring.bootstrap import area_under_curve, bootstrapped, class_scores, confusion
from metaderm.scoring.intervals import Uncertainty, uncertainty
from metaderm.scoring.paired import difference, holm, p_values, shared_ranks


def test_holm_follows_its_definition():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.9, 0.6]).tolist() == [1, 1]


def test_without_group_effects_the_test_is_the_paired_t_test():
    first, second = np.random.default_rng(0).random((2, 30))
    spread = uncertainty(first - second, np.zeros((2, 5)))
    assert p_values((first - second).mean(), spread) == pytest.approx(stats.ttest_rel(first, second).pvalue)


def test_added_uncertainties_have_welchs_degrees_of_freedom():
    rng = np.random.default_rng(0)
    first, second = rng.random(5), 3 * rng.random(12)
    total = uncertainty(first) + uncertainty(second)
    assert isinstance(total, Uncertainty)
    assert total.freedom == pytest.approx(stats.ttest_ind(first, second, equal_var=False).df)


def test_a_paired_interval_covers_the_true_difference_and_beats_an_unpaired_one():
    pairs = list(simulate(*TAILS["ISIC-like"], shots=3, trials=100, episodes=100))
    samples = [difference([first], [second]) for first, second in pairs]
    means, widths = np.array([(sample.mean, sample.uncertainty.half_width) for sample in samples]).T
    assert 0.88 <= np.mean(np.abs(means - means.mean()) <= widths) <= 0.99
    assert widths.mean() < np.mean(
        [np.hypot(*(scores.accuracy_interval.groups for scores in p)) for p in pairs]
    )


def test_ranks_equal_those_from_testing_each_pair_alone():
    ((full, partial),) = simulate(*TAILS["ISIC-like"], shots=3, trials=1, episodes=200)
    ((short, _),) = simulate(*TAILS["ISIC-like"], shots=3, trials=1, episodes=100)
    methods = [[partial], [full], [short], [full, partial]]
    pairs = [(i, j) for i in range(4) for j in range(i)]
    samples = [difference(methods[i], methods[j], 100) for i, j in pairs]
    decided = holm([p_values(sample.mean, sample.uncertainty) for sample in samples]) < 0.05
    losers = [
        pair[sample.mean > 0] for pair, sample, sure in zip(pairs, samples, decided, strict=True) if sure
    ]
    ranks = shared_ranks(methods, 100)
    assert ranks == [1 + losers.count(number) for number in range(4)]
    assert ranks[1:3] == [1, 1] and ranks[0] > 1


@pytest.mark.parametrize("seed", range(4))
def test_whole_dataset_scores_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    true, predicted, scores = rng.integers(4, size=60), rng.integers(3, size=60), rng.integers(5, size=60)
    assert class_scores(confusion(true, predicted, 4)) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(true, predicted),
            "recall": metrics.balanced_accuracy_score(true, predicted),
            "precision": metrics.precision_score(true, predicted, average="macro", zero_division=0),
        }
    )
    assert area_under_curve(scores, true == 0) == pytest.approx(metrics.roc_auc_score(true == 0, scores))


def test_copies_within_a_group_do_not_narrow_the_bootstrap():
    values = np.random.default_rng(0).normal(size=200)
    (found,) = bootstrapped(
        lambda rows: {"mean": values.repeat(5)[rows].mean()}, np.arange(200).repeat(5)
    ).values()
    assert (found.high - found.low) / 2 == pytest.approx(1.96 * stats.sem(values), rel=0.15)
