import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from metaderm import Dataset, duplicates, load_dataset
from metaderm.duplicates import find_duplicates

COUNT = 300


def features(seed=0):
    """Rows 2n and 2n + 1 show one lesion, for n < 20. One strong direction makes all rows look alike."""
    generator = np.random.default_rng(seed)
    rows = generator.normal(size=(COUNT, 128))
    rows[1:40:2] = rows[0:40:2] + 0.3 * generator.normal(size=(20, 128))
    return rows + 5 * generator.choice([-1, 1], (COUNT, 1))


def dataset(groups=None):
    images = np.random.default_rng(0).integers(0, 256, (COUNT, 16, 16), np.uint8)
    return Dataset.from_arrays(images, np.arange(COUNT) // 100, groups)


@pytest.mark.parametrize("seed", range(3))
def test_reshots_are_found_among_look_alikes(seed):
    found = find_duplicates(dataset(), features(seed))
    assert sorted(found.reshots.tolist()) == [[row, row + 1] for row in range(0, 40, 2)]
    assert (found.precision, found.recall) == (None, None)


def test_known_groups_are_kept_and_scored_against():
    groups = np.arange(COUNT)
    groups[:30] //= 2  # 15 of the 20 pairs
    groups[100:105] = 100  # and 10 pairs that look nothing alike
    found = find_duplicates(dataset(groups), features())
    assert (found.precision, found.recall) == (15 / 20, 15 / 25)
    assert found.summary()["groups"] == COUNT - 20 - 4


def test_no_link_makes_a_group_too_large(monkeypatch):
    monkeypatch.setattr(duplicates, "MAX_GROUP", 6)
    found = find_duplicates(
        dataset((np.arange(COUNT) + 1) // 2), features()
    )  # the links would chain 41 images
    assert found.summary()["largest_group"] == 6
    assert found.refused > 0


def test_agreeing_patient_data_reaches_past_the_nearest_neighbour():
    rows, data = features(), dataset()
    rows[50] = rows[0] + 0.8 * np.random.default_rng(1).normal(size=128)
    assert 50 not in find_duplicates(data, rows).reshots
    data.table["Age"] = data.table["site"] = ["same" if row in (0, 50) else "" for row in range(COUNT)]
    assert [0, 50] in find_duplicates(data, rows).reshots.tolist()


def test_the_command_writes_groups_that_load_and_a_safe_sheet(tmp_path, monkeypatch, metaderm):
    data, lines = tmp_path / "data", ["image,label"]
    data.mkdir()
    for row, image in enumerate(dataset().pixels(16)[:]):
        Image.fromarray(image).save(data / f"={row:03d}.png")
        lines.append(f"={row:03d}.png,<script>{row // 100}")
    (data / "labels.csv").write_text("\n".join(lines))
    monkeypatch.setattr("metaderm.backbones.embed.embed_dataset", lambda *_, **settings: features())
    output = metaderm("audit", "duplicates", "--dataset", "custom", "--data", str(data), "--json")
    assert json.loads(output)["groups"] == COUNT - 20
    sheet, groups = Path("runs/contact_sheet.html").read_text(), Path("runs/groups.csv")
    assert (sheet.count("<img"), sheet.count("<script>0"), sheet.count("&lt;script&gt;")) == (40, 0, 40)
    found = groups.read_text()
    groups.write_text(edited := found.replace("'=001.png,'=000.png", "'=001.png,apart"))
    metaderm("audit", "duplicates", "--dataset", "custom", "--data", str(data))
    assert (groups.read_text(), Path("runs/groups-2.csv").read_text()) == (edited, found)
    groups.write_text(found)
    assert groups.read_text().splitlines()[:3] == [
        "image,group",
        "'=000.png,'=000.png",
        "'=001.png,'=000.png",
    ]
    assert load_dataset("custom", data, groups=groups).table["group"].nunique() == COUNT - 20
