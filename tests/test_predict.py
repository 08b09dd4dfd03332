import io
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold, cross_val_score

from metaderm import Classifier, MetadermError, train_checklist, train_taxonomy
from metaderm.models.checklist.seven_point import CRITERIA
from metaderm.predict.support import read_support
from metaderm.results.lookup import temperatures
from metaderm.results.record import read_record
from metaderm.scoring.calibration import best_temperature
from metaderm.store.cache import cache_usage
from metaderm.store.weights import load_weights, save_weights


@pytest.fixture
def files(stripes):
    """The dataset's images as PNG files: support/CLASS/ with unequal numbers, and all/."""
    dataset = stripes()
    table = dataset.table.assign(file=[f"all/{row}.png" for row in range(len(dataset))])
    Path("all").mkdir()
    for file, pixels in zip(table.file, dataset.pixels(16)[:], strict=True):
        Image.fromarray(pixels).save(file)
    for label, count in (("c1", 2), ("c3", 5), ("c5", 3)):
        Path("support", label).mkdir(parents=True)
        for file in table.file[table.label == label][:count]:
            shutil.copy(file, Path("support", label))
    return table.set_index("image")


@pytest.mark.parametrize("learner", ["protonet", "reptile", "logistic"])
def test_predict_gives_the_benchmarks_probabilities_and_survives_saving(run, files, learner):
    (record,) = run(learner=learner, settings={"adapt_lr": 0.01} if learner == "reptile" else {})
    episode = pd.read_csv(f"runs/episodes/{record.listing}.csv.gz", dtype={"image": str}).query(
        "episode == 0"
    )
    support, query = (files.loc[episode.image[episode.role == role]] for role in ("support", "query"))
    saved = pd.read_csv(next(Path("runs/predictions").glob(f"*-{learner}-*")), dtype={"image": str})
    expected = saved.query("episode == 0").pivot(index="image", columns="class", values="probability")
    classifier = Classifier("runs").fit(list(support.file), list(support.label))
    probabilities = classifier.predict_proba(list(query.file))
    np.testing.assert_allclose(probabilities, expected.loc[query.index, classifier.classes], atol=1e-4)

    classifier.save("fitted.safetensors")
    shutil.rmtree("runs")
    np.testing.assert_array_equal(
        Classifier.load("fitted.safetensors").predict_proba(list(query.file)), probabilities
    )
    images = (
        torch.tensor(np.array(Image.open(query.file.iloc[0])) / 255)
        .float()
        .permute(2, 0, 1)[None]
        .requires_grad_()
    )
    logits = classifier.model(images)
    np.testing.assert_allclose(logits.softmax(1).detach(), probabilities[:1], atol=1e-4)
    assert torch.autograd.grad(logits[0, 0], images)[0].abs().sum() > 0


def add_examples(files, **counts):
    """Copies each class's last images to more/CLASS/."""
    for label, count in counts.items():
        Path("more", label).mkdir(parents=True)
        for file in files.file[files.label == label.lower()][-count:]:
            shutil.copy(file, Path("more", label))


@pytest.mark.parametrize("counts", [{"c0": 2}, {"C1": 3}, {"c0": 1, "c2": 2, "c3": 14}])
def test_examples_add_to_a_saved_classifier_as_if_all_were_given_at_once(run, files, counts):
    run()
    Classifier("runs").fit("support").save("first.safetensors")
    add_examples(files, **counts)
    Classifier.load("first.safetensors").fit("more").save("second.safetensors")
    for folder in Path("more").iterdir():
        shutil.copytree(folder, Path("support", folder.name.lower()), dirs_exist_ok=True)
    added, at_once = Classifier.load("second.safetensors"), Classifier("runs").fit("support")
    assert added.classes == at_once.classes
    np.testing.assert_allclose(added.predict_proba("all"), at_once.predict_proba("all"), atol=1e-4)
    assert added.classify("all/0.png")[0].threshold == at_once.classify("all/0.png")[0].threshold


def test_a_new_class_with_patients_folders_is_not_read_as_several_classes(run, files):
    run()
    Classifier("runs").fit("support").save("first.safetensors")
    add_examples(files, c0=2, c2=2)
    Path("outer").mkdir()
    Path("more").rename("outer/wart")
    with pytest.raises(MetadermError, match="wart may be one new class"):
        Classifier.load("first.safetensors").fit("outer")


