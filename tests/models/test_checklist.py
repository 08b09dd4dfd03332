import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from typer.testing import CliRunner

from metaderm import Dataset, MetadermError, read_study, train_checklist
from metaderm.audits.subject import open_subject
from metaderm.cli.main import app
from metaderm.models.checklist.columns import as_binary, choose_columns
from metaderm.models.checklist.seven_point import seven_point_score
from metaderm.studies.checklist.parts import choose_parts

TINY = {"size": 16, "steps": 2, "per_label": 2, "duplicates": "none"}
# Derm7pt's values with their points.
POINTS = {
    "pigment_network": {"absent": 0, "typical": 0, "atypical": 2},
    "blue_whitish_veil": {"absent": 0, "present": 2},
    "vascular_structures": dict.fromkeys(("absent", "arborizing", "comma", "hairpin", "wreath"), 0)
    | {"within regression": 0, "dotted": 2, "linear irregular": 2},
    "pigmentation": dict.fromkeys(("absent", "diffuse regular", "localized regular"), 0)
    | {"diffuse irregular": 1, "localized irregular": 1},
    "streaks": {"absent": 0, "regular": 0, "irregular": 1},
    "dots_and_globules": {"absent": 0, "regular": 0, "irregular": 1},
    "regression_structures": {"absent": 0, "blue areas": 1, "white areas": 1, "combinations": 1},
}
DIAGNOSES = ["clark nevus", "blue nevus", "melanoma (in situ)", "melanoma", "lentigo"]
DIAGNOSES += ["basal cell carcinoma", "seborrheic keratosis"]


def with_columns(dataset, **columns):
    return replace(dataset, table=dataset.table.assign(**columns))


def points(table):
    return sum(table[name].map(points) for name, points in POINTS.items()).to_numpy()


def titles(study):
    return [exhibit.title for exhibit in study.exhibits]


