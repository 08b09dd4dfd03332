"""`predict` with cases and reference images, the files of --out, and --list."""

import io
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from metaderm import Classifier, MetadermError
from metaderm.predict.photos import named_cases, read_cases
from metaderm.store.weights import load_weights, save_weights

HOSTILE = '=<img src=x onerror=alert(1)>, "b"'


@pytest.fixture
def photos(stripes):
    """all/CLASS/LESION/ROW.png, two photos a lesion; support/ holds five lesions of two classes."""
    dataset = stripes()
    table = dataset.table.assign(
        file=[f"all/c{row // 14}/{row // 2:02}/{row:02}.png" for row in range(len(dataset))]
    )
    for file, pixels in zip(table.file, dataset.pixels(16)[:], strict=True):
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(file)
    for label in ("c1", "c3"):
        for lesion in sorted(Path("all", label).iterdir())[:5]:
            shutil.copytree(lesion, Path("support", label, lesion.name))
    return table.set_index("image")


@pytest.fixture
def tiny():
    """The options of a pretrained network that needs no download."""
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), "weights.safetensors")
    return {"backbone": "timm:test_resnet", "settings": {"weights": "weights.safetensors", "size": 32}}


@pytest.mark.parametrize("learner", ["protonet", "frn"])
def test_cases_get_the_benchmarks_probabilities(run, stripes, photos, learner):
    settings = {"module_steps": 1} if learner == "frn" else {}
    run(stripes(case_column="group"), learner, unit="case", episodes=2, settings=settings)
    listing = pd.read_csv(next(Path("runs/episodes").iterdir()), dtype=str).query("episode == '0'")
    listing["file"] = photos.file[listing.image].to_numpy()
    support, query = (listing[listing.role == role].groupby("case") for role in ("support", "query"))
    saved = pd.read_csv(next(Path("runs/predictions").glob(f"*-{learner}-*")), dtype={"image": str})
    expected = saved.query("episode == 0").pivot(index="image", columns="class", values="probability")
    classifier = Classifier("runs").fit(list(support.file.agg(list)), list(support.label.first()))
    classifier.save("cases.safetensors")
    cases = query.file.agg(list)
    expected = expected.loc[cases.index, classifier.classes]
    np.testing.assert_allclose(classifier.predict_proba(list(cases)), expected, atol=1e-4)
    by_folder = Classifier.load("cases.safetensors").classify([Path(case[0]).parent for case in cases])
    np.testing.assert_allclose([list(one.probabilities.values()) for one in by_folder], expected, atol=1e-4)


def test_cases_in_folders_and_in_tables_are_the_same(run, photos, metaderm):
    run()
    table = photos.assign(lesion_id=photos.group)[["file", "label", "lesion_id"]]
    table[[Path(file.replace("all", "support")).exists() for file in table.file]].to_csv(
        "known.csv", index=False
    )
    Path("all/c5/35/71.png").unlink()
    new = table[(table.label == "c5") & (table.file != "all/c5/35/71.png")]
    new.drop(columns="label").to_csv("new.csv", index=False)
    words = "predict", "--model", "runs", "--unit", "case", "--json", "--support"
    folders, tables = (
        json.loads(metaderm(*words, *rest)) for rest in (("support", "all/c5"), ("known.csv", "new.csv"))
    )
    assert [len(answer["photos"]) for answer in folders] == [1, 2, 2, 2, 2, 2, 2]
    for ours, theirs in zip(folders, tables, strict=True):
        assert ours["probabilities"] == pytest.approx(theirs["probabilities"], abs=1e-5)
        assert ours["candidates"] == theirs["candidates"]
    listed = json.loads(metaderm(*words, "support"))
    assert [len(example["photos"]) for example in listed["examples"]] == [2] * 10
    new[["file"]].to_csv("new.csv", index=False)
    assert "no column of lesions" in metaderm(*words, "support", "new.csv")


def test_a_case_is_not_split_between_batches(photos, monkeypatch):
    monkeypatch.setattr("metaderm.data.images.reading.BATCH", 3)
    for name in ("all/c0/01/03.png", "all/c0/06/13.png"):
        Path(name).write_bytes(b"")
    shutil.copy("all/c0/00/00.png", "all/c0/loose.png")
    batches = list(read_cases(named_cases("all/c0", "case"), 8, skip_bad_images=True))
    assert sorted(len(case) for cases, _, _ in batches for case in cases) == [1, 1, 1, 2, 2, 2, 2, 2]
    for cases, pixels, numbers in batches:
        assert np.bincount(numbers).tolist() == list(map(len, cases)) and len(pixels) == len(numbers)


