import json
from dataclasses import replace
from pathlib import Path

import pytest

TINY = ["--learner", "protonet", "--backbone", "plain", "--set", "size=16", "--set", "steps=2"]


@pytest.fixture
def at_hand(stripes, monkeypatch):
    """A copy of ISIC 2018 with two tail classes, and an empty folder for Derm7pt."""
    from metaderm.results import request

    small, load = (
        replace(stripes(classes=5, copies="ignore"), name="isic2018", caveats=()),
        request.read_dataset,
    )
    monkeypatch.setattr(
        request, "read_dataset", lambda name, data: small if name == small.name else load(name, data)
    )
    for name in ("isic2018", "derm7pt"):
        Path("data", name).mkdir(parents=True)


def test_a_benchmark_runs_what_it_can_and_says_what_is_missing(at_hand, metaderm, monkeypatch):
    monkeypatch.setattr("metaderm.runs.at_hand.note", (notes := []).append)
    words = ["bench", "--benchmark", "rare-skin", "--data", "data", "--shots", "1", *TINY]
    records = json.loads(metaderm(*words, "--json"))
    assert {(r["dataset"], r["ways"], r["shots"], r["episodes"]) for r in records} == {
        ("isic2018", 2, 1, 600)
    }
    assert "Running 1 of the 22 tasks" in notes[0]
    assert all(f"\n  {name}: " in notes[0] for name in ("isic2018 3-way", "derm7pt", "sd198", "milk10k"))
    table = metaderm(*words).partition("rare-skin@1: accuracy on 1 of its 22 tasks")[2]
    assert "protonet, plain" in table and "Our results on isic2018 cannot stand beside yours" in table


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--episodes 5 --tail a,b --split validation", "Leave out --split, --episodes, --tail."),
        ("--dataset demo", "has no --dataset demo"),
        ("--dataset isic2018 --ways 10", "has no --ways 10 here, only 2, 3"),
        ("", "No task of rare-skin@1 can be run.\n  isic2018: Run `metaderm data fetch"),
    ],
)
def test_what_is_not_the_benchmark_is_refused(metaderm, words, message):
    assert message in metaderm("bench", "--benchmark", "rare-skin", *words.split())


def test_only_changed_settings_are_printed_unless_all_are_asked_for(run, capsys):
    run()
    assert "steps=3" in (brief := capsys.readouterr().err) and "rotation=" not in brief
    run(show_settings=True)
    assert "rotation=" in capsys.readouterr().err


def test_the_help_is_grouped_by_topic(metaderm):
    text = metaderm("bench", "--help")
    topics = [
        text.index(word)
        for word in ("What to run:", "--benchmark", "Episodes:", "--queries", "Where it runs:")
    ]
    assert topics == sorted(topics) and text.count("--sheet") == 1
