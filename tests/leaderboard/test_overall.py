import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import rankdata

from metaderm import MetadermError, format_leaderboard, make_leaderboard
from metaderm.leaderboard.collect import collect
from metaderm.leaderboard.reference import read_reference
from metaderm.results.benchmark import find_benchmark

RESULTS = Path(__file__).parents[2] / "results"
NETWORKS = "convnext+dinov2+siglip"


def table_of(*sources, **options):
    """The overall table's rows by method and column, and all its notes."""
    (section,) = make_leaderboard(sources, benchmark="rare-skin", **options).tables()
    (table,) = section.exhibits
    rows = {
        row[0]: dict(zip(table.columns, row, strict=True)) for row in table.rows if not isinstance(row, str)
    }
    return rows, " ".join([*table.notes, *section.notes])


@pytest.fixture(scope="module")
def ours():
    return read_reference()


@pytest.fixture
def mine(ours):
    """A user's records on our copy of ISIC 2018."""

    def make(**changes):
        chosen = [
            r for r in ours if (r.dataset, r.learner, r.ways, r.backbone) == ("isic2018", "best", 2, NETWORKS)
        ]
        described = {"learner": "mine", "saw_test_set": False} | changes
        return [r.model_copy(update={"key": f"{r.key}{changes}"} | described) for r in chosen]

    return make


def test_the_first_version_never_changes():
    benchmark = find_benchmark("rare-skin@1")
    assert benchmark.ways == {
        "isic2018": (2, 3), "milk10k": (2, 10), "fitzpatrick17k": (2, 7), "derm7pt": (2, 4), "sd198": (2, 10),
        "pad-ufes-20": (2,),
    }  # fmt: skip
    assert (benchmark.shots, benchmark.episodes, benchmark.protocol) == ((1, 5), 600, "strict")
    with pytest.raises(MetadermError, match="Did you mean 'rare-skin"):
        find_benchmark("rare_skin")


def test_means_and_ranks_weigh_each_dataset_the_same(result):
    isic, other = (replace(result.dataset, name=name, caveats=()) for name in ("isic2018", "milk10k"))
    tasks = [(isic, 1), (isic, 5), (other, 1)]
    skills = {"a": (2, 0.5, 1), "bb": (1, 1, 1), "c": (0.5, 2, 1)}  # a and c tie on the last task
    scores = np.array([
        [result(name, skills[name][n], k, 600, dataset=data).accuracy for n, (data, k) in enumerate(tasks)]
        for name in skills
    ])  # fmt: skip
    result("partial", 3, 1, 600, dataset=other), result("short", 3, 1, 50, dataset=isic)
    rows, notes = table_of(result.folder, baseline="bb")
    weights = [0.25, 0.25, 0.5]
    for name, accuracy, rank in zip(
        skills, scores @ weights, rankdata(-scores, axis=0) @ weights, strict=True
    ):
        assert rows[f"{name}, net"]["mean accuracy"].value == pytest.approx(accuracy, abs=1e-5)
        assert rows[f"{name}, net"]["mean rank"].value == pytest.approx(rank)
    assert rows["a, net"]["difference"].value == pytest.approx((scores[0] - scores[1]) @ weights, abs=1e-5)
    assert rows["partial, net"]["mean accuracy"] is None and rows["partial, net"]["MILK10k"]
    assert "No mean for partial, net: not run on isic2018." in notes
    assert "no results for isic2018 3-way, milk10k 2-way 5-shot, milk10k 10-way, fitzpatrick17k," in notes
    assert "short, net" not in rows and "fewer than 600 episodes were run: 1 record" in notes
    with pytest.raises(MetadermError, match="has not run all the tasks"):
        table_of(result.folder, baseline="partial")


def test_an_interval_narrows_with_another_dataset_but_not_with_the_same_lesions(mine):
    def width(*records):
        figure = make_leaderboard(records).overall
        return (accuracy := figure.accuracy(figure.methods[0])).high - accuracy.value

    one = mine()[0]
    shots = 6 - one.shots
    again = one.model_copy(
        update={
            "key": "again",
            "shots": shots,
            "sampling": replace(one.sampling, shots=shots),
            "suite": "again",
        }
    )
    elsewhere = one.model_copy(update={"key": "elsewhere", "dataset": "milk10k"})
    assert width(one, again) == pytest.approx(one.accuracy_interval.groups, rel=0.01)
    assert width(one, elsewhere) == pytest.approx(one.accuracy_interval.groups / 2**0.5, rel=0.02)


def test_a_new_method_lands_beside_ours_on_the_same_data(mine):
    rows, notes = table_of(*mine(name="Mine"))
    assert rows["Mine"]["mean accuracy"].value == rows[f"best, {NETWORKS} (?)"]["mean accuracy"].value
    assert rows["protonet, p4m"]["mean rank"] and "MILK10k" not in rows["Mine"]
    assert "come with metaderm are added for bdcspn, best," in notes


def test_a_users_run_of_our_method_stands_for_ours(mine):
    rows, _ = table_of(*mine(learner="best", models=("again",), train_seconds=77))
    assert [row["training (s)"] for name, row in rows.items() if NETWORKS in name] == [77]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"caveats": (), "pixels": "x"}, "(yours: complete copy; ours: reduced copy)"),
        ({"pixels": "x"}, "The tail's images differ"),
        ({"head_pixels": "x"}, "The head's images"),
        ({"dataset_revision": 99}, "revisions of the dataset (yours: 99;"),
    ],
)
def test_on_other_data_it_says_why_ours_are_not_there(mine, changes, reason):
    rows, notes = table_of(*mine(name="Mine", **changes))
    assert list(rows) == ["Mine"] and reason in notes


def test_copies_are_never_mixed_and_changed_data_does_not_count(mine):
    records = [
        *mine(name="Mine"),
        *mine(name="Resized", pixels="x"),
        *mine(name="Easy", caveats=("relabelled",)),
    ]
    rows, notes = table_of(*records)
    assert "Mine" in rows and not {"Resized", "Easy"} & set(rows)
    assert "another copy of isic2018: Resized" in notes and "the data was changed (relabelled)" in notes


def test_our_results_need_no_folder(metaderm):
    assert "protonet, p4m" in metaderm("leaderboard", "--benchmark", "rare-skin")


def test_all_that_is_made_from_the_committed_records_is_current(ours):
    """If this fails, run: python results/update.py"""
    update, records = runpy.run_path(str(RESULTS / "update.py")), collect([RESULTS / "records"]).records
    assert update["reference"](records) == ours
    for path, text in update["pages"](records).items():
        assert path.read_text(encoding="utf-8") == text
        row = format_leaderboard(make_leaderboard([], benchmark="rare-skin"), "markdown").splitlines()[5]
        assert "±" in row and row in text