def test_masks_are_no_examples_of_a_single_class(tmp_path):
    (tmp_path / "wart").mkdir()
    for name in ("1.png", "1_mask.png"):
        Image.new("RGB", (4, 4)).save(tmp_path / "wart" / name)
    assert read_support([tmp_path], ["acne"], {})["image"].tolist() == ["wart/1.png"]


def test_a_network_that_adapts_needs_its_earlier_images_to_add_to(run, files, metaderm):
    run(learner="finetune", settings={"adapt_layers": "all"})
    Classifier("runs").fit("support").save("first.safetensors")
    add_examples(files, c0=2)
    words = "predict", "all/0.png", "--json", "--model", "first.safetensors", "--support", "more"
    assert "To add to it, give its earlier images again" in metaderm(*words)
    (result,) = json.loads(metaderm(*words, "--support", "support"))
    assert list(result["probabilities"]) == ["c0", "c1", "c3", "c5"]
    assert "in use" in metaderm(*words, "--support", "support", "--save", "first.safetensors")


def test_no_head_data_is_needed_and_nothing_is_cached(files):
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), "weights.safetensors")
    before = cache_usage()
    classifier = Classifier(
        backbone="timm:test_resnet", settings={"weights": "weights.safetensors", "size": 32}
    )
    predictions = classifier.fit("support").classify("support/c3")
    assert classifier.classes == ["c1", "c3", "c5"]
    for answer in predictions:
        assert sum(answer.probabilities.values()) == pytest.approx(1)
        assert (Path(answer.nearest[0].image).name, answer.nearest[0].similarity) == (
            Path(answer.image).name,
            1,
        )
    assert classifier.predict("support/c3").count("c3") >= 4
    assert {name for name, size in cache_usage().items() if size != before[name]} <= {"hashes"}


def test_a_validation_run_calibrates_the_model(run, files, capsys):
    run()
    before = Classifier("runs").fit("support").predict_proba("all")
    assert "not calibrated" in capsys.readouterr().err
    (validation,) = run(split="validation")
    after = Classifier("runs").fit("support").predict_proba("all")
    scaled = before ** (1 / validation.temperature)
    assert validation.temperature != 1
    np.testing.assert_allclose(after, scaled / scaled.sum(1, keepdims=True), atol=1e-4)


def test_another_datasets_validation_run_calibrates_nothing(run, stripes):
    (ours,) = run()
    (path,) = Path("runs/records").glob(f"*{ours.key[:12]}.json")
    run(stripes(seed=1), split="validation")  # the same name, classes and sizes
    assert temperatures(read_record(path)) == {}
    (validation,) = run(split="validation")
    assert temperatures(read_record(path)) == {2: validation.temperature}


def test_the_temperature_of_overconfident_probabilities_is_recovered():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(100, 100, 3))
    target = (logits + rng.gumbel(size=logits.shape)).argmax(-1)
    assert best_temperature(torch.tensor(3 * logits).softmax(-1).numpy(), target) == pytest.approx(
        3, rel=0.05
    )


def test_a_model_file_cannot_choose_code_to_run(run, files):
    run()
    Classifier("runs").fit("support").save("model.safetensors")
    Path("planted.py").write_text("open('ran', 'w')")
    tensors, header = load_weights(Path("model.safetensors"))
    for change in ({"learner": "planted.py:X"}, {"backbone": "planted.py:X"}, {"learner": "lda:X"}):
        save_weights(Path("sent.safetensors"), tensors, header | change)
        with pytest.raises(MetadermError, match="other code"):
            Classifier.load("sent.safetensors")
    assert not Path("ran").exists()


def test_mistakes_are_explained(run, files):
    run(learner="protonet,finetune")
    Path("cut.safetensors").write_bytes(next(Path("runs/models").glob("*.safetensors")).read_bytes()[:200])
    Path("all/0.png").write_bytes(b"")
    chosen = Classifier("runs", learner="protonet")
    for action, message in (
        (lambda: Classifier("runs"), "holds 2 models"),
        (lambda: Classifier("support"), "no such run"),
        (lambda: Classifier("cut.safetensors"), "cut.safetensors is damaged"),
        (lambda: Classifier(learner="protonet"), "learn from a dataset's head"),
        (lambda: chosen.predict("all/1.png"), "no support set"),
        (lambda: chosen.fit(["all/1.png"], ["a"]), "at least 2 classes"),
        (lambda: chosen.fit([np.zeros((8, 8, 3))] * 2, "ab"), "paths of image files"),
        (lambda: chosen.fit("support").predict("all"), "0.png"),
    ):
        with pytest.raises(MetadermError, match=message):
            action()


