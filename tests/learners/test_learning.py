"""Training has to earn its place: the same network, readout and whitening do much without it."""

import pytest

from metaderm import bench, format_results

THREE = ("reptile", "protonet", "finetune")


def accuracies(**settings):
    records = bench("demo", ways=5, shots=5, settings=settings)
    assert len({record.listing for record in records}) == 1
    return {record.learner: record.accuracy for record in records}


def test_every_learner_beats_its_untrained_network():
    scores = accuracies()
    assert min(scores[name] for name in THREE) > scores["untrained"] + 0.03


def test_without_steps_every_learner_is_the_untrained_floor():
    scores = accuracies(steps=0, adapt_steps=0)
    assert [scores[name] for name in THREE] == pytest.approx([scores["untrained"]] * 3, abs=1e-3)


def test_each_network_and_space_gets_its_own_floor(stripes):
    settings = {"size": 16, "filters": [2], "steps": 1, "simpleshot.readout": "layers"}
    records = bench(
        stripes(), learner="protonet,finetune,simpleshot,protonet-paper", backbone="plain,p4m", shots=1,
        seed=[0, 1], episodes=4, settings=settings,
    )  # fmt: skip

    def network(record):
        names = ("filters", "readout", "features", "input_colors", "filter_mean")
        return record.backbone, record.seed, *(str(record.settings[name]) for name in names)

    floors = [network(record) for record in records if record.learner == "untrained"]
    assert sorted(floors) == sorted({network(record) for record in records if not record.is_floor})
    assert len(floors) == 3 * 2 * 2
    text = " ".join(format_results(records).split())
    assert "a contrastive loss" in text and "run finetune-paper and protonet-paper" in text


def test_a_limit_on_adapted_episodes_holds_for_the_whole_table(stripes):
    settings = {"size": 16, "filters": [2], "steps": 1}
    for limit, expected in (({}, 600), ({"adapt_episodes": 3}, 3)):
        records = bench(stripes(), backbone="plain", shots=1, settings=settings | limit)
        assert {record.episodes for record in records} == {expected}
