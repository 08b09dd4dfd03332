import re
from pathlib import Path

import numpy as np
import pytest

import metaderm
from metaderm.audits.attributes import attribute_bins
from metaderm.audits.rare_values import FEW_GROUPS, RARE
from metaderm.config.settings import names_file

# Each gives patient p a value of their own.
PRIVATE = [
    lambda p: f"{1930 + p}-04-17",
    lambda p: f"17.04.{1930 + p}",
    lambda p: f"4/{1 + p % 28}/{30 + p}",
    lambda p: f"April 17, {1930 + p}",
    lambda p: f"17-Apr-{1930 + p} 09:30",
    lambda p: f"{1930 + p}0417",
    lambda p: f"{4_471_003 + 7919 * p}",
    lambda p: f"{100_000 + 10_000 * p}",
    lambda p: f"H-{52_001 + p}",
    lambda p: f"-{1 + p}.37",
    lambda p: f"{1001 + p}",
    lambda p: f"Ann Smith {p}",
]


@pytest.mark.parametrize("value", PRIVATE)
@pytest.mark.parametrize("heading", ["remark", "skin_type"])
def test_no_patients_own_value_names_a_bin(table_dataset, value, heading):
    for count in (3, 9, 12, 70):
        patients = np.arange(count).repeat(3)
        dataset = table_dataset(["a"] * len(patients), patients, [])
        dataset.table[heading] = list(map(value, patients))
        bins = attribute_bins(dataset, np.arange(len(patients)), heading, 4, 5)
        for name in set(bins.order) - {RARE}:
            assert len(set(patients[bins.names == name])) >= FEW_GROUPS
            assert not set(dataset.table[heading]) & {name, *name.split()}
            for end in re.findall(r"[\d.]+", name):
                assert float(f"{float(end):.2g}") == float(end) or re.fullmatch(r"19\d[05]", end)


@pytest.mark.parametrize("value", PRIVATE[:9])
def test_without_patient_ids_dates_and_long_numbers_still_go_unnamed(table_dataset, value):
    dataset = table_dataset(["a"] * 90, np.arange(90), [])
    dataset.table["remark"] = [value(row // 30) for row in range(90)]
    assert not set(attribute_bins(dataset, np.arange(90), "remark", 4, 20).order) & set(
        dataset.table["remark"]
    )


@pytest.mark.parametrize("seed", range(20))
def test_every_number_lies_in_the_range_that_names_it(table_dataset, seed):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(rng.uniform(-2, 2), 1, 200) * 10.0 ** rng.integers(-3, 6)
    dataset = table_dataset(["a"] * 200, np.arange(200), [])
    dataset.table["size"] = numbers.astype(str)
    bins = attribute_bins(dataset, np.arange(200), "size", 4, 20)
    assert 3 <= len(bins.order) <= 4
    assert (np.diff([numbers[bins.names == name].mean() for name in bins.order]) > 0).all()
    for number, name in zip(numbers, bins.names, strict=True):
        low, high = re.match(r"(?:(\S+) (?:to |and over))?(?:under (\S+))?", name).groups()
        assert float(low or "-inf") <= number < float(high or "inf")


def test_plain_values_need_few_groups_and_other_text_a_whole_bin(table_dataset):
    dataset = table_dataset(["a"] * 50, np.arange(50), [])
    dataset.table["remark"] = ["arm"] * 30 + ["Dr Zyxwv"] * 9 + ["3"] * 7 + ["female"] * 4
    bins = attribute_bins(dataset, np.arange(50), "remark", 4, 20)
    assert (bins.order, bins.unnamed) == (["3", "arm", RARE], 2)


def test_a_study_by_date_of_birth_holds_no_date(stripes):
    dataset = stripes()
    dataset.table["born"] = [f"{1930 + row // 2}-04-17" for row in range(len(dataset))]
    metaderm.audit_skin_tone(dataset, by="born")
    text = next(Path("runs/studies").glob("*.json")).read_text()
    assert "04-17" not in text and "1930" not in re.findall(r"[\w.]+", text) and "under 1940" in text


PLUG_IN = """
from dataclasses import dataclass
from pathlib import Path
from torch import nn
import metaderm

@dataclass(frozen=True)
class Mine(metaderm.Backbone):
    typed: Path | None = None
    text: str = ""

    @property
    def frozen(self):
        return True

    def network(self):
        return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten())
"""


def test_a_plug_ins_paths_reach_no_record_and_no_study(stripes):
    Path("mine.py").write_text(PLUG_IN)
    Path("Zyxwv").write_text("")
    Path("Zyxwv.txt").write_text("")
    settings = {"typed": "Zyxwv", "text": "Zyxwv.txt", "size": 16}
    shared = {"backbone": "mine.py:Mine", "settings": settings}
    metaderm.train_taxonomy(stripes(), folds=2, preset="quick", **shared)
    metaderm.bench(stripes(), learner="portable", shots=1, episodes=2, **shared)
    texts = [
        path.read_text() for kind in ("records", "studies") for path in Path("runs", kind).glob("*.json")
    ]
    assert sum("--set typed=FILE --set text=FILE" in text for text in texts) == 2
    assert not any("Zyxwv" in text for text in texts)


def test_names_of_models_and_choices_are_not_paths():
    Path("raw").mkdir()
    assert not any(map(names_file, ["raw", "resnet18.a1_in1k", "org/model", "", 0.5, [8, 16], None]))
    assert all(map(names_file, ["/data/x", "~/x", "../x", "C:\\x", "raw/", [Path("x")], {"a": Path("x")}]))
