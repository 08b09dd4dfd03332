"""What a method's author does with results: choose settings, name rows, and read them as a table."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import metaderm as package
from metaderm import MetadermError, read_record, results_frame


@pytest.mark.parametrize(
    ("rule", "score"),
    [
        ("accuracy", lambda rows: rows["accuracy"].mean()),
        ("worst-accuracy", lambda rows: rows["accuracy"].min()),
    ],
)
def test_only_the_winner_on_validation_classes_meets_the_tail(run, rule, score):
    variants = {
        "raw": {"protonet.features": "raw"},
        "white": {"protonet.ridge": 1e-4},
        "soft": {"protonet.ridge": 9},
    }
    records = run(learner="protonet,lda", variants=variants, select=rule, seed=[0, 1], shots=[1, 2])
    stored = results_frame(map(read_record, Path("runs/records").glob("*-protonet-*")))
    validation, tail = (stored[stored["split"] == split] for split in ("validation", "test"))
    scores = {name: score(rows) for name, rows in validation.groupby("variant")}
    selection = records[0].selection
    assert selection.scores == pytest.approx(scores) and len(set(scores.values())) > 1
    assert set(tail["variant"]) == {selection.chosen} == {max(variants, key=scores.get)}
    assert (sorted(tail["seed"]), set(validation["seed"]), set(tail["chosen_among"])) == (
        [0, 0, 1, 1],
        {0},
        {3},
    )
    assert [record.selection for record in records if record.learner == "lda"] == [None] * 4
    assert len(list(Path("runs/records").glob("*-lda-*"))) == 4  # it had nothing to choose
    assert f"chosen among 3 settings by {rule}" in " ".join(package.format_results(records).split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select": "acuracy"}, "Did you mean"),
        ({"split": "validation"}, "leave out"),
        ({"variants": None}, "needs"),
    ],
)
def test_mistakes_in_selection_are_named(run, options, message):
    with pytest.raises(MetadermError, match=message):
        run(**{"select": "auc", "variants": {"a": {"ridge": 1}, "b": {}}} | options)


def test_a_display_name_changes_no_key_and_reaches_the_stored_record(run):
    (plain,) = run()
    (named,) = run(variants={"mine": {"display_name": "My Net"}})
    assert (named.key, named.name, read_record(plain.path).name) == (plain.key, "My Net", "My Net")
    assert {read_record(path).name for path in Path("runs/records").glob("*.json")} == {"My Net", ""}


def test_results_are_a_table_with_a_short_repr(stripes):
    records = package.bench(
        stripes(), learner="protonet,lda", backbone="plain", shots=1, episodes=2,
        settings={"size": 16, "steps": 0}, variants={"a": {"filters": [2]}, "b": {"filters": [3]}},
    )  # fmt: skip
    table = records.to_frame()
    assert list(table["accuracy"]) == [record.accuracy for record in records]
    assert table.query("learner == 'lda'").groupby("filters")["lda_shrinkage"].max().to_dict() == {
        (2,): 0.95,
        (3,): 0.95,
    }
    assert np.isnan(table.query("learner == 'protonet'")["lda_shrinkage"]).all()
    assert max(map(len, repr(records).splitlines())) < 100


def test_selection_never_sees_the_head_images_that_are_tested(run):
    variants = {"raw": {"protonet.features": "raw"}, "soft": {"protonet.ridge": 9}}
    with pytest.raises(MetadermError, match="head images that --with-head tests"):
        run(learner="protonet", variants=variants, select="accuracy", with_head=True)
    assert not list(Path("runs").rglob("*.json"))


@pytest.mark.parametrize("name", package.__all__)
def test_public_functions_document_their_arguments(name):
    public = getattr(package, name)
    functions = [public] if inspect.isfunction(public) else []
    if name == "Classifier":
        functions = [
            getattr(public, method) for method in ("fit", "fit_pixels", "classify", "predict", "save")
        ]
    for function in functions:
        described = (inspect.getdoc(function) or "").partition("Args:")[2]
        names = {
            word
            for line in re.findall(r"^ {4}([\w, *]+):", described, re.M)
            for word in re.findall(r"\w+", line)
        }
        assert inspect.signature(function).parameters.keys() - names - {"self"} == set()
