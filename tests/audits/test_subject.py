import json
from pathlib import Path

import numpy as np
import pytest

from metaderm import Dataset, MetadermError, audit_ood, load_dataset, train_taxonomy
from metaderm.audits.subject import open_subject
from metaderm.results.request import DataRequest

TINY = {"size": 16, "filters": [3], "steps": 2, "duplicates": "none"}


def test_a_run_is_audited_with_the_dataset_options_that_made_it(run):
    demo = load_dataset("demo")
    record = run("demo", head=demo.head[:2], tail=demo.tail)[0]
    assert open_subject("runs").dataset.head == record.head and len(record.head) == 2
    with pytest.raises(MetadermError, match="made with other images"):
        open_subject("runs", options={"head": "rest"})


def test_all_private_options_are_asked_for_at_once():
    request = DataRequest(name="custom", options={"data": None, "where": None, "tail": "a", "sheet": None})
    with pytest.raises(MetadermError, match=r"Give again: --data, --where, --sheet\."):
        request.completed("runs", None, {})


def test_a_run_is_not_reopened_with_edited_code(run):
    code = "from metaderm.learners.simpleshot import SimpleShot\nclass Mine(SimpleShot): ..."
    Path("mine.py").write_text(code)
    run("demo", "mine.py:Mine")
    assert open_subject("runs", learner="mine.py:Mine").method.user_files
    Path("mine.py").write_text(code + "\nMine.revision = 2")
    with pytest.raises(MetadermError, match="other code or files"):
        _ = open_subject("runs", learner="mine.py:Mine").model


def test_a_classifier_is_not_audited_on_other_labels(stripes):
    dataset = stripes()
    first = train_taxonomy(dataset, backbone="plain", folds=2, settings=TINY)
    relabelled = Dataset.from_arrays(dataset.pixels(16)[:], np.roll(dataset.table["label"], 14))
    with pytest.raises(MetadermError, match="other labels"):
        _ = open_subject("runs", relabelled).model

    path = next(Path("runs/studies").glob("*.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"seconds": 999}))
    again = train_taxonomy(dataset, backbone="plain", folds=2, settings=TINY)
    assert (again.key, again.seconds) == (first.key, 999)


def test_a_transductive_learner_cannot_judge_single_images(run, stripes):
    run(dataset := stripes(images=60), "bdcspn")
    with pytest.raises(MetadermError, match="transductive"):
        audit_ood("runs", dataset)
