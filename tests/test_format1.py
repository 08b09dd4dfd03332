"""Files that the first release wrote still give its predictions."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from metaderm import Classifier, MetadermError, bench, read_record, read_study, reproduce_record
from metaderm.compute import Compute
from metaderm.learners.solve import solve
from metaderm.results.exhibits import Table
from metaderm.scoring.predictions import prediction_table
from metaderm.store.layout import predictions_path
from metaderm.store.weights import load_weights
from tests.format1.write import FOLDER, RUNS, fitted, queries, write_images
from tests.format1.write_folder import DATA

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


def holds(new, old):
    """Whether every value of the old JSON is in the new, which may have more fields."""
    if isinstance(old, dict):
        return all(holds(new[name], value) for name, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("path", sorted(FOLDER.glob("out/*/*/*.json")), ids=lambda path: path.stem[:20])
def test_records_and_studies_open_whole_with_their_runs(path):
    result = (read_study if path.parent.name == "studies" else read_record)(path)
    assert holds(result.model_dump(mode="json"), json.loads(path.read_text()))
    assert result.run.key == result.key
    if result.dataset == "custom":
        assert result.run.data.options == {"data": None, "copies": "ignore", "tail": "d,e", "where": None}
    if path.parts[-3] in ("few-shot", "audit"):
        assert (result.run.sampling.ways, result.run.sampling.with_head, result.run.episodes) == (2, True, 3)
        assert result.run.backbone in ("plain", "color")


@pytest.mark.parametrize(
    ("protocol", "given", "modality"),
    [("strict", "", "both"), ("strict", "--modality clinical", "clinical"), ("mahajan2020", "", None)],
)
def test_an_old_derm7pt_record_keeps_the_photos_that_met_in_its_episodes(tmp_path, protocol, given, modality):
    old = json.loads(next(FOLDER.glob("out/few-shot/records/*protonet*")).read_text())
    changes = {
        "dataset": "derm7pt",
        "protocol": protocol,
        "command": f"metaderm bench --dataset derm7pt {given}",
    }
    (tmp_path / "old.json").write_text(json.dumps(old | changes))
    assert read_record(tmp_path / "old.json").run.data.options.get("modality") == modality


def test_an_old_run_opens_its_data_episodes_and_model(tmp_path):
    # The record knows its images by their bytes, which `write_images` changes with Pillow's version.
    shutil.unpack_archive(FOLDER / "images.zip", tmp_path)
    record = read_record(next(FOLDER.glob("out/few-shot/records/*protonet*")))
    with pytest.raises(MetadermError, match="Give again: --where"):
        record.open_dataset(tmp_path / "images")
    dataset = record.open_dataset(tmp_path / "images", where=DATA["where"])
    episodes, probabilities = record.open_episodes(dataset), {}
    for numbers, values in solve(record.open_model(device="cpu"), dataset, episodes, Compute()):
        probabilities |= dict(zip(numbers, values, strict=True))
    table = prediction_table(dataset, episodes, np.stack([probabilities[number] for number in range(3)]))
    saved = pd.read_csv(predictions_path(record.path))
    assert list(table["image"]) == list(saved["image"])
    np.testing.assert_allclose(table["probability"], saved["probability"], atol=1e-4)


def test_an_old_checklist_model_gives_its_old_predictions(files):
    probabilities, distance = json.loads((FOLDER / "out/checklist.json").read_text())
    (answer,) = Classifier(FOLDER / "out/checklist").classify(files["d"][0])
    assert answer.probabilities == pytest.approx(probabilities, abs=1e-5)
    assert answer.distance == pytest.approx(distance, abs=1e-5)


def test_an_old_suite_is_still_the_one_that_its_options_draw(files, tmp_path):
    options = {"copies": "ignore", "tail": "d,e", "suite": FOLDER / "out/suite.csv"}
    (record,) = bench("custom", tmp_path / "images", learner="color", **options)
    assert (record.episodes, record.shots, record.own_suite) == (3, 2, False)


def test_a_tables_csv_fields_keep_their_stored_name():
    table = Table.model_validate({"title": "", "columns": [], "rows": [], "facts": {"ways": 2}})
    assert table.csv_fields == table.model_dump()["facts"] == {"ways": 2}
