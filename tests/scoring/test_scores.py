from itertools import product

import numpy as np
import pytest
from sklearn import metrics as sk

from metaderm import Sampling, sample_episodes
from metaderm.episodes.protocols import group_numbers
from metaderm.scoring import metrics
from metaderm.scoring.score import score_episodes


@pytest.fixture(params=[(2, 0), (3, 1), (5, 2)])
def scored(request, table_dataset):
    """Unequal classes, and probabilities with many ties."""
    ways, seed = request.param
    rng = np.random.default_rng(seed)
    labels = np.repeat(list("habcde"), [30, 5, 8, 12, 20, 30])
    dataset = table_dataset(labels, range(len(labels)), list("abcde"))
    episodes = sample_episodes(dataset, Sampling(ways=ways, shots=2), 25)
    weights = rng.integers(1, 4, (*episodes.target.shape, ways)) + (episodes.target[..., None] == range(ways))
    probabilities = weights / weights.sum(-1, keepdims=True)
    each = [(t[t >= 0], p[t >= 0]) for t, p in zip(episodes.target, probabilities, strict=True)]
    return (
        episodes,
        probabilities,
        each,
        score_episodes(episodes, probabilities, group_numbers(dataset), True),
    )


def sklearn_auc(truth, probabilities):
    return np.mean([sk.roc_auc_score(truth == way, column) for way, column in enumerate(probabilities.T)])


def test_metrics_match_scikit_learn(scored):
    _, _, each, scores = scored

    def mean(metric, **options):
        return pytest.approx(np.mean([metric(truth, given.argmax(1), **options) for truth, given in each]))

    assert scores.accuracy == mean(sk.balanced_accuracy_score)
    assert scores.balanced_accuracy == pytest.approx(scores.accuracy)
    assert scores.plain_accuracy == mean(sk.accuracy_score)
    assert scores.f1 == mean(sk.f1_score, average="macro")
    assert scores.auc == pytest.approx(np.mean([sklearn_auc(*episode) for episode in each]))
    assert scores.majority_rate == pytest.approx(np.mean([np.bincount(t).max() / len(t) for t, _ in each]))


def test_class_scores_match_scikit_learn(scored):
    episodes, _, each, scores = scored
    names = np.array(episodes.names)[episodes.classes]
    named = [(ways[truth], ways[p.argmax(1)]) for ways, (truth, p) in zip(names, each, strict=True)]
    assert scores.confusion == sk.confusion_matrix(*np.concatenate(named, axis=1)).tolist()
    for name, rates in scores.per_class.items():
        binary = [(truth == name, guess == name) for truth, guess in named if name in truth]
        assert rates.sensitivity == pytest.approx(np.mean([sk.recall_score(t, g) for t, g in binary]))
        assert rates.specificity == pytest.approx(np.mean([sk.recall_score(~t, ~g) for t, g in binary]))


def test_pair_accuracy_top3_and_calibration_match_brute_force(scored):
    episodes, _, each, scores = scored
    pair, top3 = [], []
    for classes, (truth, p) in zip(episodes.classes.tolist(), each, strict=True):
        if 0 in classes and 1 in classes:
            a, b = classes.index(0), classes.index(1)
            pair += [
                (np.sign(p[truth == x, x] - p[truth == x, y]).mean() + 1) / 2 for x, y in ((a, b), (b, a))
            ]
        hits = (np.argsort(-p, axis=1, kind="stable")[:, :3] == truth[:, None]).any(1)
        top3.append(np.mean([hits[truth == way].mean() for way in range(episodes.ways)]))
    assert scores.pair_accuracy[0][1] == pytest.approx(np.mean(pair), abs=1e-4)
    assert scores.top3_accuracy == pytest.approx(np.mean(top3))
    truth, p = (np.concatenate(side) for side in zip(*each, strict=True))
    gaps, bins = p.max(1) - (p.argmax(1) == truth), np.ceil(15 * p.max(1))
    assert scores.calibration_error == pytest.approx(
        sum(abs(gaps[bins == b].sum()) for b in set(bins)) / len(p)
    )


def test_query_scores_and_weights_give_the_effect_of_deleting_the_query(scored):
    episodes, probabilities, each, _ = scored
    truth, probability = each[3]
    accuracy = metrics.accuracy(probabilities, episodes.target, True)
    for query in range(0, len(truth), 3):
        rest = np.delete(truth, query), np.delete(probability, query, 0).argmax(1)
        peers = np.setdiff1d(np.flatnonzero(truth == truth[query]), query)
        change = accuracy.weights[3, query] * (accuracy.scores[3, peers].mean() - accuracy.scores[3, query])
        assert accuracy.values[3] + change == pytest.approx(sk.balanced_accuracy_score(*rest))


def test_a_querys_auc_score_is_its_weighted_share_of_pairs_in_the_right_order(scored):
    episodes, probabilities, each, _ = scored
    truth, probability = each[3]
    won, weights = np.zeros((2, len(truth)))
    for way, scores in enumerate(probability.T):
        pairs = list(product(np.flatnonzero(truth == way), np.flatnonzero(truth != way)))
        for first, second in pairs:
            won[[first, second]] += (np.sign(scores[first] - scores[second]) + 1) / 2 / len(pairs)
            weights[[first, second]] += 1 / len(pairs)
    auc = metrics.auc(probabilities, episodes.target)
    assert auc.scores[3, : len(truth)] == pytest.approx(won / weights)
    assert auc.weights[3, : len(truth)] == pytest.approx(weights / episodes.ways)


def test_common_cases_called_rare(table_dataset):
    labels = np.repeat(["g", "h", "a", "b"], 40)
    dataset = table_dataset(labels, range(len(labels)), ["a", "b"])
    episodes = sample_episodes(dataset, Sampling(shots=1, with_head=True), 4)
    names = np.array(episodes.names)[episodes.classes]
    truth = np.take_along_axis(names, episodes.target, 1)
    probabilities = np.where(truth == "g", "a", truth)[..., None] == names[:, None]  # only g is mistaken
    scores = score_episodes(episodes, probabilities.astype(float), group_numbers(dataset), True)
    assert scores.common_called_rare == 0.5
