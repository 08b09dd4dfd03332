from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from metaderm import Dataset, MetadermError, audit_ood, load_dataset, read_study, train_taxonomy
from metaderm.audits.ood.cases import make_case
from metaderm.audits.ood.formats import alike, common_side, in_formats_of
from metaderm.audits.ood.odin import Probe, confidence
from metaderm.audits.subject import open_subject
from metaderm.backbones.encoder import as_images
from metaderm.scoring import bootstrap

TINY = {"size": 16, "filters": [4, 6], "steps": 20, "duplicates": "none"}
QUICK = {"group_size": 2, "group_draws": 2, "controls": 10}


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    resamples = bootstrap.resamples
    monkeypatch.setattr(bootstrap, "resamples", lambda groups, draws: resamples(groups, 20))


def redden(pixels, labels):
    """The tail is red, so that a detector has something to find."""
    pixels[labels % 2 == 1, ..., 0] = 250


@pytest.fixture
def dataset(stripes):
    return stripes(images=60, change=redden)


def taxonomy(dataset, **options):
    return train_taxonomy(
        dataset, backbone="plain", folds=2, preset="quick", settings=TINY, out="tree", **options
    )


def groups(dataset):
    return set(dataset.table["group"])


def test_a_whole_classifier_forgets_the_tail_before_it_is_tested_on_it(dataset):
    taxonomy(dataset)
    subject = open_subject("tree", dataset)
    case = make_case(subject, (), None, 50, 40, 0)
    assert case.known == case.background.classes == case.inliers.classes == dataset.head
    assert case.anomalies.classes == dataset.tail
    assert not groups(case.inliers) & groups(dataset.take(subject.train_rows))
    assert groups(case.background) <= groups(dataset.take(subject.train_rows))
    head_rows = np.intersect1d(subject.train_rows, np.flatnonzero(dataset.table["label"].isin(dataset.head)))
    images = as_images(case.anomalies.pixels(16)[:])
    torch.testing.assert_close(case.model(images), subject.model.refit(dataset, head_rows)(images))

    study = audit_ood("tree", dataset, settings=QUICK, out="audit")
    assert study.values["AUROC, scan alone"].value > 0.95
    assert read_study(next(Path("audit/studies").glob("ood-*.json"))) == study
    titles = {exhibit.title for exhibit in study.exhibits}
    assert {"By layer", "Groups of 2 images", "AUROC by skin tone", "AUROC by class"} <= titles


@pytest.mark.parametrize("learner", ["protonet", "reptile"])
def test_a_few_shot_run_is_tested_only_on_groups_that_it_never_saw(run, dataset, learner):
    run(dataset, learner, out="all")
    case = make_case(open_subject("all", dataset), (), None, 50, 40, 0)
    assert (case.known, case.anomalies.classes) == (("c3", "c5"), ("c1",))
    assert not groups(case.inliers) & groups(case.background)
    assert len(case.inliers) == len(groups(case.inliers))

    run(dataset, learner, with_head=True, out="some")
    subject = open_subject("some", dataset)
    case = make_case(subject, (), None, 50, 40, 0)
    assert (case.known, case.anomalies.classes) == (dataset.head, dataset.tail)
    assert not groups(case.inliers) & groups(dataset.take(subject.episodes.folds[0].train))

    probe, pixels = Probe(case.model, case.known), case.inliers.pixels(16)[:]
    clean, moved = probe.perturbed(pixels, "", 10, [1e-4])
    assert (confidence(moved.logits, 10) > confidence(clean.logits, 10)).all()
    torch.testing.assert_close(clean.logits, case.model(as_images(pixels)).detach())


def test_the_anomalies_choose_nothing_and_the_same_setting_is_at_chance(stripes, dataset):
    taxonomy(dataset)
    noise = np.random.default_rng(0).integers(256, size=(60, 16, 16, 3), dtype=np.uint8)
    noise[..., 1] //= 8  # matching the formats smooths the noise away, but leaves the colour
    others = Dataset.from_arrays(noise, np.arange(60) % 4), stripes(seed=1, images=30, change=redden)
    strange, same = (audit_ood("tree", dataset, against=other, settings=QUICK) for other in others)
    assert strange.notes[1] == same.notes[1] and "step" in same.notes[1]
    assert strange.values["AUROC, scan alone"].value > 0.8
    assert same.values["AUROC, scan alone"].value == pytest.approx(0.5, abs=0.12)


def test_matching_hides_resolution_and_compression():
    rng = np.random.default_rng(0)
    for folder, side, quality in (("sharp", 128, 98), ("coarse", 48, 80)):
        for number in range(12):
            Path(folder, f"c{number % 2}").mkdir(parents=True, exist_ok=True)
            scene = np.kron(rng.normal(128, 30, (8, 8, 1)), np.ones((16, 16, 3))) + rng.normal(
                0, 15, (128, 128, 1)
            )
            image = Image.fromarray(scene.clip(0, 255).astype(np.uint8)).resize((side, side))
            image.save(f"{folder}/c{number % 2}/{number}.jpg", quality=quality)
    sharp, coarse = (load_dataset("custom", folder).pictures for folder in ("sharp", "coarse"))
    assert common_side([sharp, coarse], 96) == 48

    def detail(pixels):
        return np.abs(np.diff(pixels.astype(float), axis=1)).mean()

    assert detail(in_formats_of(sharp, coarse, 128)) < 0.5 * detail(sharp.decoded(128)[:])
    swapped, original = (
        alike(pixels, 128) for pixels in (in_formats_of(sharp, coarse, 48), sharp.decoded(48)[:])
    )
    assert detail(swapped) == pytest.approx(detail(original), rel=0.1)


def test_mistakes_are_explained(run, stripes, dataset, monkeypatch):
    run(dataset)
    monkeypatch.setattr("metaderm.audits.ood.audit.MAX_ACTIVATION_BYTES", 50_000)
    for options, message in (
        ({"unknown": "c9"}, "Unknown class 'c9'"),
        ({"unknown": "c0"}, "has learned from c0"),
        ({"unknown": "c1,c3"}, "needs 2 known classes"),
        ({"unknown": "c1", "against": "demo"}, "one at a time"),
        ({"against": replace(dataset, name="copy")}, "the model's own"),
        ({"against": stripes(seed=2, images=2)}, "needs 10 groups of images as anomalies"),
        ({"against_data": "elsewhere"}, "needs --against"),
        ({"settings": {"grid": 8}}, "over the limit"),
        ({"settings": {"epsilon": -1}}, "epsilon cannot be"),
    ):
        with pytest.raises(MetadermError, match=message):
            audit_ood("runs", dataset, **options)
