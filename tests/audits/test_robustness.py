from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from metaderm import MetadermError, audit_robustness, train_taxonomy
from metaderm.audits.robustness import perturbations
from metaderm.audits.robustness.perturbations import PERTURBATIONS, perturbed
from metaderm.backbones.encoder import Encoder


def smooth(size):
    y, x = (
        (torch.arange(size) + 0.5).div(size).sub(0.5)[:, None],
        (torch.arange(size) + 0.5).div(size).sub(0.5),
    )
    return (0.5 + 0.3 * torch.sin(14 * x + 1) * torch.cos(9 * y)).expand(1, 3, size, size)


def draws(first, second=0.3):
    return torch.tensor([[first, second]], dtype=torch.float64)


def test_rotation_equals_scipys():
    ours = perturbations.rotation(smooth(64), 15, draws(1.0))[0, 0].numpy()
    theirs = ndimage.rotate(smooth(64)[0, 0].numpy(), 15, reshape=False, mode="reflect")
    assert np.abs(ours - theirs)[8:-8, 8:-8].max() < 0.01


def test_a_blur_spreads_a_point_over_a_disc():
    point = torch.zeros(1, 3, 100, 100)
    point[..., 50, 50] = 1
    spread, offsets = perturbations.blur(point, 0.1, draws(0))[0, 0], torch.arange(100) - 50
    assert spread.sum() == pytest.approx(1) and spread.max() == pytest.approx(1 / (np.pi * 100), rel=0.01)
    assert (spread.sum(0) * offsets**2).sum() == pytest.approx(10**2 / 4, rel=0.02)


def test_tilt_projects_a_leaning_plane():
    rows = ((torch.arange(200) + 0.5) / 100 - 1)[:, None].expand(1, 3, 200, 200)
    shown = perturbations.tilt(rows, 30, draws(1.0, 0.0))[0, 0, 60:140, 100]
    assert shown * np.cos(np.pi / 6) / (1 + shown / 4) == pytest.approx(rows[0, 0, 60:140, 0], abs=0.005)


@pytest.mark.parametrize("kind", PERTURBATIONS)
def test_a_severity_means_the_same_at_every_size(kind):
    def change(size):
        severity = getattr(perturbations.Severities(), kind)
        changed = PERTURBATIONS[kind](smooth(size), severity, draws(0.9)) - smooth(size)
        return torch.nn.functional.adaptive_avg_pool2d(changed, 56).std().item()

    assert change(224) > 0.002 and change(112) == pytest.approx(change(224), rel=0.15)


@pytest.mark.parametrize("kind", PERTURBATIONS)
def test_an_images_perturbation_depends_on_the_seed_and_not_on_its_batch(stripes, kind):
    def keys(rows, seed=0):
        return perturbed(stripes(), np.array(rows), 16, kind, {"blur": 0.1}.get(kind, 0.9), seed).keys

    assert keys([3, 5])[1] == keys([5])[0] != stripes().hashes[5]
    assert (keys([5]) != keys([5], seed=1)).all() == (kind in ("noise", "rotation", "tilt"))


@pytest.mark.parametrize("learner", ["protonet", "finetune"])
def test_the_corners_of_the_grid_are_plain_runs_on_clean_and_on_perturbed_data(run, stripes, learner):
    dataset, (clean,) = stripes(), run(learner=learner)
    tail = np.flatnonzero(dataset.table["label"].isin(dataset.tail))
    rows = np.arange(len(dataset))
    everything = dataset.pictures + perturbed(dataset, rows, 16, "blur", 0.15, 0)
    settings = {"perturbation": "blur", "settings": {"blur": 0.15}}
    for meta_training, changed in ((False, tail), (True, rows)):
        grid = audit_robustness("runs", dataset, meta_training=meta_training, **settings).exhibits[-1].values
        pictures = everything.take(np.where(np.isin(rows, changed), len(rows) + rows, rows))
        (blurred,) = run(replace(dataset, pictures=pictures), learner, out="other")
        assert [grid[0][0], grid[5][5]] == pytest.approx([clean.accuracy, blurred.accuracy], abs=1e-4)
        assert grid[0][5] < grid[0][0] and grid[0][2] == pytest.approx(
            0.6 * grid[0][0] + 0.4 * grid[0][5], abs=2e-4
        )


def test_each_image_is_embedded_once_for_each_perturbation(run, stripes, monkeypatch):
    run(episodes=50)
    embedded, view = [], Encoder.view
    monkeypatch.setattr(
        Encoder, "view", lambda self, images, **how: embedded.append(len(images)) or view(self, images, **how)
    )
    audit_robustness("runs", stripes(), perturbation="noise,contrast", settings={"noise": 1})
    assert 2 * 42 <= sum(embedded) <= 2 * 42 + 2  # and a grey image that tells the width


def test_a_whole_dataset_classifier_gains_from_perturbed_training(stripes):
    dataset = stripes(classes=4, images=40)
    settings = {"size": 16, "filters": [4, 8], "steps": 60, "tasks": 1, "lr": 0.02, "duplicates": "none"}
    train_taxonomy(dataset, backbone="plain", folds=2, settings=settings | {"rotation": 0, "scale": 0})
    study = audit_robustness("runs", dataset, perturbation="contrast", settings={"contrast": 0.2})
    grid = study.exhibits[-1].values
    assert study.values["contrast: change"].high < 0 and grid[5][5] > grid[0][5] + 0.15
    with pytest.raises(MetadermError, match="Unknown perturbation 'fog'"):
        audit_robustness("runs", dataset, perturbation="fog")
