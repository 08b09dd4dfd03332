import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid

from metaderm import Task
from metaderm.backbones.space import PartSpace, Space
from metaderm.learners.bdcspn import Bdcspn
from metaderm.learners.best import Best
from metaderm.learners.lda import Lda
from metaderm.learners.logistic import Logistic
from metaderm.learners.matching import Matching
from metaderm.learners.mixture import Mixture
from metaderm.learners.portable import Portable
from metaderm.learners.protonet import ProtoNet
from metaderm.learners.simpleshot import SimpleShot

LABELS = np.tile(np.arange(3), 5)


def compare(learner, reference, labels=LABELS, atol=1e-4):
    """Four episodes solved at once against a reference's probabilities for each."""
    rng = np.random.default_rng(0)
    support, query = (
        rng.normal(size=(4, len(labels), 20)) / 4 + labels[:, None] / 9,
        rng.normal(size=(4, 7, 20)) / 4,
    )
    task = Task(torch.tensor(support).float(), torch.tensor(labels), torch.tensor(query).float(), 3)
    expected = [reference(examples, labels, asked) for examples, asked in zip(support, query, strict=True)]
    np.testing.assert_allclose(learner.logits(task).softmax(-1), expected, atol=atol)


@pytest.mark.parametrize("labels", [LABELS, np.array([0, 1, 2, 0, 0, 2])])
@pytest.mark.parametrize("kind", [ProtoNet, SimpleShot])
@pytest.mark.filterwarnings("ignore")
def test_nearest_mean(kind, labels):
    def reference(support, labels, query):
        return softmax(-3 * cdist(query, NearestCentroid().fit(support, labels).centroids_, "sqeuclidean"), 1)

    compare(kind(sharpness=3), reference, labels)


@pytest.mark.parametrize("labels", [LABELS, np.array([0, 1, 2, 0, 0, 2])])
def test_logistic_regression(labels):
    model = LogisticRegression(C=10, fit_intercept=False, class_weight="balanced", tol=1e-10, max_iter=1000)
    compare(Logistic(penalty=0.1), lambda x, y, query: model.fit(x, y).predict_proba(query), labels)


def test_shrinkage_lda():
    def reference(support, labels, query):
        model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.4).fit(support, labels)
        return softmax(model.decision_function(query) * 0.4 * np.trace(model.covariance_) / 20 * 5, 1)

    compare(Lda(lda_shrinkage=0.4, sharpness=5), reference)
    compare(Lda(sharpness=2), lambda x, _, query: softmax(-cdist(query, x, "sqeuclidean"), 1), LABELS[:3])


def test_matching_networks():
    compare(
        Matching(sharpness=6), lambda x, y, query: softmax(-6 * cdist(query, x, "cosine"), 1) @ np.eye(3)[y]
    )


def test_mixture_of_prototypes():
    def reference(support, labels, query):
        scores = []
        for examples in (support[labels == way] for way in range(3)):
            distances = KMeans(2, init=examples[:2], n_init=1).fit(examples).transform(query) ** 2
            scores.append(-(softmax(-distances / 0.5, 1) * distances).sum(1))
        return softmax(scores, 0).T

    compare(Mixture(softness=0.5, sharpness=1), reference)


def test_bdcspn():
    def reference(support, labels, query):
        means = np.array([support[labels == way].mean(0) for way in range(3)])
        points = np.vstack([support, query + support.mean(0) - query.mean(0)])
        similarity = 1 - cdist(points, means, "cosine")
        ways = np.append(labels, similarity[len(labels) :].argmax(1))
        rectified = [softmax(similarity[ways == way, way]) @ points[ways == way] for way in range(3)]
        return softmax(-2 * cdist(query, rectified, "cosine"), 1)

    compare(Bdcspn(sharpness=2), reference)


def test_best_is_bayes_rule_for_gaussian_class_means():
    """With a prior worth p images at the origin, a class's posterior mean is its sum over n + p."""

    def reference(support, labels, query):
        means = [support[labels == way].sum(0) / (np.sum(labels == way) + 2) for way in range(3)]
        return softmax(-5 / 2 * cdist(query, means, "sqeuclidean"), 1)

    compare(Best(prior_shots=2, sharpness=5), reference, np.array([0, 1, 2, 0, 0, 2]))


