import json
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

from metaderm import MetadermError, bench, format_results, read_record
from metaderm.compute import Compute
from metaderm.config.settings import assignment, flatten, preset_settings, sweep
from metaderm.learners.method import resolve_method
from metaderm.results.records import JobsFailed
from metaderm.runs import evaluate, prepare
from metaderm.runs.prepare import Preparation
from metaderm.store.cache import clear_cache
from metaderm.store.layout import predictions_path
from metaderm.store.weights import load_weights

THREE = ("reptile", "protonet", "finetune")


def numbers(records):
    return [(r.key, r.accuracy, r.auc, r.calibration_error, r.training_curve) for r in records]


def record_file(record, out="runs"):
    return next(Path(out, "records").glob(f"*{record.key[:12]}.json"))


def test_noise_scores_chance(run, stripes):
    def noise(pixels, _):
        pixels[:] = np.random.default_rng(1).integers(256, size=pixels.shape)

    for record in run(stripes(images=80, change=noise), THREE, episodes=30):
        assert abs(record.accuracy - 0.5) < 0.07


def test_saved_predictions_give_the_recorded_accuracy(run):
    (record,) = run()
    listing = pd.read_csv(f"runs/episodes/{record.listing}.csv.gz")
    predictions = pd.read_csv(predictions_path(record_file(record)))
    guesses = predictions.loc[predictions.groupby(["episode", "image"]).probability.idxmax()]
    joined = listing[listing.role == "query"].merge(guesses, validate="1:1", how="left")
    scores = [balanced_accuracy_score(rows.label, rows["class"]) for _, rows in joined.groupby("episode")]
    assert np.mean(scores) == pytest.approx(record.accuracy)
    assert read_record(record_file(record)) == record


def test_the_same_seed_gives_the_same_numbers(run):
    first = run(learner=THREE, out="a")
    clear_cache()
    assert numbers(run(learner=THREE, out="b")) == numbers(first)
    assert run(out="a", seed=1)[0].calibration_error != first[1].calibration_error


def test_a_repeat_computes_nothing(run, monkeypatch, capsys):
    first = run()
    monkeypatch.setattr(evaluate, "solve", None)
    assert run() == first
    assert "answered from the store" in capsys.readouterr().err
    clear_cache()
    assert run() == first


def test_shots_and_heads_share_one_training(run):
    run(learner="finetune,simpleshot,logistic", shots="1,2")
    assert len(list(Path("runs/models/training").glob("*.safetensors"))) == 1 + 1  # and the initial weights


@pytest.mark.parametrize("split", ["test", "validation"])
def test_tail_pixels_do_not_reach_what_is_learned(run, stripes, split):
    def blank_tail(pixels, labels):
        pixels[labels % 2 == 1] //= 2

    plain, changed = (
        run(stripes(change=c), THREE, split=split, out=o) for c, o in ((None, "a"), (blank_tail, "b"))
    )
    for before, after in zip(plain, changed, strict=True):
        assert (before.key == after.key) == (split == "validation")
        ours, theirs = (load_weights(prepare.model_path(Path(out), before.models[0]))[0] for out in "ab")
        assert all(ours[name].equal(theirs[name]) for name in ours)


def test_a_changed_head_image_or_label_is_a_new_training(run, stripes):
    def one_pixel(pixels, _):
        pixels[0, 0, 0] ^= 1

    dataset = stripes()
    relabelled = replace(dataset, table=dataset.table.assign(label=["c2", *dataset.table.label[1:]]))
    assert len({run(variant)[0].models for variant in (dataset, stripes(change=one_pixel), relabelled)}) == 3


def other_value(value):
    words = {
        "statistics": "last",
        "muon": "adam",
        "adam": "sgd",
        "sgd": "adam",
        "cosine": "linear",
        "linear": "cosine",
    }
    words |= {"whitened": "raw", "stored": "support", "prototypes": "learned"}
    words |= {"decorrelated": "raw", "classifier": "all"}
    if isinstance(value, list):
        return value[:1] * 2
    return (
        words[value]
        if isinstance(value, str)
        else not value
        if isinstance(value, bool)
        else (2 * value or 2)
        if isinstance(value, int)
        else value / 2 + 0.01
    )


@pytest.mark.parametrize("learner", THREE)
def test_every_setting_is_in_the_key(learner):
    several_views = {"views": 2, "zooms": [1, 0.5]}  # or pairing them would change nothing
    method = resolve_method(learner, layers=[several_views])
    settings = {name: value for name, value in method.settings.items() if name != "pretraining"}
    changed = [
        resolve_method(learner, layers=[several_views, {name: other_value(v)}]).key
        for name, v in settings.items()
    ]
    assert len({method.key, *changed}) == len(changed) + 1 > 20


@pytest.mark.parametrize("learner", THREE)
def test_every_setting_of_the_network_and_its_recipe_is_in_the_trainings_key(stripes, learner):
    def key(**changes):
        method = resolve_method(learner, layers=[changes])
        return Preparation(method, dataset, np.arange(20), 0, 0, Compute()).training_key

    dataset, method = stripes(), resolve_method(learner)
    settings = flatten(method.backbone) | flatten(method.learner.recipe)
    changed = [
        key(**{name: other_value(usual)})
        for name, usual in settings.items()
        if name not in ("pretraining", "views", "zooms", "pair_views")
    ]
    assert len({key(), *changed}) == len(changed) + 1 > 15


