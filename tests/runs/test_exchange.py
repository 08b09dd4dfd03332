from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from metaderm import MetadermError, Sampling, bench, make_leaderboard, sample_episodes, score_predictions
from metaderm.data.tables.files import write_table
from metaderm.episodes.exchange import trainable_table
from metaderm.scoring.scores import Scores

DECLARED = {"learner": "mine", "pretraining": "none", "transductive": False}


@pytest.fixture
def exported(run, stripes):
    """One of our results, with its episodes and its predictions as another program would hand them back."""
    (record,) = run()
    pd.read_csv(next(Path("runs/episodes").iterdir()), dtype=str).to_csv("suite.csv", index=False)
    table = pd.read_csv(next(Path("runs/predictions").glob("*protonet*")), dtype=str)
    table.to_csv("mine.csv", index=False)
    return record, table, stripes()


def test_scored_predictions_make_the_same_record_and_join_the_same_board(exported):
    record, table, dataset = exported
    table.sample(frac=1, random_state=0).to_csv("mine.csv", sep=";", index=False)
    pd.read_csv("suite.csv", dtype=str).sample(frac=1, random_state=0).to_csv("suite.csv", index=False)
    for options in ({"suite": "suite.csv"}, {"shots": 2, "episodes": 6}):
        scored = score_predictions("mine.csv", dataset, **DECLARED, **options)
        assert scored.model_dump(include=set(Scores.model_fields), exclude={"calibration_error"}) == (
            record.model_dump(include=set(Scores.model_fields), exclude={"calibration_error"})
        )
    (board,) = make_leaderboard("runs").boards
    assert {entry.label: entry.rank for entry in board.entries} == {
        "untrained, plain": None,
        "protonet, plain": 1,
        "mine, external": 1,
        "color": None,
    }


def test_pretraining_and_transduction_are_recorded(exported):
    declared = {"learner": "color", "pretraining": "arrays", "transductive": True}
    scored = score_predictions("mine.csv", exported[2], suite="suite.csv", **declared)
    assert (scored.division, scored.saw_test_set) == ("pretrained, transductive", True)


def _with(table, row, **cells):
    table = table.copy()
    table.loc[row, list(cells)] = list(cells.values())
    return table


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop(5), "has no row for episode 0, image .*, class c"),
        (lambda t: t[t["episode"] != "5"], "add --episodes 5"),
        (lambda t: pd.concat([t, t.loc[[3]]]), r"row \d+: episode 0 already has c"),
        (lambda t: _with(t, 2, image="nobody.jpg"), "row 4: the dataset has no image nobody.jpg"),
        (lambda t: _with(t, 2, episode="9"), "row 4: there is no episode 9"),
        (lambda t: _with(t, 2, episode="x"), "row 4: episode is 'x'"),
        (lambda t: _with(t, 2, **{"class": "c0"}), "row 4: c0 is not a class of episode 0"),
        (lambda t: _with(t, 2, probability="1.5"), "row 4: '1.5' is not a probability"),
        (lambda t: _with(t, 2, probability="nan"), "row 4: 'nan' is not a probability"),
        (lambda t: _with(t, 2, probability=""), "row 4: '' is not a probability"),
        (lambda t: t.assign(probability="0.9"), "row 2: the probabilities for .* sum to 1.8"),
    ],
)
def test_bad_predictions_are_refused_with_the_row(exported, change, message):
    change(exported[1]).to_csv("mine.csv", index=False)
    with pytest.raises(MetadermError, match=rf"mine\.csv.*{message}"):
        score_predictions("mine.csv", exported[2], suite="suite.csv", **DECLARED)


def test_a_support_image_is_no_query(exported):
    _with(exported[1], 0, image=pd.read_csv("suite.csv", dtype=str)["image"][0]).to_csv(
        "mine.csv", index=False
    )
    with pytest.raises(MetadermError, match=r"row 2: .* is not a query of episode 0"):
        score_predictions("mine.csv", exported[2], suite="suite.csv", **DECLARED)


def test_bench_replays_a_suite_whether_or_not_it_can_draw_it(run, stripes):
    write_table(
        sample_episodes(stripes(), Sampling(shots=3, episode_seed=7), 8).table(stripes()), Path("s.csv")
    )
    (drawn,) = run(shots=3, episode_seed=7, episodes=8)
    assert run(suite="s.csv", episode_seed=7, episodes=None) == [drawn]
    (replayed,) = run(suite="s.csv", episodes=None)
    assert replayed.own_suite and replayed.suite != drawn.suite
    assert replayed.episode_accuracy == drawn.episode_accuracy


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: pd.concat([t, t.loc[[0]].assign(role="query")]), "episode 0 has .* twice"),
        (lambda t: t.drop(0), "episode 0 does not have 2 shots"),
        (lambda t: t[t["episode"] != "2"], "has no episode 2"),
        (lambda t: _with(t, 0, label="c0"), "does not label"),
        (lambda t: _with(t, 0, role="train"), "must be support or query"),
    ],
)
def test_a_bad_suite_is_refused(run, stripes, change, message):
    change(sample_episodes(stripes(), Sampling(shots=2), 6).table(stripes()).astype(str)).to_csv(
        "s.csv", index=False
    )
    with pytest.raises(MetadermError, match=rf"s\.csv.*{message}"):
        run(suite="s.csv")


def test_a_suite_may_not_test_on_the_head_or_share_lesions_under_strict(run, stripes):
    write_table(
        sample_episodes(stripes(), Sampling(shots=2, split="validation"), 6).table(stripes()), Path("s.csv")
    )
    with pytest.raises(MetadermError, match="not among the test images"):
        run(suite="s.csv")
    write_table(sample_episodes(stripes(), Sampling("imagewise", shots=2), 6).table(stripes()), Path("s.csv"))
    with pytest.raises(MetadermError, match="against --protocol strict"):
        run(suite="s.csv")


def test_trainable_images_share_no_group_with_their_folds_episodes(stripes):
    dataset = stripes()
    episodes = sample_episodes(dataset, Sampling(shots=2, split="validation"), 20)
    allowed, tested = trainable_table(dataset, episodes), episodes.table(dataset)
    for fold, rows in allowed.groupby("fold"):
        groups = tested["group"][tested["episode"] % len(episodes.folds) == fold]
        assert len(rows) == 28 and not np.isin(rows["group"], groups).any()
        assert not set(rows["label"]) & set(dataset.tail)


def test_the_clinic_floor_is_a_vote_on_the_source(stripes):
    dataset = stripes()
    sources = np.random.default_rng(0).integers(2, size=len(dataset)) + (dataset.table["label"] == "c1")
    dataset = replace(dataset, name="isic2018", table=dataset.table.assign(source=sources.astype(str)))
    _, record = bench(dataset, learner="color", shots=3, episodes=30)
    episodes, sources = sample_episodes(dataset, Sampling(shots=3), 30), np.array(sources)
    votes = (sources[episodes.query][:, :, None, None] == sources[episodes.support][:, None]).sum(2)
    assert record.learner == "clinic"
    assert record.accuracy == pytest.approx((votes.argmax(2) == episodes.target).mean())
