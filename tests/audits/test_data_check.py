import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageColor
from typer.testing import CliRunner

from metaderm import Dataset, load_dataset
from metaderm.audits.confounds import find_confounds, pairwise_accuracy
from metaderm.cli.data import app
from metaderm.leaderboard.styles import COLOURS

COUNTS = {"common": 16, "=usual $x^$": 14, "rare": 12, "rarest\x1b[2J": 8}


@pytest.fixture
def table(tmp_path):
    generator, lines = np.random.default_rng(0), ["image,label,patient,clinic"]
    for number, label in enumerate(label for label, count in COUNTS.items() for _ in range(count)):
        Image.fromarray(generator.integers(0, 256, (32, 32, 3), np.uint8)).save(tmp_path / f"{number}.png")
        lines.append(f"{number}.png,{label},{number // 2},{'north' if label == 'rare' else 'south'}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    return tmp_path / "labels.csv"


def check(table, *options):
    command = ["check", "--dataset", "custom", "--data", table, *options]
    return CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)


def test_a_sound_dataset(table):
    result = check(table, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["problems"], report["images"], report["groups"]) == (0, [], 50, 25)
    assert (report["classes"], report["tail"]) == (COUNTS, list(COUNTS)[2:])
    assert report["most_ways"]["strict"] == {"1": 2, "3": 2, "5": 1, "10": 0}
    assert report["confounds"] == [{"attribute": "clinic", "classes": "tail", "accuracy": 1.0}]


def test_every_problem_at_once(table):
    folder = table.parent
    (folder / "0.png").rename(folder / "stray.png")
    (folder / "1.png").write_bytes(b"")
    shutil.copy(folder / "2.png", folder / "49.png")
    result = check(table, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["images"], report["unlisted"]) == (1, 48, ["stray.png"])
    for problem, cause in zip(report["problems"], ("missing", "empty", "different labels"), strict=True):
        assert cause in problem
    assert check(table, "--skip-bad-images").exit_code == 0
    assert "stray.png" in check(table).stdout


def test_the_plot_and_the_label_map_keep_names_as_text(table, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    text = check(table, "--plot", out / "tail.png", "--write-label-map", out / "map.csv").stdout
    assert "rarest\\x1b[2J" in text
    colours = {colour[:3] for _, colour in Image.open(out / "tail.png").getcolors(1 << 20)}
    assert set(map(ImageColor.getrgb, COLOURS[:2])) <= colours
    assert "\n'=usual" in (out / "map.csv").read_text()
    assert set(load_dataset("custom", table, label_map=out / "map.csv").classes) == set(COUNTS)


@pytest.mark.parametrize("seed", range(5))
def test_the_vote_matches_a_plain_leave_one_out(seed):
    counts = np.random.default_rng(seed).integers(1, 5, (3, 4))
    values = [np.repeat(np.arange(4), row) for row in counts]
    recalls = [
        np.mean(
            [
                (1 + np.sign(np.mean(np.delete(mine, at) == value) - np.mean(other == value))) / 2
                for at, value in enumerate(mine)
            ]
        )
        for mine in values
        for other in values
        if other is not mine
    ]
    assert pairwise_accuracy(counts) == pytest.approx(np.mean(recalls))


def test_the_order_of_a_groups_images_makes_no_confound():
    """Both kinds of photo show every lesion, and one class lists the close-up first."""
    labels = np.arange(160) // 40
    dataset = Dataset.from_arrays(np.zeros((160, 2, 2), np.uint8), labels, np.arange(160) // 2)
    dataset.table["modality"] = np.where((np.arange(160) + labels) % 2, "clinical", "dermoscopic")
    dataset.table["clinic"] = (labels % 2).astype(str)
    assert {found.attribute for found in find_confounds(dataset)} == {"clinic"}


def test_unrelated_attributes_and_ids_are_not_flagged():
    generator, labels = np.random.default_rng(0), np.arange(200) % 4
    dataset = Dataset.from_arrays(np.zeros((200, 2, 2), np.uint8), labels)
    dataset.table["serial"] = [f"n{row}" for row in range(200)]
    dataset.table["age"] = (generator.normal(50, 5, 200) + 10 * labels).astype(str)
    for number in range(20):
        dataset.table[f"noise {number}"] = generator.integers(0, 2 + number, 200).astype(str)
    assert {found.attribute for found in find_confounds(dataset)} == {"age"}
