import os
import sys

import numpy as np
import pandas as pd
import pytest

from metaderm import Dataset, bench
from metaderm.cli.main import main

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores; torch reads this when it is imported
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def isolated_folders(tmp_path_factory, monkeypatch):
    """No test reads the user's data or cache, or leaves a runs folder behind."""
    monkeypatch.setenv("METADERM_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("METADERM_DATA", str(tmp_path_factory.mktemp("data")))
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))


@pytest.fixture
def table_dataset():
    """Makes a dataset without pixels from each image's label and group."""

    def make(labels, groups, tail, parts="", **fields):
        ids = [f"{row:06}" for row in range(len(labels))]
        table = pd.DataFrame({"id": ids, "image": ids, "label": labels, "group": groups, "part": parts})
        head = tuple(sorted(set(labels) - set(tail) - set(fields.get("validation", ()))))
        return Dataset("table", table.astype(str), head, tuple(tail), "given", **fields)

    return make


@pytest.fixture
def stripes():
    """Makes a small dataset whose classes differ in the frequency of their stripes, not in mean colour."""

    def make(seed=0, classes=7, images=14, change=None, **options):
        rng = np.random.default_rng(seed)
        labels = np.arange(classes).repeat(images)
        waves = np.sin((0.5 + 0.35 * labels)[:, None] * np.arange(16) + rng.uniform(0, 7, (len(labels), 1)))
        pixels = 0.5 + 0.25 * waves[:, None, :, None] + rng.normal(0, 0.05, (len(labels), 16, 16, 3))
        pixels = (255 * pixels.clip(0, 1)).astype(np.uint8)
        if change:
            change(pixels, labels)
        groups = np.arange(len(labels)) // 2
        tail = [f"c{label}" for label in range(1, classes, 2)]
        return Dataset.from_arrays(
            pixels, [f"c{n}" for n in labels], groups, tail=tail, head="rest", **options
        )

    return make


@pytest.fixture
def run(stripes):
    """`bench` on a tiny problem, without the colour floor's records."""

    def run(dataset=None, learner="protonet", backbone="plain", settings=None, **options):
        tiny = {"size": 16, "filters": [3, 4], "steps": 3}
        frozen = str(backbone).startswith(("timm:", "table:"))
        options = {"shots": 2, "episodes": 6, "device": "cpu"} | options
        records = bench(
            dataset or stripes(), learner=learner, backbone=backbone,
            settings=({} if frozen else tiny) | (settings or {}), **options,
        )  # fmt: skip
        return [record for record in records if not record.is_floor]

    return run


@pytest.fixture
def metaderm(monkeypatch, capsys):
    """Runs a command and returns its stdout, or the message with which it failed."""

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["metaderm", *words])
        with pytest.raises(SystemExit) as exit:
            main()
        output = capsys.readouterr().out
        return exit.value.code or output

    return call