@pytest.mark.parametrize(
    "option",
    [
        {"protocol": "imagewise"},
        {"queries": 2},
        {"episode_seed": 1},
        {"episodes": 5},
        {"ways": 3},
        {"seed": 1},
        {"split": "validation"},
        {"settings": {"precision": "bfloat16"}},
    ],
)
def test_every_option_is_in_the_key(run, option):
    assert run()[0].key != run(**option)[0].key


def test_a_stopped_test_resumes(run, monkeypatch):
    run = partial(run, learner="finetune", settings={"adapt_layers": "all"})
    expected, solve, solved = run(out="whole"), evaluate.solve, []

    def stop_after_four(*arguments):
        for batch in solve(*arguments):
            solved.append(batch)
            yield batch
            if len(solved) == 4:
                raise KeyboardInterrupt

    monkeypatch.setattr(evaluate, "solve", stop_after_four)
    with pytest.raises(KeyboardInterrupt):
        run()
    assert numbers(run()) == numbers(expected)
    assert len(solved) == 6 + 2  # each floor takes one batch


@pytest.mark.parametrize("pattern", ["records/*.json", "models/**/*.safetensors"])
def test_truncated_files_are_rebuilt(run, pattern):
    expected = run()
    for file in [*Path("runs").glob(pattern), *Path("runs/records").glob("*.json")]:
        file.write_bytes(file.read_bytes()[:100])
    assert numbers(run()) == numbers(expected)


def test_a_newer_record_is_refused_and_kept(run):
    file = record_file(run()[0])
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))
    with pytest.raises(MetadermError, match="newer metaderm"):
        run()
    assert json.loads(file.read_text())["format"] == 99


def test_a_failed_job_stops_no_other(run):
    with pytest.raises(JobsFailed, match=r"finetune.*diverged") as failure:
        run(
            learner="finetune,protonet",
            settings={"finetune.lr": 1e9, "finetune.weight_decay": 1e9, "finetune.optimizer": "sgd"},
        )
    assert [record.learner for record in failure.value.records] == ["protonet", "color", "untrained"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learner": "protonett"}, "Did you mean 'protonet'"),
        ({"settings": {"stepz": 1}}, "Did you mean 'steps'"),
        ({"settings": {"reptile.steps": 1}}, "Unknown section"),
        ({"settings": {"lr": -1}}, "lr cannot be -1"),
        ({"settings": {"pretraining": "x"}}, "random weights"),
        ({"backbone": "18"}, "Unknown backbone"),
        ({"shots": "2,7"}, "--shots 6"),
        ({"ways": 4}, "--ways 3"),
        ({"shots": "x"}, "--shots must be"),
        ({"episodes": 0}, "--episodes must be"),
        ({"device": "tpu"}, "not available"),
    ],
)
def test_mistakes_stop_before_any_training(run, options, message):
    with pytest.raises(MetadermError, match=message):
        run(**options)
    assert not Path("runs/models").exists()


def test_variants_from_a_file(stripes):
    Path("sweep.toml").write_text(
        "size = 16\nsteps = 1\n[variants.a]\nfilters = [2]\n[variants.b.protonet]\nsteps = 2"
    )
    records = bench(stripes(), learner="protonet", backbone="plain", shots=1, episodes=2, config="sweep.toml")
    assert [(r.variant, r.settings.get("steps")) for r in records] == [
        ("a", 1),
        ("b", 2),
        ("", None),
        ("a", None),
        ("b", None),
    ]
    assert "--set 'filters=[2]'" in records[0].command
    assert shlex.split(records[0].command)[:2] == ["metaderm", "bench"]


def test_variants_keep_the_part_of_their_names_that_matters(run):
    records = run(learner="protonet,finetune", variants=sweep(["steps=1,2", "adapt_steps=1,2"]))
    assert [record.variant for record in records][:3] == ["steps=1", "steps=2", "steps=1 adapt_steps=1"]


def test_other_weights_from_the_same_recipe_get_their_own_embeddings(run, monkeypatch):
    (first,) = run(out="a")
    monkeypatch.setattr(
        prepare, "train", lambda *_: (np.zeros(3), 0.0)
    )  # as a GPU's rounding might, writ large
    assert run(out="b")[0].calibration_error != first.calibration_error


def test_lists_of_values_make_a_grid():
    variants = sweep(["filters=[2,4],[8]", "reptile.lr=0.5", "features=raw,centered"])
    assert len(variants) == 4
    assert variants["filters=[8] features=raw"] == {"filters": [8], "reptile.lr": 0.5, "features": "raw"}
    for value in ([1, 2], 0.5, True, "raw", "a, b", "12"):
        assert sweep([assignment("x", value)]) == {"": {"x": value}}


@pytest.mark.parametrize("preset", ["quick", "standard", "paper"])
def test_presets_name_only_real_settings(preset):
    from metaderm.learners.method import check_settings

    backbones = ("plain", "p4", "p4m", "c8", "d8", "conv4")
    methods = [
        resolve_method(name, b, preset_settings(preset)) for name in (*THREE, "fomaml") for b in backbones
    ]
    check_settings(methods, [preset_settings(preset)])
    assert preset != "paper" or (methods[2].backbone.filters, methods[2].backbone.size) == ((32,) * 6, 224)


def test_the_clinics_question(run, stripes):
    (record,) = records = run(stripes(images=40), ways="all", with_head=True)
    assert (record.ways, len(record.per_class)) == (7, 7)
    assert 0 <= record.common_called_rare <= 1
    assert all(word in format_results(records) for word in ("top-3", "common as rare", "Sensitivity"))
