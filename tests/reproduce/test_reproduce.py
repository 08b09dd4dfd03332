import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from metaderm import MetadermError, bench, read_record, reproduce_paper, reproduce_record
from metaderm.reproduce import paper
from metaderm.reproduce.claims import judge_claims
from metaderm.reproduce.grid import METHOD_OF, lasting_classes

TINY = {
    "size": 8,
    "filters": [2],
    "steps": 1,
    "episodes": 4,
    "adapt_episodes": 2,
    "adapt_steps": 1,
    "tasks": 1,
}


@pytest.fixture
def only_isic(stripes, monkeypatch):
    """Stripes stand in for ISIC. The other datasets are looked for, and are not there."""
    dataset, usual = replace(stripes(), name="isic2018"), paper.open_dataset
    monkeypatch.setattr(
        paper, "open_dataset", lambda name, *rest: usual(dataset if name == "isic2018" else name, *rest)
    )


def test_the_grid_runs_on_the_data_at_hand_with_rates_from_validation(only_isic):
    study = reproduce_paper(preset="quick", seed="0,1", settings=TINY, search=True)
    records = [read_record(path) for path in Path("runs/records").glob("*.json")]
    tested = [record for record in records if record.split == "test" and not record.is_floor]
    assert "at reduced budget" in study.title
    assert [note for note in study.notes if "Skipped" in note] == [
        "Skipped derm7pt: it is not at hand.", "Skipped sd198: it is not at hand.",
        "Skipped milk10k: it is not at hand.",
    ]  # fmt: skip
    assert len(tested) == 2 * 6 * 3 * 2 and {(record.seed, record.episode_seed) for record in tested} == {
        (0, 0),
        (1, 1),
    }
    for record in tested:
        rate, scores = "inner_lr" if "reptile" in record.learner else "lr", {}
        for tried in records:
            if (tried.split, tried.learner, tried.backbone) == (
                "validation",
                record.learner,
                record.backbone,
            ):
                scores[tried.settings[rate]] = scores.get(tried.settings[rate], 0) + tried.accuracy
        assert len(scores) == 3 and scores[record.settings[rate]] == pytest.approx(max(scores.values()))
    assert {record.episodes for record in tested} == {2}

    def mean(learner, features):
        wanted = "test", "p4m", learner, 5, features
        return np.mean(
            [
                r.accuracy
                for r in records
                if (r.split, r.backbone, r.learner, r.shots, r.settings["features"]) == wanted
            ]
        )

    def cells(learner, *columns):
        table = study.exhibits[0]
        row = next(row for row in table.rows if row[:3] == ["p4m", learner, 5])
        return [row[table.columns.index(name)].value for name in columns]

    described, ours = mean("reptile-paper", "raw"), mean("reptile", "whitened")
    shown = cells("reptile", "published", "as described", "ours", "ours - published", "AUC published")
    assert shown == pytest.approx([0.821, described, ours, ours - 0.821, 0.868], abs=1e-4)
    floors = [mean("untrained", "raw"), mean("untrained", "whitened")]
    assert cells("untrained", "as described", "ours") == pytest.approx(floors, abs=1e-4)


def test_a_dry_run_lists_the_jobs_and_writes_nothing(only_isic):
    plan = reproduce_paper(dataset="isic2018", preset="quick", dry_run=True)
    jobs = [row for row in plan.exhibits[0].rows if not isinstance(row, str)]
    assert len(jobs) == (12 + 4) * 3 and sum(row[-1] for row in jobs) > 0
    assert not Path("runs").exists()


def test_without_any_data_nothing_is_run():
    with pytest.raises(MetadermError, match="None of isic2018, derm7pt, sd198, milk10k could be read"):
        reproduce_paper()


def test_a_class_too_small_for_five_shots_is_left_out_at_all_shots(table_dataset):
    labels = ["head"] * 20 + ["a"] * 12 + ["b"] * 12 + ["small"] * 5
    dataset = table_dataset(labels, range(len(labels)), tail=["a", "b", "small"])
    assert lasting_classes(replace(dataset, name="derm7pt"))["tail"] == ["a", "b"]


def grid(accuracy, seeds=3, luck=0.002):
    rng = np.random.default_rng(0)
    cells = [(b, n, k) for b in ("plain", "p4m") for n in METHOD_OF for k in (1, 3, 5)]
    return [
        SimpleNamespace(
            dataset="d", ways=2, seed=seed, backbone=backbone, learner=learner, shots=shots,
            episode_accuracy=accuracy(backbone, learner, shots) + rng.normal(rng.normal(0, luck), 0.02, 50),
            group_terms={50: np.zeros((2, 3))},
            joint_terms={},
        )
        for seed in range(seeds)
        for backbone, learner, shots in cells
    ]  # fmt: skip


def test_claims_are_supported_contradicted_or_undecided():
    def accuracy(backbone, learner, shots):
        return 0.6 + 0.05 * (backbone == "p4m") + 0.1 * (learner == "finetune") + 0.02 * shots

    verdicts = judge_claims(grid(accuracy))
    described, ours = (
        [found for found in verdicts if found.version == name] for name in ("as described", "ours")
    )
    assert [found.verdict for found in ours] == ["supported", "contradicted", "undecided", "supported"]
    assert [found.difference.value for found in ours] == pytest.approx([0.05, -0.1, 0, 0.08], abs=0.005)
    assert [found.difference.value for found in described] == pytest.approx([0.05, 0, 0, 0.08], abs=0.005)
    for unsure in (grid(accuracy, seeds=1), grid(accuracy, luck=0.5)):
        assert {found.verdict for found in judge_claims(unsure)} == {"undecided"}


@pytest.fixture
def recorded(stripes):
    """A record on class folders, and a function that writes a copy of them."""
    dataset = stripes()

    def copy(folder, change=0):
        for row, (name, label) in enumerate(dataset.table[["id", "label"]].to_numpy()):
            Path(folder, label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(dataset.pictures.origins[row] + np.uint8(change)).save(
                f"{folder}/{label}/{name}.png"
            )

    copy("first")
    settings = {"size": 16, "filters": [3, 4], "steps": 3}
    bench(
        "custom",
        "first",
        tail="c1,c3",
        copies="ignore",
        learner="protonet",
        shots=2,
        episodes=20,
        settings=settings,
    )
    return next(Path("runs/records").glob("*protonet*")), copy


def test_a_record_is_run_again_and_another_copy_is_named(recorded, capsys):
    path, copy = recorded
    for _ in range(2):
        capsys.readouterr()
        assert reproduce_record(path, "first").notes == ["Reproduced exactly, in every episode."]
        assert "Training p4m" in capsys.readouterr().err
    copy("second", change=1)
    verdict, change = reproduce_record(path, "second").notes
    assert verdict.startswith("Reproduced") and change.startswith("This is another copy of the data")


def test_a_record_that_does_not_reproduce_is_said_not_to(recorded):
    content = json.loads(recorded[0].read_text())
    recorded[0].write_text(json.dumps(content | {"episode_accuracy": [0.0] * 20}))
    assert reproduce_record(recorded[0], "first").notes[0].startswith("Not reproduced")


def test_a_record_cannot_choose_code_to_run(recorded):
    recorded[0].write_text(json.dumps(json.loads(recorded[0].read_text()) | {"learner": "mine.py:Mine"}))
    with pytest.raises(MetadermError, match="Name that code or file with --learner"):
        reproduce_record(recorded[0], "first")
