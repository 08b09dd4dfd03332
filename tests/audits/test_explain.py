import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from metaderm import (
    Classifier,
    Dataset,
    MetadermError,
    explain,
    read_study,
    train_checklist,
    train_taxonomy,
)
from metaderm.audits.explain.explanation import Overlay
from metaderm.audits.explain.held_out import unseen_images
from metaderm.audits.subject import open_subject
from metaderm.cli.main import main
from metaderm.learners.few_shot import FewShotModel
from metaderm.reports.saliency import save_pictures, sheet

FEW = {"measured": 5, "drawn": 2, "points": 8}
TINY = {"size": 16, "steps": 2, "duplicates": "copies"}


@pytest.fixture
def masked(stripes):
    """Its lesions are the top quarter."""
    plain, masks = stripes(), np.zeros((98, 16, 16), np.uint8)
    masks[:, :4] = 255
    groups = "Zyxwv" + plain.table["group"]
    dataset = Dataset.from_arrays(
        plain.pixels(16)[:], plain.table["label"], groups, masks=masks, tail=plain.tail, head="rest"
    )
    dataset.table["patient"], dataset.table["Body site"] = groups, np.resize(["arm", "leg"], 98)
    return dataset


@pytest.fixture
def photos(stripes):
    """Class folders of wide images, in which names repeat."""
    pixels = stripes().pixels(16)
    for row in (0, 1, 2, 42, 43, 44):
        (folder := Path("photos", f"$c{row // 14}")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[row]).resize((48, 24)).save(folder / f"{row % 14}.png")
    return Path("photos")


def train(kind, dataset):
    if kind == "checklist":
        return train_checklist(dataset, tasks="label,Body site", preset="quick", settings=TINY)
    return train_taxonomy(dataset, folds=2, preset="quick", settings=TINY | {"filters": [3, 4]})


@pytest.mark.parametrize("kind", ["taxonomy", "checklist"])
def test_a_whole_classifier_is_explained_on_groups_that_it_has_not_seen(masked, photos, kind):
    train(kind, masked)
    with pytest.raises(MetadermError, match="patient seems to identify people"):
        explain("runs", dataset=masked, by="patient", settings=FEW, out="seen")
    found = explain("runs", dataset=masked, by="class,body_site", settings=FEW, out="seen")
    subject, groups = open_subject("runs", masked), masked.table["group"]
    sampled = groups.iloc[unseen_images(subject, 0).rows]
    assert sampled.is_unique and not sampled.isin(groups.iloc[subject.train_rows]).any()
    assert found.study.values["gradient_uniform_inside"].value == 0.25
    assert [overlay.maps["gradient"].sum() for overlay in found.overlays] == pytest.approx([1, 1])
    assert list(found.charts) == ["class", "Body site"]
    assert sum(len(series.x) for series in found.charts["class"].series) == 8
    (file,) = Path("seen/studies").iterdir()
    assert read_study(file) == found.study
    assert not [secret for secret in ("Zyxwv", str(Path.cwd())) if secret in file.read_text()]
    named = explain("runs", photos, of_class="c3").overlays
    assert [overlay.probability for overlay in named] == list(Classifier("runs").predict_proba(photos)[:, 3])
    assert [overlay.unlike for overlay in named] == [
        overlay.reason for overlay in Classifier("runs").classify(photos)
    ]