def test_reference_images_whiten_and_are_saved(photos, tiny, capsys):
    Path("all/broken.png").write_bytes(b"")
    tiny["settings"] |= {"features": "whitened", "ridge": 1e-4, "views": 1}
    classifier = Classifier(reference="all", **tiny).fit("support")
    assert "broken.png" in capsys.readouterr().err
    assert (classifier.contents.learner, classifier.contents.whitened_by) == ("best", len(photos))
    Path("all/broken.png").unlink()
    whitened = []
    for _, pixels, _ in read_cases(named_cases("all"), 32):
        raw = classifier.model.read_pixels(pixels)["embeddings"]
        whitened.append(classifier.model.space.unscaled(raw).numpy())
    spectrum = np.linalg.eigvalsh(np.cov(np.concatenate(whitened).T, bias=True))
    np.testing.assert_allclose(spectrum[-5:], 1, atol=0.02)
    classifier.save("whitened.safetensors")
    np.testing.assert_array_equal(
        Classifier.load("whitened.safetensors").predict_proba("all/c5"), classifier.predict_proba("all/c5")
    )
    with pytest.raises(MetadermError, match="at least 20 different images"):
        Classifier(reference="all/c0", **tiny)


def test_a_trained_module_keeps_its_own_whitening(run, photos):
    run(learner="feat", settings={"module_steps": 1})
    with pytest.raises(MetadermError, match="--reference cannot go with"):
        Classifier("runs", reference="all")


def test_a_portable_classifier_of_the_first_release_keeps_its_rule(photos, tiny):
    Classifier(**tiny).fit("support").save("new.safetensors")
    tensors, header = load_weights(Path("new.safetensors"))
    settings = {
        name: value
        for name, value in header["settings"].items()
        if name not in ("spread_weight", "noise_share")
    }
    del header["left_out"]
    save_weights(
        Path("old.safetensors"),
        tensors,
        header | {"settings": settings | {"sharpness": 16, "prior_shots": 6}},
    )
    old = Classifier.load("old.safetensors")
    pixels = next(read_cases(named_cases("all/c5"), 32))[1]
    support, query = old.model.reference.double(), torch.tensor(old.embed(pixels)).double()
    means = torch.stack([support[0::2].mean(0), support[1::2].mean(0)])
    logits = -16 * 10 / 16 / 2 * torch.cdist(query, means) ** 2 / torch.cdist(query, means.mean(0)[None]) ** 2
    np.testing.assert_allclose(
        [list(x.probabilities.values()) for x in old.classify("all/c5")], logits.softmax(1), atol=1e-3
    )


def test_every_format_holds_the_candidates_and_keeps_text_as_text(run, photos, metaderm):
    run()
    Path("support/c1").rename(f"support/{HOSTILE}")
    Image.new("RGB", (30, 20), "white").save("<b>.png")
    words = "predict", "--model", "runs", "--support", "support", "all/c1", "<b>.png"
    printed = metaderm(*words, "--out", "page.html", "--save", "saved.safetensors")
    assert re.search(r"Leave-one-out accuracy on your examples: \d+% \(\d+ of 20;", printed)
    metaderm(*words, "--out", "answers.csv")
    assert metaderm(*words, "--json", "--out", "answers.JSON") == Path("answers.JSON").read_text()
    answers, table = json.loads(Path("answers.JSON").read_text()), pd.read_csv("answers.csv", na_filter=False)
    assert [cell.removeprefix("'") for cell in table.candidates] == [
        " | ".join(answer["candidates"]) for answer in answers
    ]
    assert list(table.unsure) == [len(answer["candidates"]) != 1 for answer in answers]
    assert (answers[-1]["candidates"], answers[-1]["unsure"]) == ([], True)

    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(Path("page.html").read_text("utf-8"))
    sources = [dict(attributes)["src"] for tag, attributes in tags if tag == "img"]
    assert len(sources) == 4 * 15 and all(source.startswith("data:image/jpeg") for source in sources)
    assert {HOSTILE, "<b>.png"} <= set(texts)
    assert not {"script", "link", "a"} & {tag for tag, _ in tags}

    metaderm("predict", "--model", "saved.safetensors", "<b>.png", "--out", "page.html")
    assert Path("page.html").read_text("utf-8").count("<img alt") == 1
    listed = pd.read_csv(
        io.StringIO(metaderm("predict", "--model", "saved.safetensors", "--list", "--format", "csv"))
    )
    assert listed.label.value_counts().to_dict() == {f"'{HOSTILE}": 10, "c3": 10}
    assert "ends in .csv, .json or .html" in metaderm(*words, "--out", "answers.pdf")
    Path("mine.csv").write_text("my,work\n")
    assert "is kept" in metaderm(*words, "--out", "mine.csv")