@pytest.fixture
def cases():
    """A clinic's table with the seven criteria, on images of noise."""
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (140, 16, 16, 3), np.uint8)
    dataset = Dataset.from_arrays(pixels, np.resize(DIAGNOSES, 140), np.arange(140) // 2)
    columns = {
        name: np.where(rng.random(140) < 0.6, "absent", rng.choice(list(points), 140))
        for name, points in POINTS.items()
    }
    return with_columns(dataset, **columns)


def test_the_rule_on_every_combination_of_values():
    table = pd.DataFrame(itertools.product(*POINTS.values()), columns=list(POINTS)).assign(label="a")
    tasks = choose_columns(Dataset("table", table, (), (), ""), list(POINTS), "")
    assert sum(len(task.classes) for task in tasks) == 24 - 5
    assert np.array_equal(
        seven_point_score({task.name: task.targets(table) for task in tasks}), points(table)
    )


def test_scores_and_the_rule_agree_with_scikit_learn(cases):
    cases.table.loc[::9, "streaks"] = ""
    study = train_checklist(cases, settings=TINY | {"steps": 30, "lr": 0.02}, out="out")
    subject = open_subject("out", cases)
    model, rows = subject.model, subject.test_rows
    details, table = model.details(model.read_rows(cases, rows)), cases.table.iloc[rows]
    said = pd.DataFrame([{t: max(p, key=p.get) for t, p in found.tasks.items()} for found in details])
    score = np.array([found.score for found in details])
    major = said[["pigment_network", "blue_whitish_veil", "vascular_structures"]]
    scoring = ["atypical", "present", "irregular"]
    assert np.array_equal(score, said.isin(scoring).sum(axis=1) + major.isin(scoring).sum(axis=1))

    known = (table["streaks"] != "").to_numpy()
    assert 0 < known.sum() < len(rows) and len(set(score)) > 1
    pair = table["streaks"][known], said["streaks"][known]
    macro = {"average": "macro", "labels": sorted(set(pair[0])), "zero_division": 0}
    expected = {
        "streaks accuracy": metrics.accuracy_score(*pair),
        "streaks recall": metrics.recall_score(*pair, **macro),
        "streaks precision": metrics.precision_score(*pair, **macro),
        "mean of the criteria recall": np.mean([study.values[f"{name} recall"].value for name in POINTS]),
    }
    calls = {"direct diagnosis": said["diagnosis"].str.startswith("melanoma").to_numpy()}
    for least in (1, 3):
        calls[f"predicted criteria, score >= {least}"] = score >= least
        calls[f"true criteria, score >= {least}"] = points(table) >= least
    melanoma = table["label"].str.startswith("melanoma").to_numpy()[known]
    for name, called in calls.items():
        expected[f"{name}: accuracy"] = metrics.accuracy_score(melanoma, called[known])
        expected[f"{name}: sensitivity"] = metrics.recall_score(melanoma, called[known])
        expected[f"{name}: specificity"] = metrics.recall_score(~melanoma, ~called[known])
    assert {name: study.values[name].value for name in expected} == pytest.approx(expected)
    assert "Beside the published means" not in titles(study)
    assert sum(title.startswith("Sharing") for title in titles(study)) == 4


@pytest.mark.parametrize(("variant", "classes", "published"), [("gates-off", 5, 0.443), ("binary", 2, 0.772)])
def test_derm7pt_has_its_groups_images_split_and_published_means(cases, variant, classes, published):
    parts = np.resize(np.repeat(["train", "train", "validation", "test"], 2), 140)
    kinds = np.resize(["clinical", "dermoscopic"], 140)
    dataset = replace(with_columns(cases, part=parts, modality=kinds), name="derm7pt")
    study = train_checklist(dataset, variant=variant, settings=TINY, out="out")
    subject = open_subject("out", dataset)
    assert len(subject.model.classes) == classes
    for rows, part in ((subject.train_rows, "train"), (subject.test_rows, "test")):
        assert np.array_equal(rows, np.flatnonzero((parts == part) & (kinds == "dermoscopic")))
    assert study.exhibits[1].rows[2][1].value == published


def test_it_learns_each_task_with_labels_missing_and_serves_the_audits():
    rng = np.random.default_rng(0)
    red, blue = rng.integers(2, size=(2, 160))
    pixels = (
        0.3 + 0.3 * np.stack([red, 0 * red, blue], 1)[:, None, None] + rng.uniform(0, 0.2, (160, 16, 16, 3))
    )
    site = np.where(rng.random(160) < 0.5, "Unknown", np.array(["arm", "leg"])[blue])
    dataset = with_columns(Dataset.from_arrays(pixels, red, np.arange(160)), site=site)
    settings = TINY | {"steps": 60, "per_label": 4, "lr": 0.01}
    study = train_checklist(dataset, tasks="label,Site", settings=settings, out="out")
    assert min(study.values[f"{name} recall"].value for name in ("diagnosis", "site")) > 0.9
    subject = open_subject("out", dataset)
    model, rows = subject.model, subject.test_rows
    assert model.columns[1].classes == ["arm", "leg"]
    assert f"site {(site[subject.train_rows] == 'Unknown').sum()}." in study.notes[1]
    images = torch.as_tensor(dataset.pixels(16, rows)[:]).permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        whole = model(images).softmax(1)
    np.testing.assert_allclose(whole.ravel(), subject.predictions["probability"], atol=1e-5)
    # Held-out images and labels take no part in training.
    others = with_columns(dataset, site=np.where(np.isin(np.arange(160), rows), "arm", site))
    again = model.refit(others.take(subject.train_rows), np.arange(len(subject.train_rows)))
    torch.testing.assert_close(again.read_rows(dataset, rows), model.read_rows(dataset, rows))


@pytest.mark.parametrize(
    "names", [[""], ["train", "train", "test"], ["train", "validation", "train", "test"]]
)
def test_no_group_is_on_both_sides_and_validation_never_sees_the_test(table_dataset, names):
    rng = np.random.default_rng(0)
    groups = rng.integers(200, size=300)
    dataset = table_dataset(rng.choice(list("abc"), 300), groups, ["c"], np.resize(names, 300))
    test, validation = (choose_parts(dataset, split, "none") for split in ("test", "validation"))
    for sides in ([test.train, test.held_out], [validation.train, validation.held_out, test.held_out]):
        assert all(map(len, sides))
        assert not any(set(groups[a]) & set(groups[b]) for a, b in itertools.combinations(sides, 2))
    assert ("Left out" in test.account) == (names != [""])


def test_melanoma_is_known_by_its_name_or_by_a_setting(table_dataset):
    labels = ["MEL", "Non-melanoma", "melanocytic nevus", "nodular_melanoma", "not melanoma"]
    dataset = table_dataset(labels, range(5), [])
    for named, expected in (("", [1, 0, 0, 1, 0]), ("mel|Melanocytic Nevus", [1, 0, 1, 0, 0])):
        (task,) = as_binary(choose_columns(dataset, None, "", named))
        assert task.targets(dataset.table).tolist() == expected


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"streaks": ["absent"] * 139 + ["iregular"]}, {}, "139.*streaks value 'iregular'.*'irregular'"),
        ({"regression_structures": "yes"}, {}, "regression_structures value 'yes'"),
        ({"streaks": ""}, {}, "No training image has a label for 'streaks'"),
        ({"site": "arm"}, {"tasks": "label,site"}, "'site' has 1"),
        ({}, {"tasks": "label,streeks"}, "Unknown column 'streeks'"),
        ({}, {"tasks": "group"}, "Unknown column 'group'"),
        ({}, {"tasks": "label,diagnosis"}, "repeats diagnosis"),
        ({}, {"tasks": ""}, "1 to 32"),
        ({}, {"variant": "gates_off"}, "Did you mean 'gates-off'"),
        ({}, {"variant": "binary", "tasks": "streaks"}, "needs the diagnosis"),
        ({"label": ["a", "b"] * 70}, {"variant": "binary"}, "needs melanoma"),
        ({}, {"settings": {"melanoma": "mole"}}, "'mole'"),
        ({}, {"settings": {"tasks": 2}}, "Unknown setting"),
        ({}, {"settings": {"size": 1024}}, "Lower size"),
        ({"group": "one"}, {}, "takes 5 groups"),
    ],
)
def test_bad_input_is_named(cases, columns, options, message):
    with pytest.raises(MetadermError, match=message):
        train_checklist(with_columns(cases, **columns), **({"settings": TINY} | options))


def test_the_command_on_demo_trains_once(tmp_path):
    words = ["train", "checklist", "--dataset", "demo", "--set", "steps=2", "--out", str(tmp_path)]
    first, second = (CliRunner().invoke(app, words) for _ in range(2))
    assert first.exit_code == 0 and first.stdout == second.stdout
    assert "Training" in first.stderr and "Training" not in second.stderr
    study = read_study(next(tmp_path.glob("studies/*.json")))
    assert study.settings["tasks"] == ["diagnosis", "stripes", "dots", "rim", "lobes", "blur"]