def test_portable_is_the_nearest_mean_in_units_of_the_querys_distance():
    def reference(support, labels, query):
        means = np.array([support[labels == way].mean(0) for way in range(3)])
        unit = cdist(query, means.mean(0, keepdims=True), "sqeuclidean")
        return softmax(-8 / 2 / 2 * cdist(query, means, "sqeuclidean") / unit, 1)

    compare(Portable(prior_shots=5, sharpness=8, spread_weight=0), reference)


def test_portable_whitens_by_the_support_set_and_makes_up_for_noisy_means():
    def reference(support, labels, query):
        means, shots = np.array([support[labels == way].mean(0) for way in range(3)]), np.bincount(labels)
        centre, residuals = means.mean(0, keepdims=True), support - means[labels]
        variance = ((support - centre) ** 2).sum() / (len(labels) - 1)
        inverse = np.linalg.inv(np.eye(support.shape[1]) + 2 * residuals.T @ residuals / variance)
        distances, unit = (cdist(query, points, "mahalanobis", VI=inverse) ** 2 for points in (means, centre))
        return softmax(-8 * np.mean(shots / (shots + 5)) / 2 * (distances / unit - 0.5 / shots), 1)

    learner = Portable(prior_shots=5, sharpness=8, spread_weight=2, noise_share=0.5)
    compare(learner, reference, np.array([0, 1, 2, 0, 0, 2]))


def test_whitening_gives_the_within_class_mahalanobis_metric():
    rng = np.random.default_rng(0)
    labels = np.arange(4).repeat(100)
    points = rng.normal(size=(400, 6)) @ rng.normal(size=(6, 6)) + rng.normal(size=(4, 6))[labels]
    space = Space("whitened", 6)
    space.fit(torch.tensor(points).float(), torch.tensor(labels), ridge=1e-9)
    within = LinearDiscriminantAnalysis(solver="lsqr").fit(points, labels).covariance_
    np.testing.assert_allclose((space.matrix.T.numpy() @ within @ space.matrix.numpy()), np.eye(6), atol=1e-3)


def test_centring_is_simpleshots():
    space, points = Space("centered", 2), torch.tensor([[1.0, 1], [7, 9]])
    space.fit(points, torch.tensor([0, 1]), ridge=1)
    torch.testing.assert_close(space(points), torch.tensor([[-0.6, -0.8], [0.6, 0.8]]))


def test_whitening_by_parts_weighs_each_part_and_stretches_the_class_axis():
    torch.manual_seed(0)
    labels = torch.arange(2).repeat(7)  # too few to learn the weights from
    points = torch.randn(14, 7) @ torch.randn(7, 7) + labels[:, None]
    alone = [
        Space("whitened", part.shape[1]).fit(part, labels, 0.01)(part) for part in points.split([3, 4], 1)
    ]
    joined = torch.cat([(3 / 192) ** 0.5 * alone[0], 2 * alone[1]], 1)
    axis = torch.nn.functional.normalize(joined[1::2].mean(0) - joined[::2].mean(0), dim=0)
    expected = torch.nn.functional.normalize(joined + 0.3 * torch.outer(joined @ axis, axis))
    torch.testing.assert_close(PartSpace([3, 4]).fit(points, labels, 0.01)(points), expected)


@pytest.mark.parametrize("telling", [0, 1, 2])
def test_the_part_that_tells_the_heads_classes_apart_gains_weight(telling):
    torch.manual_seed(0)
    labels, points = torch.arange(4).repeat(30), torch.randn(120, 3, 200)
    points[:, telling] += torch.randn(4, 200)[labels] / 4
    weights, usual = (
        PartSpace([200] * 3).fit(points.flatten(1), labels, 0.01).weights,
        torch.tensor([1, 1, 2.0]),
    )
    assert [bool(gained) for gained in weights > usual] == [part == telling for part in range(3)]
    assert weights.norm().item() == pytest.approx(usual.norm().item())
