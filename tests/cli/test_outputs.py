"""No command replaces its input, or a file that the user wrote or edited."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from metaderm import MetadermError
from metaderm.store.cache import cache_root
from metaderm.store.outputs import write_output

DATA = "--dataset custom --data labels.csv"
TINY = "--set size=16 --set filters=[2] --set steps=2"
EPISODES = f"episodes {DATA} --shots 1 --episodes 4"
PREDICT = "predict --model runs --support labels.csv"


@pytest.fixture
def call(metaderm, isolated_folders):
    rng, lines = np.random.default_rng(0), ["image,label"]
    for label in range(5):
        for _ in range(9 - label):
            Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(f"{len(lines)}.png")
            lines.append(f"{len(lines)}.png,c{label}")
    Path("labels.csv").write_text("\n".join(lines))
    Path("fewer.csv").write_text("\n".join(lines[:12]))
    return lambda command: metaderm(*command.split())


@pytest.mark.parametrize(
    ("command", "change"),
    [
        (f"{EPISODES} --out x.csv.gz", "--episode-seed 1"),
        (f"{EPISODES} --out e.csv --trainable x.csv", "--with-head"),
        *((f"leaderboard --out x.{ending}", "--pivot") for ending in ("md", "txt", "tex", "csv")),
        ("leaderboard --out x.html", "--baseline color"),
        *((f"leaderboard --plot x.{ending}", "--learner color") for ending in ("png", "pdf")),
        (f"data check {DATA} --plot x.svg", "--where label!=c0"),
        (f"{PREDICT} --save x.safetensors", "--support fewer.csv"),
    ],
)
def test_a_named_output_is_replaced_only_while_it_is_ours(call, command, change):
    if not command.startswith(("episodes", "data")):
        call(f"bench {DATA} --learner finetune --shots 1 --episodes 4 {TINY}")
    file = Path(command.split()[-1])
    file.write_text("my own work")
    assert f"{file} already exists" in call(command) and file.read_text() == "my own work"
    file.unlink()
    call(command)
    first = file.read_bytes()
    call(f"{command} {change}")
    assert file.read_bytes() != first
    shutil.rmtree(cache_root() / "outputs")  # as in a fresh clone
    assert "Error" not in call(command) and file.read_bytes() == first
    assert not list(Path().glob(".*"))
    file.write_bytes(edited := file.read_bytes() + b"\n")
    assert f"{file} has been edited" in call(command) and file.read_bytes() == edited


def test_an_input_is_kept_even_if_we_wrote_it(call):
    call(f"{EPISODES} --out e.csv --trainable head.csv")
    before = Path("head.csv").read_bytes()
    Path("link.csv").symlink_to("head.csv")
    message = call("episodes --dataset custom --data link.csv --tail c0,c1 --shots 1 --out head.csv")
    assert "head.csv is in use" in message and Path("head.csv").read_bytes() == before
    assert "e.csv is in use" in call(f"{EPISODES} --out e.csv --trainable e.csv")


def test_an_edited_taxonomy_outlives_a_repeat(call):
    command = f"train taxonomy {DATA} --preset quick --folds 2 {TINY}"
    call(command)
    (file,) = Path("runs/taxonomies").glob("*.csv")
    written = file.read_text()
    file.write_text(edited := written + "tumours,,diagnosis,\n")
    for _ in range(2):
        assert "Error" not in call(command)
    assert file.read_text() == edited
    assert [other.read_text() for other in file.parent.glob("*.csv") if other != file] == [written]


def test_a_cut_listing_is_mended_but_deleted_rows_are_an_edit():
    file, header = Path("e.csv"), b"episode,role,image,label,group\n"
    write_output(file, content := header + b"0,query,a.png,b,c\n")
    for length in range(len(content)):
        file.write_bytes(content[:length])
        assert (write_output(file, content, or_beside=True) == file) == (length != len(header))


def test_a_table_to_edit_is_refreshed_after_a_move_but_kept_if_the_cache_does_not_know_it():
    write_output(Path("old/groups.csv"), b"image,group\na,1\n")
    file = Path("old").rename("new") / "groups.csv"
    assert write_output(file, b"image,group\na,2\n", or_beside=True) == file
    shutil.rmtree(cache_root())
    assert write_output(file, b"image,group\na,2\nb,2\n", or_beside=True).name == "groups-2.csv"


def test_a_photograph_and_notes_are_not_taken_for_outputs(call):
    Path("notes.md").write_text("## Notes on the clinic\n\nCall back.\n\n| a | b |\n")
    for name in ("1.png", "notes.md", "fewer.csv"):
        with pytest.raises(MetadermError, match="may hold your work"):
            write_output(Path(name), b"new")


@pytest.mark.parametrize("form", ["table", "markdown", "latex", "csv"])
def test_a_report_of_studies_from_elsewhere_is_replaced(call, form):
    call(f"audit skin-tone {DATA}")
    report = call(f"leaderboard --format {form}")
    Path("report").write_text(report + "\n")
    call(f"leaderboard --format {form} --out report")
    assert Path("report").read_text() == report


def test_an_output_needs_no_writable_cache(monkeypatch):
    Path("plain").touch()
    monkeypatch.setenv("METADERM_CACHE", "plain/cache")
    assert write_output(Path("t.csv"), b"one").read_bytes() == b"one"


def test_redirected_output_is_utf8_whatever_the_code_page():
    for label in ("łuszczyca ±", "nævus", "乾癬"):
        Path("clinic", label).mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(Path("clinic", label, "a.png"))
    words = [sys.executable, "-m", "metaderm", "data", "check", "--dataset", "custom", "--data"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    listed, refused = (
        subprocess.run([*words, folder], env=environment, capture_output=True, encoding="utf-8")
        for folder in ("clinic", "Łódź")
    )
    assert "łuszczyca ±" in listed.stdout and "乾癬" in listed.stdout
    assert "Łódź" in refused.stderr
