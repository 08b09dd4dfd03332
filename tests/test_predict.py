import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from metaderm import Classifier, MetadermError
from metaderm.scoring.calibration import best_temperature
from metaderm.store.cache import cache_usage
from metaderm.training.weights import load_weights, save_weights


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


def test_no_head_data_is_needed_and_nothing_is_cached(files):
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), "weights.safetensors")
    before = cache_usage()
    classifier = Classifier(
        backbone="timm:test_resnet", settings={"weights": "weights.safetensors", "size": 32}
    )
    predictions = classifier.fit("support").classify("support/c3")
    assert classifier.classes == ["c1", "c3", "c5"]
    for own in predictions:
        assert sum(own.probabilities.values()) == pytest.approx(1)
        assert (Path(own.nearest[0].image).name, own.nearest[0].similarity) == (Path(own.image).name, 1)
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
    tensors, facts = load_weights(Path("model.safetensors"))
    for change in ({"learner": "planted.py:X"}, {"backbone": "planted.py:X"}, {"learner": "lda:X"}):
        save_weights(Path("sent.safetensors"), tensors, facts | change)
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
        (lambda: chosen.fit("support").predict("all"), "0.png"),
    ):
        with pytest.raises(MetadermError, match=message):
            action()