@pytest.mark.parametrize("learner", ["protonet", "reptile", "bdcspn"])
def test_a_few_shot_model_is_explained_on_other_lesions_than_its_support(run, masked, monkeypatch, learner):
    run(masked, learner, "p4m", {"filters": [2, 2]})
    fitted, fit = [], FewShotModel.fit
    monkeypatch.setattr(FewShotModel, "fit", lambda *given: fitted.append(given[1].names) or fit(*given))
    found = explain("runs", dataset=masked, settings=FEW | {"drawn": 60})
    table = masked.table.set_index("image")
    support, shown = table.loc[fitted[0]], table.loc[[overlay.image for overlay in found.overlays]]
    assert support["label"].value_counts().to_dict() == dict.fromkeys(masked.tail, 2)
    assert len({*support["group"], *shown["group"]}) == len(support) + len(shown) == 21
    assert [overlay.truth for overlay in found.overlays] == list(shown["label"])
    assert [overlay.maps["gradient"].sum() for overlay in found.overlays] == pytest.approx([1] * 15)
    assert any(overlay.maps["grad_cam"].any() for overlay in found.overlays)


def test_the_colour_floor_has_a_gradient_but_no_maps_or_weights(run, masked):
    run(masked, settings={"steps": 0})
    found = explain("runs", dataset=masked, learner="color", settings=FEW)
    assert found.study.values["gradient_inside"].value == 0  # it reads the centre alone
    assert "gradient_random_inside" not in found.study.values
    assert "Grad-CAM is empty for 5 images" in " ".join(found.study.exhibits[0].notes)


def test_a_dataset_without_masks_is_drawn_and_not_measured(run, stripes):
    run()
    found = explain("runs", dataset=stripes(), settings=FEW)
    assert found.study.values == {} and "lesion mask" in found.study.notes[-1]
    assert [path.name for path in save_pictures(found) if path.exists()] == ["saliency.png", "tsne-class.png"]


def test_the_command_explains_what_predict_says(run, photos, monkeypatch, capsys):
    run(learner="finetune")
    classifier = Classifier("runs").fit(photos)
    classifier.save("fitted.safetensors")
    words = ["explain", "--model", "fitted.safetensors", "photos", "--by", "folder", "--json"]
    monkeypatch.setattr(sys, "argv", ["metaderm", *words])
    with pytest.raises(SystemExit, match="0"):
        main()
    listed = json.loads(capsys.readouterr().out)
    assert [entry["label"] for entry in listed] == classifier.predict(photos)
    pictures = {Path(entry["picture"]) for entry in listed}
    assert len(pictures) == 6 and {file.name for file in set(Path("runs").rglob("*.png")) - pictures} == {
        "tsne-folder.png"
    }
    assert not Path("runs/studies").exists()


@pytest.mark.parametrize("name", ["turned.jpg", "turned.tif"])
def test_an_overlay_has_the_shape_that_a_viewer_shows(name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (90, 30)).save(name, exif=exif)
    maps = dict.fromkeys(("gradient", "grad_cam"), np.ones((8, 8)))
    figure = sheet([Overlay(name, name, "a", maps)])
    figure.draw_without_rendering()
    boxes = [image.get_window_extent() for axes in figure.axes for image in axes.images]
    assert [box.height / box.width for box in boxes] == pytest.approx([3] * 5)


def test_mistakes_are_named(run, stripes, photos):
    run()
    Path("broken.jpg").write_text("no image")
    given = {"model": "runs", "support": photos, "images": photos}
    for arguments, message in [
        ({"model": "runs", "dataset": stripes(), "by": "sight"}, "'sight'"),
        ({"model": "runs", "dataset": stripes(), "of_class": "c0"}, "Unknown class 'c0'"),
        ({"model": "runs", "settings": {"point": 9}}, "Did you mean 'points'"),
        ({"model": "runs", "settings": {"points": 10**6}}, "points cannot be"),
        ({"model": "runs", "support": photos}, "Name the images"),
        ({"model": "runs", "images": photos}, "no support set"),
        ({"images": photos}, "--model or --support"),
        (given | {"by": "age"}, "'age'"),
        (given | {"where": "age>3"}, "--where cannot apply"),
        (given | {"images": "broken.jpg"}, "broken.jpg: damaged"),
        (given | {"images": ["broken.jpg"] * 1001}, "1,000 images"),
    ]:
        with pytest.raises(MetadermError, match=message):
            explain(**arguments)
