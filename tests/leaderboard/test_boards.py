import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from metaderm import MetadermError, format_leaderboard, format_results, make_leaderboard
from metaderm.scoring.paired import shared_ranks


def ranks(board):
    return {entry.label: entry.rank for entry in board.entries}


def test_results_that_cannot_be_told_apart_share_a_rank(result):
    for learner, skill in (("a", 2), ("bb", 2), ("ccc", 0.5)):
        result(learner, skill)
    (board,) = make_leaderboard(result.folder).boards
    assert ranks(board) == {"a, net": 1, "bb, net": 1, "ccc, net": 3}


def test_divisions_are_ranked_apart_and_floors_not_at_all(result):
    result("a", 0.5)
    result("bb", 2, pretraining="ImageNet")
    result("ccc", 1, transductive=True)
    result("color", 3)
    (board,) = make_leaderboard(result.folder).boards
    assert [(entry.first.division, entry.rank) for entry in board.entries] == [
        ("from scratch", 1), ("from scratch, transductive", 1), ("pretrained", 1), ("floor", None),
    ]  # fmt: skip
    assert ranks(make_leaderboard(result.folder, learner="a").boards[0]) == {"a, net": 1, "color": None}


def test_other_episodes_protocols_and_pixels_are_other_boards(result):
    pictures = result.dataset.pictures
    head_changed = np.where(result.dataset.table["label"] == "common", 119, np.arange(120))
    result("a", 1)
    result("a", 1, sampling={"episode_seed": 1})
    result("a", 1, sampling={"protocol": "imagewise"})
    result("a", 1, dataset=replace(result.dataset, pictures=pictures.take(np.arange(120)[::-1])))
    result("a", 1, dataset=replace(result.dataset, pictures=pictures.take(head_changed)))
    boards = make_leaderboard(result.folder).boards
    assert len({board.title for board in boards}) == len(boards) == 5


def test_seeds_give_a_mean_and_a_spread_and_a_shorter_run_is_no_new_seed(result):
    records = [result("a", 1, seed=seed) for seed in range(3)]
    result("a", 1, count=40)
    (entry,) = make_leaderboard(result.folder).boards[0].entries
    accuracies = [record.accuracy for record in records]
    assert entry.accuracy.value == pytest.approx(np.mean(accuracies), abs=1e-5)
    assert entry.accuracy.spread == pytest.approx(np.std(accuracies, ddof=1), abs=1e-5)
    assert "--seed 0,1,2" in format_leaderboard(make_leaderboard(result.folder))


def test_a_difference_is_taken_on_the_episodes_that_both_ran(result):
    long, short = result("a", 2, count=600), result("bb", 1, count=70)
    (value,) = make_leaderboard(result.folder).boards[0].differences("bb, net").values()
    assert value.value == pytest.approx(np.mean(long.episode_accuracy[:70]) - short.accuracy, abs=1e-5)
    assert value.mark == "*"


def test_rows_are_labelled_by_what_differs(result):
    result("a", 1, settings={"lr": 0.1, "steps": 5})
    result("a", 1, settings={"lr": 0.2, "steps": 5})
    result("a", 1, settings={"lr": 0.3, "steps": 1}, preset="quick")
    result("bb", 1, user_files="0001")
    result("bb", 1, user_files="beef")
    assert set(ranks(make_leaderboard(result.folder).boards[0])) == {
        "a, net, standard, lr=0.1", "a, net, standard, lr=0.2", "a, net, quick",
        "bb, net, files=0001", "bb, net, files=beef",
    }  # fmt: skip
    with pytest.raises(MetadermError, match="could be"):
        format_leaderboard(make_leaderboard(result.folder, baseline="a"))
    with pytest.raises(MetadermError, match="Unknown baseline"):
        make_leaderboard(result.folder, baseline="z")


def test_superseded_revisions_are_hidden(result):
    result("a", 3, revisions={"learner": 1})
    newer = result("a", 1, revisions={"learner": 2})
    found = make_leaderboard(result.folder)
    assert [entry.first for entry in found.boards[0].entries] == [newer]
    assert "superseded by a later revision: 1 record" in format_leaderboard(found)
    assert len(make_leaderboard(result.folder, superseded=True).boards[0].entries) == 2


def test_a_damaged_record_is_named_and_a_newer_one_refused(result, capsys):
    result("a", 1)
    (path,) = result.folder.rglob("*.json")
    content = json.loads(path.read_text())
    path.with_name("cut.json").write_text(path.read_text()[:500])
    path.with_name("short.json").write_text(json.dumps(content | {"key": "k", "episode_accuracy": [1]}))
    assert "damaged: cut.json, short.json" in format_leaderboard(make_leaderboard(result.folder))
    assert str(path.with_name("cut.json")) in capsys.readouterr().err
    path.with_name("new.json").write_text(json.dumps(content | {"format": 99}))
    with pytest.raises(MetadermError, match=r"new\.json has format 99, from a newer metaderm"):
        make_leaderboard(result.folder)


