from itertools import product

import numpy as np
import pytest
import torch
from scipy.stats import entropy
from sklearn.metrics import roc_curve

from metaderm.audits.ood.exhibits import false_positive_rate
from metaderm.audits.ood.subset_scan import Background, PValues, scan_group, scan_images


def subsets(count):
    return [np.array(mask) for mask in product((False, True), repeat=count) if any(mask)]


def published_score(p, alphas):
    """N * KL(N_a / N, a) at its best a, as the paper states it."""
    shares = (p.ravel()[:, None] <= alphas).mean(0)
    divergences = entropy(np.stack([shares, 1 - shares]), np.stack([alphas, 1 - alphas]))
    return np.where(shares > alphas, p.size * divergences, 0).max()


def test_p_values_count_ties_as_at_least_as_large():
    rng = np.random.default_rng(0)
    background, values = rng.integers(5, size=(30, 6)), rng.integers(-1, 6, size=(9, 6))
    above, below = (
        1 + compare(background, values[:, None]).sum(1) for compare in (np.greater_equal, np.less_equal)
    )
    known = Background(torch.tensor(background).float())
    one, two = (known.p_values(torch.tensor(values).float(), sides) for sides in (1, 2))
    assert one.denominator == 31
    np.testing.assert_array_equal(one.numerators, above)
    np.testing.assert_array_equal(two.numerators, np.minimum(31, 2 * np.minimum(above, below)))


@pytest.mark.parametrize("denominator", [2, 11, 40])
def test_the_linear_scan_finds_the_best_of_all_subsets(denominator):
    numerators = np.random.default_rng(denominator).integers(1, denominator + 1, (6, 7))
    numerators[0], numerators[1] = denominator, 1
    alphas = np.arange(1, denominator // 2 + 1) / denominator
    best = [
        max(published_score(row[mask] / denominator, alphas) for mask in subsets(7)) for row in numerators
    ]
    np.testing.assert_allclose(scan_images(PValues(numerators, denominator)), best, atol=1e-9)


def test_the_group_scan_reaches_the_best_of_all_images_and_nodes():
    rng, alphas, reached = np.random.default_rng(0), np.arange(1, 5) / 9, 0
    for _ in range(8):
        numerators = rng.integers(1, 10, (3, 4))
        p = numerators / 9
        best = max(published_score(p[rows][:, nodes], alphas) for rows in subsets(3) for nodes in subsets(4))
        found = scan_group(PValues(numerators, 9), rng)
        assert found.score == pytest.approx(published_score(p[found.images][:, found.nodes], alphas))
        assert found.score <= best + 1e-9
        reached += found.score > best - 1e-9
    assert reached >= 7  # the search is local


def test_the_group_scan_recovers_a_planted_block():
    torch.manual_seed(0)
    group = torch.randn(20, 200)
    group[:4, :30] += 3
    found = scan_group(Background(torch.randn(300, 200)).p_values(group), np.random.default_rng(0))
    assert np.flatnonzero(found.images).tolist() == [0, 1, 2, 3]
    assert found.nodes[:30].sum() >= 26 and found.nodes[30:].mean() < 0.15


@pytest.mark.parametrize("count", [20, 37, 100])
def test_the_false_positive_rate_agrees_with_scikit_learn(count):
    anomalous = np.arange(count + 80) < count
    scores = (np.random.default_rng(count).normal(size=len(anomalous)) + anomalous).round(1)
    false, true, _ = roc_curve(anomalous, scores, drop_intermediate=False)
    assert false_positive_rate(scores, anomalous) == pytest.approx(false[true >= 0.95][0])
