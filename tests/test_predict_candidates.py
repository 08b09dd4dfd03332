"""Candidates, leave-one-out accuracy and the temperature from a user's own examples."""

import numpy as np
import pytest
import torch
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import NearestCentroid

from metaderm import Classifier
from metaderm.backbones.color import MeanColor
from metaderm.backbones.encoder import Encoder
from metaderm.learners.portable import Portable
from metaderm.learners.protonet import ProtoNet
from metaderm.learners.support import Support
from metaderm.predict.candidates import CandidateRule, conformal_limit
from metaderm.predict.comparison import compare
from metaderm.predict.contents import contents_of
from metaderm.predict.left_out import folds, leave_out, weights
from metaderm.reports.classifier_contents import reliability
from tests.format1.write import FOLDER, RUNS, fitted, queries, write_images

WIDTH = 24


def tried(points, labels, groups=None, learner=None, **options):
    """A model of embeddings, with its examples left out."""
    source = (
        (learner or ProtoNet(features="raw", sharpness=0.25))
        .build(Encoder(MeanColor(), torch.nn.Identity()), WIDTH)
        .eval()
    )
    groups = np.arange(len(points)) if groups is None else groups
    names = list(map(str, range(len(points))))
    support = Support(names, list(map(str, labels)), groups, {"embeddings": points}, {}).in_turns()
    leave_out(model := source.fit(support), support, **options)
    return model


def candidates(model, points, threshold=np.inf):
    comparison = compare(model, {"embeddings": points}, points, np.arange(len(points)))
    return CandidateRule.of(model.info, threshold).allows(comparison), comparison.probabilities


@pytest.mark.parametrize("count", [9, 10, 15, 40])
def test_a_new_score_is_under_the_limit_nine_times_in_ten(count):
    scores = np.random.default_rng(count).random((2000, count))  # so a limit is its own coverage
    limits = [conformal_limit(row, np.full(count, 1 / count), count) for row in scores]
    assert np.mean(limits) == pytest.approx(0.9, abs=0.006)
    assert conformal_limit(scores[0, :8], np.full(8, 1 / 8), 8) == np.inf


def test_candidates_cover_new_lesions_although_each_example_has_three_photos():
    torch.manual_seed(0)
    labels, covered, empty = np.arange(2).repeat(105), [], []
    lesions = np.r_[:5, 105:110].repeat(3)
    for _ in range(30):
        centres = 3 + 0.5 * torch.randn(2, WIDTH)
        points = centres[labels] + torch.randn(len(labels), WIDTH)
        model = tried(points[lesions] + 0.05 * torch.randn(30, WIDTH), labels[lesions], lesions)
        new = np.setdiff1d(np.arange(len(labels)), lesions)
        allowed, probabilities = candidates(model, points[new])
        covered.append(allowed[np.arange(len(new)), labels[new]])
        assert (allowed.any(1) == allowed[np.arange(len(new)), probabilities.argmax(1)]).all()
        empty.append(~candidates(model, 3 + 4 * torch.randn(20, WIDTH))[0].any(1))
    assert 0.86 < np.mean(covered) < 0.95
    assert np.mean(empty) > 0.9


def test_leave_one_out_answers_are_scikit_learns():
    torch.manual_seed(1)
    labels, groups = np.arange(30) % 3, np.arange(30) // 2  # a patient has two diagnoses
    points = 0.3 * torch.randn(3, WIDTH)[labels] + torch.randn(30, WIDTH)
    expected = cross_val_predict(
        NearestCentroid(), points.numpy(), labels, groups=groups, cv=LeaveOneGroupOut()
    )
    contents = contents_of(tried(points, labels, groups))
    assert {int(one.photos[0]): int(one.answer) for one in contents.examples} == dict(enumerate(expected))
    assert 1 > contents.accuracy == pytest.approx(np.mean(expected == labels))


