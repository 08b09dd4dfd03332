"""Files that the first release wrote still give its predictions."""

import json

import numpy as np
import pytest

from metaderm import Classifier, read_record, reproduce_record
from metaderm.store.weights import load_weights
from tests.format1.write import FOLDER, RUNS, fitted, queries, write_images

EXPECTED = json.loads((FOLDER / "probabilities.json").read_text())


@pytest.fixture
def files(tmp_path):
    return write_images(tmp_path / "images")


@pytest.mark.parametrize("name", RUNS)
def test_a_few_shot_model_gives_its_old_predictions(name, files, tmp_path):
    refitted = fitted(FOLDER / f"{name}.safetensors", files)
    refitted.save(tmp_path / "again.safetensors")
    saved = [
        Classifier.load(path)
        for path in (FOLDER / f"{name}-classifier.safetensors", tmp_path / "again.safetensors")
    ]
    for classifier in (refitted, *saved):
        np.testing.assert_allclose(classifier.predict_proba(queries(files)), EXPECTED[name], atol=2e-4)
    assert load_weights(tmp_path / "again.safetensors")[1]["settings"]["input_colors"] == "raw"


def test_a_taxonomy_classifier_gives_its_old_predictions(files):
    probabilities = Classifier(FOLDER / "taxonomy.safetensors").predict_proba(queries(files))
    np.testing.assert_allclose(probabilities, EXPECTED["taxonomy"], atol=1e-5)


@pytest.mark.parametrize("name", ["protonet", "reptile"])
def test_an_old_record_is_run_again_by_its_own_method(name, files, tmp_path):
    study = reproduce_record(FOLDER / f"{name}.json", tmp_path / "images")
    assert read_record(FOLDER / f"{name}.json").settings.items() <= study.settings.items()
    assert study.settings["contrast_weight"] == 0
    assert study.values["now"].value == pytest.approx(study.values["recorded"].value)