def test_a_taxonomy_model_gives_each_level(stripes, files, metaderm):
    rows = ["even,,parity", "odd,,parity", *(f"c{n},{('even', 'odd')[n % 2]},diagnosis" for n in range(7))]
    Path("tree.csv").write_text("\n".join(["node,parent,level", *rows]))
    tiny = {"size": 16, "filters": [3, 4], "steps": 3, "max_class_size": 20, "duplicates": "none"}
    train_taxonomy(
        stripes(), taxonomy="tree.csv", backbone="plain", preset="quick", settings=tiny, out="tree"
    )
    words = "predict", "--model", "tree", "all/0.png"
    (answer,) = json.loads(metaderm(*words, "--json"))
    odd = sum(answer["probabilities"][name] for name in ("c1", "c3", "c5"))
    assert answer["levels"]["parity"] == pytest.approx({"even": 1 - odd, "odd": odd}, abs=1e-5)
    assert answer["distance"] < 1e-4  # it is a training image
    table = pd.read_csv(io.StringIO(metaderm(*words, "--format", "csv")))
    assert table["p(parity=odd)"][0] == pytest.approx(odd, abs=1e-5)
    assert f"odd {odd:.0%}" in metaderm(*words)
    assert "takes no support set" in metaderm(*words, "--support", "support")

    Classifier("tree").save("tree.safetensors")
    assert Classifier.load("tree.safetensors").classify("all/0.png")[0].levels == answer["levels"]
    save_weights(Path("masks.safetensors"), {}, {"kind": "segmenter"})
    with pytest.raises(MetadermError, match="holds a segmenter"):
        Classifier("masks.safetensors")


def test_a_checklist_model_gives_each_criterion_and_the_score(stripes, files, metaderm):
    dataset, rng = stripes(), np.random.default_rng(0)
    columns = {
        name: rng.choice(list(criterion.classes), len(dataset)) for name, criterion in CRITERIA.items()
    }
    dataset = replace(dataset, table=dataset.table.assign(**columns))
    train_checklist(dataset, preset="quick", settings={"size": 32, "steps": 2}, out="list")
    words = "predict", "--model", "list", "all/0.png"
    (answer,) = json.loads(metaderm(*words, "--json"))
    assert answer["tasks"].keys() == {"diagnosis", *CRITERIA}
    table = pd.read_csv(io.StringIO(metaderm(*words, "--format", "csv"))).iloc[0]
    found = [name for name in CRITERIA if table[f"label({name})"] in ("atypical", "irregular", "present")]
    major = {"pigment_network", "blue_whitish_veil", "vascular_structures"}
    assert answer["score"] == table["score"] == len(found) + len(major.intersection(found))
    assert re.search(rf"7-point score +{answer['score']}\n", metaderm(*words))


def test_pixels_fit_and_embed_as_their_files_do(run, files):
    run()
    chosen = files.groupby("label").head(2)
    pixels = np.stack([np.asarray(Image.open(file)) for file in chosen.file])
    classifier = Classifier("runs").fit_pixels(pixels, chosen.label)
    expected = Classifier("runs").fit(list(chosen.file), list(chosen.label)).predict_proba("all")
    np.testing.assert_array_equal(classifier.predict_proba("all"), expected)
    second = classifier.classify(chosen.file.iloc[0])[0].nearest[1]
    embeddings = classifier.embed(pixels)
    assert embeddings[0] @ embeddings[int(second.image)] == pytest.approx(second.similarity, abs=1e-4)
    assert classifier.embed(pixels[:, :, :9]).shape == embeddings.shape
    with pytest.raises(MetadermError, match="must be uint8"):
        classifier.embed(pixels / 255)


def test_scikit_learn_can_clone_and_cross_validate_a_classifier(run, files):
    run()
    chosen = files[files.label.isin(["c1", "c5"])]
    images, labels = np.array(chosen.file, str), np.array(chosen.label, str)
    classifier = Classifier("runs", learner="protonet").fit(images, labels)
    copy = clone(classifier)
    assert copy.get_params() == classifier.get_params() and copy.classes == []
    expected = [
        np.mean(np.array(copy.fit(images[train], labels[train]).predict(images[test])) == labels[test])
        for train, test in StratifiedKFold(2).split(images, labels)
    ]
    assert list(cross_val_score(classifier, images, labels, cv=2)) == expected
    assert classifier.set_params(learner="color").size == 64