def test_published_figures_stand_beside_ours_without_a_rank(result):
    result("a", 1, shots=5)
    Path("more.csv").write_text(
        "My figures\nCitation;Method;Dataset;Protocol;Ways;Shots;Accuracy\n"
        "X 2026;Big;ISIC2018;theirs;2;5;99,5 %\n"
    )
    table = make_leaderboard(result.folder, published=["more.csv"]).tables()[0].exhibits[0]
    rows = {row[1]: row for row in table.rows if not isinstance(row, str)}
    assert rows["a, net"][0] == 1
    assert (rows["Big (X 2026)"][0], rows["Big (X 2026)"][4].value) == (None, 0.995)
    assert rows["Big (X 2026)"][-1] == "Protocol: theirs"
    assert rows["Reptile, G (Mahajan et al., 2020)"][4].value == pytest.approx(0.821)
    Path("more.csv").write_text(
        "citation,method,dataset,protocol,ways,shots,accuracy\nX,Y,isic2018,p,2,5,0.9\n"
    )
    with pytest.raises(MetadermError, match=r"more\.csv, row 2: accuracy must be in percent"):
        make_leaderboard(result.folder, published=["more.csv"])


def test_a_pivot_has_methods_as_rows_and_datasets_and_shots_as_columns(result):
    other = replace(result.dataset, name="other")
    expected = [result("a", 1, shots, dataset=data) for data in (result.dataset, other) for shots in (2, 4)]
    (table,) = make_leaderboard(result.folder, pivot=True).tables()[0].exhibits
    assert table.columns == [
        "method",
        "isic2018, 2-shot",
        "isic2018, 4-shot",
        "other, 2-shot",
        "other, 4-shot",
    ]
    assert [cell.value for cell in table.rows[1][1:]] == [record.accuracy for record in expected]


def test_a_baseline_is_one_method_on_every_board(result):
    result("a", 1, shots=1, backbone="wide"), result("a", 1, shots=2, backbone="deep")
    with pytest.raises(MetadermError, match="could be 'a, deep', 'a, wide'"):
        make_leaderboard(result.folder, baseline="a")
    assert "Differences from a, deep " in format_leaderboard(make_leaderboard(result.folder, baseline="deep"))


def test_a_display_name_is_shown_and_accepted(result):
    records = [result("a", 2, name="Ours, large"), result("bb", 1)]
    assert set(ranks(make_leaderboard(result.folder).boards[0])) == {"Ours, large", "bb, net"}
    assert "\nOurs, large  net " in format_results(records)
    for given in ("Ours, large", "a"):
        assert list(ranks(make_leaderboard(result.folder, learner=given).boards[0])) == ["Ours, large"]
        assert make_leaderboard(result.folder, baseline=given).baseline == "Ours, large"


def test_methods_that_share_a_display_name_are_told_apart(result):
    records = [result("a", 1, name="X"), result("bb", 1, name="X")]
    result("ccc", 1, name="Y", settings={"lr": 1}), result("ccc", 1, name="Y", settings={"lr": 2})
    result("d", 1, name="Z", backbone="wide"), result("d", 1, name="Z", backbone="deep")
    result("e", 1), result("f", 1, name="e, net"), result("color", 1), result("g", 1, name="color")
    assert set(ranks(make_leaderboard(result.folder).boards[0])) == {
        "X (a)", "X (bb)", "Y, lr=1", "Y, lr=2", "Z, wide", "Z, deep", "e, net", "e, net (f)", "color",
        "color (g)",
    }  # fmt: skip
    assert "X (a) " in format_results(records) and "X (bb) " in format_results(records)


def test_a_record_from_before_a_setting_existed_is_the_method_without_it(result):
    result("a", 1, settings={"lr": 1}), result("a", 1, shots=2, settings={"lr": 1, "lora": 0})
    assert [set(ranks(board)) for board in make_leaderboard(result.folder).boards] == [{"a, net"}] * 2
    result("a", 1, settings={"lr": 1, "lora": 8})
    assert set(ranks(make_leaderboard(result.folder).boards[0])) == {"a, net, lora=0", "a, net, lora=8"}


def test_rows_follow_their_accuracy_and_so_do_ranks(result):
    # The first two share their noise, so their small difference is certain. The third's is not.
    result("a", 1.05), result("b", 1.0)
    result("noisy", 0.95)
    (board,) = make_leaderboard(result.folder).boards
    records = [entry.records for entry in board.entries]
    assert shared_ranks(records, 100) == [1, 2, 1]
    assert ranks(board) == {"a, net": 1, "b, net": 1, "noisy, net": 1}
    assert [entry.label for entry in board.entries] == ["a, net", "b, net", "noisy, net"]
