"""Learners that read class names, on a tiny model whose text tower is random."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from metaderm import Classifier, MetadermError, Sampling, sample_episodes
from metaderm.backbones.embed import embed_dataset, text_embeddings
from metaderm.backbones.resolve import resolve_backbone
from metaderm.data.class_names import class_prompts, readable_name
from metaderm.learners.method import resolve_method

NAMES = {"c1": "wide", "c3": "thin stripes", "c5": "dense"}
SETTINGS = {"names": "names.csv", "prompts": ["{}"]}


@pytest.fixture(autouse=True)
def names():
    pd.DataFrame({"Label": list(NAMES), "Name": list(NAMES.values())}).to_csv("names.csv", index=False)


def similarities(dataset, backbone):
    """[images, NAMES] cosines."""
    texts = text_embeddings(resolve_backbone(backbone).backbone, list(NAMES.values()))
    return F.normalize(torch.tensor(embed_dataset(dataset, backbone))) @ F.normalize(texts).T


def test_zeroshot_scores_as_the_cosines_say_wherever_its_network_is_joined(run, stripes, siglip, clip):
    dataset, episodes = stripes(), sample_episodes(stripes(), Sampling(shots=0), 6)
    scores = similarities(dataset, f"hf:{siglip}").numpy()[
        episodes.query[..., None], episodes.classes[:, None]
    ]
    expected = torch.tensor(60 * scores).softmax(-1).numpy()
    for backbone, readout in ((f"hf:{siglip}", "last"), (f"hf:{siglip}+open_clip:{clip}", "unit-layers")):
        (record,) = run(
            learner="zeroshot", backbone=backbone, shots=0, settings=SETTINGS | {"readout": readout}
        )
        found = pd.read_csv(record.path.parents[1] / "predictions" / f"{record.path.stem}.csv.gz")
        np.testing.assert_allclose(np.sort(found["probability"]), np.sort(expected.ravel()), atol=1e-4)
        assert record.accuracy == pytest.approx((scores.argmax(-1) == episodes.target).mean())
        assert np.isfinite(record.accuracy_interval.groups) and "names.csv" not in record.path.read_text()


def test_clap_starts_from_the_names_and_is_best_without_them(run, siglip):
    options = {"backbone": f"hf:{siglip}", "shots": (0, 3), "episodes": 20}
    same = SETTINGS | {"features": "whitened-parts", "readout": "unit-layers"}
    start, later, zeroshot, _, best = run(learner="clap,zeroshot,best", settings=same, **options)
    assert (start.shots, best.shots) == (0, 3) and start.episode_accuracy == zeroshot.episode_accuracy
    assert later.accuracy > start.accuracy
    assert (later.division, best.division) == ("pretrained, with class names", "pretrained")
    blind = run(learner="clap", settings=SETTINGS | {"name_weight": 0}, **options)[1]
    assert blind.episode_accuracy == best.episode_accuracy


def test_episodes_without_shots_go_through_a_file_and_take_attributes(run, stripes, siglip, metaderm):
    options = {"learner": "clap", "backbone": f"hf:{siglip}", "shots": 0}
    dataset = stripes()
    dataset.table["age"] = np.arange(len(dataset)).astype(str)
    drawn, seeing = (run(dataset, settings=SETTINGS, attributes=seen, **options)[0] for seen in (None, "age"))
    metaderm("episodes", "--dataset", "demo", "--shots", "0", "--episodes", "7", "--out", "suite.csv")
    pd.read_csv("suite.csv").eval("episode = 6 - episode").to_csv("suite.csv", index=False)
    (read,) = run("demo", suite="suite.csv", episodes=7, settings={"reference_images": 20}, **options)
    (usual,) = run("demo", episodes=7, settings={"reference_images": 20}, **options)
    assert read.episode_accuracy == usual.episode_accuracy[::-1]
    assert seeing.episode_accuracy == drawn.episode_accuracy


def test_what_cannot_run_on_names_says_why(run, siglip):
    with pytest.raises(MetadermError, match="protonet needs at least 1 shot"):
        run(shots=0)
    with pytest.raises(MetadermError, match=r"'c1' has no name.*names=FILE"):
        run(learner="zeroshot", backbone=f"hf:{siglip}")
    Path("names.csv").write_text("label,name\nc1,\n")
    with pytest.raises(MetadermError, match=r"names\.csv, row 2"):
        run(learner="zeroshot", backbone=f"hf:{siglip}", settings=SETTINGS)


def test_predict_with_names_alone_or_with_examples(stripes, siglip, metaderm):
    dataset, options = stripes(images=2), {"backbone": f"hf:{siglip}", "settings": SETTINGS}
    files, labels = [f"{row}.png" for row in range(len(dataset))], dataset.table["label"]
    for file, pixels in zip(files, dataset.pixels(16)[:], strict=True):
        Image.fromarray(pixels).save(file)
    Classifier(learner="zeroshot", **options).fit_names(list(NAMES)).save("names.safetensors")
    expected = (60 * similarities(dataset, f"hf:{siglip}")).softmax(1)
    np.testing.assert_allclose(Classifier("names.safetensors").predict_proba(files), expected, atol=1e-4)
    for learner in ("zeroshot", "clap"):
        words = "--learner", learner, "--backbone", f"hf:{siglip}", "--classes", "wide,thin"
        assert "0.png" in metaderm("predict", *words, files[0])
    known = np.flatnonzero(labels.isin(NAMES))
    fitted = Classifier(learner="clap", **options).fit([files[row] for row in known], labels[known])
    fitted.save("clap.safetensors")
    np.testing.assert_allclose(
        Classifier("clap.safetensors").predict_proba(files), fitted.predict_proba(files)
    )
    assert len(fitted.classify(files)[0].nearest) == 3


def test_codes_get_words_and_a_table_gives_names_and_prompts():
    labels = ["BCC", "df", "Nevus, NOS, Dermal", "Bowen's_Disease"]
    assert list(map(readable_name, labels)) == [
        "basal cell carcinoma", "dermatofibroma", "dermal nevus", "bowen's disease",
    ]  # fmt: skip
    Path("more.csv").write_text("label;name;prompt\nmel;mole {x};\nMEL;;a dark {}\n3;wart;\n")
    assert class_prompts(["MEL", "3", "NV"], ["see {}"], Path("more.csv")) == {
        "MEL": ["see mole {x}", "a dark melanoma"], "3": ["see wart"], "NV": ["see melanocytic nevus"],
    }  # fmt: skip


def test_the_encoding_reaches_the_names_and_the_reference(run, stripes, siglip, metaderm):
    Path("latin.csv").write_text("label,name\n" + "".join(f"c{n},naïve {n}\n" for n in range(9)), "cp1252")
    options = {"learner": "zeroshot", "backbone": f"hf:{siglip}"}
    dataset, settings = replace(stripes(), encoding="cp1252"), {"names": "latin.csv"}
    assert run(dataset, settings=settings, **options)[0].settings["encoding"] == "cp1252"
    Image.new("RGB", (16, 16)).save("é.png")
    words = "--learner", "zeroshot", "--backbone", f"hf:{siglip}", "--set", "names=latin.csv"
    metaderm("predict", *words, "--classes", "c1,c2", "--encoding", "cp1252", "--save", "m.safetensors")
    assert Classifier("m.safetensors").predict_proba(["é.png"]).shape == (1, 2)
    assert "encoding" not in resolve_method(**options, encoding="cp1252").settings
    Path("archive.csv").write_text("image\né.png\n", "cp1252")
    with pytest.raises(MetadermError, match="--reference"):  # for having one image, and not for its table
        Classifier("m.safetensors", reference="archive.csv", encoding="cp1252")