def test_copies_are_left_out_together():
    torch.manual_seed(2)
    points, labels = torch.randn(10, WIDTH), np.arange(10) % 2
    once, twice = tried(points, labels), tried(points.repeat(2, 1), np.tile(labels, 2))
    assert contents_of(twice).accuracy == contents_of(once).accuracy < 1


@pytest.mark.parametrize("most", [2, 5, 100])
def test_folds_are_whole_groups_and_leave_every_class_in(most):
    rng = np.random.default_rng(most)
    for _ in range(50):
        labels, groups = rng.integers(5, size=14), np.unique(rng.integers(9, size=14), return_inverse=True)[1]
        masks = np.array(list(folds(labels, groups, most)))
        assert len(masks) <= most and masks.sum(0).max() == 1
        for out in masks:
            assert set(labels[~out]) == set(labels) and not set(groups[out]) & set(groups[~out])


def test_a_large_class_does_not_set_the_limit_for_a_small_one():
    shares, worth = weights(np.repeat(["a", "b"], [2, 100]), np.arange(102))
    assert shares[:2].sum() == pytest.approx(0.5)
    assert worth < 9


def test_a_threshold_that_flags_ordinary_images_does_not_break_the_promise():
    torch.manual_seed(3)
    points = torch.randn(220, WIDTH)
    model = tried(points[:20], np.arange(20) % 2)
    np.testing.assert_array_equal(candidates(model, points[20:], 0.01)[0], candidates(model, points[20:])[0])


def test_too_few_examples_rule_nothing_out_and_say_so():
    torch.manual_seed(4)
    points, labels = torch.randn(11, WIDTH), np.array([*[0, 1] * 5, 2])
    few = tried(points[:8], labels[:8])
    assert candidates(few, 9 * points[8:], threshold=0.01)[0].all()
    assert candidates(tried(points[:2], labels[:2]), points, threshold=0.01)[0].all()
    assert "Too few examples" in reliability(contents_of(few))[-1]
    assert reliability(contents_of(tried(points, labels)))[-1].endswith("only one lesion or patient: 2.")


@pytest.mark.parametrize("sharpness", [0.02, 0.5])
def test_many_examples_correct_a_wrong_sharpness(sharpness):
    torch.manual_seed(5)
    labels = np.arange(400) % 2
    points = torch.eye(2)[labels] * 4 + 2 * torch.randn(400, 2)  # the true sharpness is 1 / (2 * 2**2)
    model = tried(
        points, labels, learner=ProtoNet(features="raw", sharpness=sharpness), with_temperature=True
    )
    assert sharpness / model.temperature == pytest.approx(1 / 8, rel=0.3)


def test_portable_does_not_favour_the_class_with_more_examples():
    torch.manual_seed(6)
    labels, shares = np.repeat([0, 1], [2, 10]), []
    for _ in range(5):
        model = tried(torch.randn(12, 1000), labels, learner=Portable())
        shares.append(candidates(model, torch.randn(50, 1000))[1][:, 0].mean())
    assert np.mean(shares) > 0.25


@pytest.mark.parametrize("name", RUNS)
def test_an_old_classifier_gets_candidates_if_its_file_allows(name, tmp_path):
    files = write_images(tmp_path / "images")
    old, refitted = (
        Classifier.load(FOLDER / f"{name}-classifier.safetensors"),
        fitted(FOLDER / f"{name}.safetensors", files),
    )
    if "images" in old.model.source.needs:
        assert "holds no pixels" in reliability(old.contents)[0]
        assert all(answer.unsure for answer in old.classify(queries(files)))
        refitted.save("new.safetensors")
        old = Classifier.load("new.safetensors")
    assert old.contents.accuracy == refitted.contents.accuracy is not None
    ours, theirs = (classifier.classify(queries(files)) for classifier in (old, refitted))
    assert [answer.candidates for answer in ours] == [answer.candidates for answer in theirs]
