import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, hypergeom
from sklearn.metrics import roc_auc_score

from benchmarks.accuracy.skin_tone import simulated
from metaderm import MetadermError, audit_breakdown, audit_skin_tone
from metaderm.audits.attributes import Bins, attribute_bins
from metaderm.audits.breakdown.gap import gap_p_value
from metaderm.audits.breakdown.outcomes import outcomes_from
from metaderm.audits.breakdown.scores import accuracy_interval, break_down, verdict
from metaderm.scoring.value import Value


@pytest.fixture
def judged(table_dataset):
    """A classifier's outcomes on 300 images of three classes, with tied probabilities."""
    rng = np.random.default_rng(0)
    target = rng.choice(3, 300, p=[0.6, 0.3, 0.1])
    scores = rng.integers(1, 5, (300, 3)) + 2 * np.eye(3)[target]
    probabilities, names = scores / scores.sum(1, keepdims=True), np.array(list("abc"))
    rows = np.arange(300).repeat(3)
    columns = {"episode": 0, "row": rows, "label": names[target[rows]], "class": np.tile(names, 300)}
    table = pd.DataFrame(columns | {"probability": probabilities.ravel()})
    return outcomes_from(table_dataset(names[target], np.arange(300), ["c"]), table), target, probabilities


def test_a_bins_figures_agree_with_scikit_learn_and_thin_bins_get_none(judged):
    outcomes, target, probabilities = judged
    names = np.repeat(["big", "small", "thin", ""], [200, 70, 19, 11])
    values, (table, _) = break_down(outcomes, Bins("site", names), 20)
    right = pd.Series(probabilities.argmax(1) == target)
    for name in ("big", "small"):
        chosen = names == name
        auc = roc_auc_score(target[chosen], probabilities[chosen], multi_class="ovr", average="weighted")
        assert values[f"auc/site/{name}"].value == pytest.approx(auc)
        assert values[f"accuracy/site/{name}"].value == pytest.approx(right[chosen].mean())
        expected = right[names != ""].groupby(target[names != ""]).mean()[target[chosen]].mean()
        assert values[f"gap/site/{name}"].value == pytest.approx(right[chosen].mean() - expected)
    assert table.rows[2] == ["thin", 19, 19, *["too few"] * 4] and table.rows[3][:3] == ["none", 11, 11]
    assert not any("thin" in name for name in values)


def test_resampled_auc_equals_that_of_repeated_images(judged):
    outcomes, target, probabilities = judged
    counts = np.random.default_rng(1).poisson(1, 300)
    rows = np.arange(300).repeat(counts)
    expected = roc_auc_score(target[rows], probabilities[rows], multi_class="ovr", average="weighted")
    assert outcomes.auc_of(np.ones(300, bool))(counts) == pytest.approx(expected)


@pytest.mark.parametrize("hits", [0, 130, 200])
def test_the_interval_is_wilsons_and_repeats_do_not_narrow_it(hits):
    right, groups = 1.0 * (np.arange(200) < hits), np.arange(200)
    once = accuracy_interval(right, np.ones(200), groups)
    assert (once.low, once.high) == pytest.approx(
        binomtest(hits, 200).proportion_ci(method="wilson"), abs=1e-3
    )
    often = accuracy_interval(50 * right.repeat(2), np.full(400, 50), groups.repeat(2))
    assert (often.low, often.high) == pytest.approx((once.low, once.high))


def test_with_one_class_the_gap_test_is_an_exact_test():
    right, bins = np.repeat([1, 0, 1, 0], [16, 4, 10, 10]), np.repeat([0, 1], 20)
    found = gap_p_value(right, np.ones(40), bins, np.zeros(40), np.arange(40), permutations=20_000)
    assert found == pytest.approx(2 * hypergeom.sf(15, 40, 26, 20), abs=0.01)
    assert gap_p_value(right, np.ones(40), bins, bins, np.arange(40)) is None
    assert gap_p_value(np.ones(40), np.ones(40), bins, np.zeros(40), np.arange(40)) == 1


def test_the_gap_test_holds_its_level_when_only_the_class_mix_differs_and_finds_a_real_gap():
    def rejections(trials, **case):
        rng = np.random.default_rng(1)
        return np.mean(
            [gap_p_value(*simulated(rng, 30, **case), permutations=99) <= 0.05 for _ in range(trials)]
        )

    assert 0.01 < rejections(150, mixed=0.1) < 0.1
    assert rejections(20, drop=0.45) > 0.8


def test_numbers_are_binned_and_rare_values_go_unnamed(table_dataset):
    dataset, rows = table_dataset(["a"] * 102, np.arange(102), []), np.arange(102)
    dataset.table["age"] = [*map(str, range(100)), "", "unknown"]
    dataset.table["ward"] = ["east"] * 60 + [f"patient {number}" for number in range(42)]
    ages = attribute_bins(dataset, rows, "age", 4, 20)
    assert ages.order == ["under 20", "20 to under 50", "50 to under 70", "70 and over"]
    assert list(ages.names[[19, 20, 100, 101]]) == ["under 20", "20 to under 50", "", ""]
    assert attribute_bins(dataset, rows, "ward", 4, 20).order == ["east", "rare values"]
    dataset.table["notes"] = ["none"] * 90 + ["seen by Dr Zyxwv"] * 6 + ["Female"] * 6
    assert attribute_bins(dataset, rows, "notes", 4, 20).order == ["Female", "none", "rare values"]


def test_a_few_shot_run_is_broken_down_from_its_saved_predictions(run, stripes):
    dataset = stripes(images=24)
    dataset.table["site"], dataset.table["fitzpatrick_scale"] = "arm", "2"
    (record,) = run(dataset, episodes=12, settings={"steps": 0})
    values = audit_skin_tone(dataset, model="runs", by="Site").values
    assert values["accuracy/site/arm"].value == pytest.approx(record.accuracy, abs=1e-4)
    assert values["auc/site/arm"].value == pytest.approx(record.auc, abs=1e-4)
    titles = [
        shown.title for shown in audit_skin_tone(dataset, model="runs").exhibits if "AUC by" in shown.title
    ]
    assert titles == ["Accuracy and AUC by fitzpatrick_scale", "Accuracy and AUC by estimated tone"]


def test_a_breakdown_measures_no_skin(run, stripes, monkeypatch):
    dataset = stripes(images=24)
    dataset.table["anatom_site"], dataset.table["ward"] = "arm", "east"
    (record,) = run(dataset, episodes=12, settings={"steps": 0})
    monkeypatch.setattr(type(dataset), "pixels", None)
    study = audit_breakdown("runs", dataset)
    assert study.values["accuracy/anatom_site/arm"].value == pytest.approx(record.accuracy, abs=1e-4)
    assert study.command.endswith("--by anatom_site")
    assert "accuracy/ward/east" in audit_breakdown(record, dataset, by="Ward").values
    with pytest.raises(MetadermError, match="audit skin-tone"):
        audit_breakdown("runs", dataset, by="ita")


def test_the_verdict_names_the_lowest_bin_and_a_gap_that_excludes_zero():
    def figures(accuracy, gap):
        return {"accuracy": Value(value=accuracy), "gap": Value.within(gap, 0.05)}

    text = verdict(0.3, {"I": figures(0.85, 0.01), "VI": figures(0.78, -0.06)}, 20)
    assert "lowest for VI, at 78.0%" in text and "excludes zero for VI (-6.0 points)." in text
    assert "excludes" not in verdict(0.3, {"I": figures(0.85, 0.01), "VI": figures(0.8, -0.04)}, 20)
