"""Each fault ends in the right result or in one clear message."""

import errno
import hashlib
import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from metaderm import MetadermError
from metaderm.audits.robustness.audit import Robustness
from metaderm.config.settings import configure, flatten
from metaderm.learners.catalog import LEARNERS
from metaderm.learners.method import resolve_method
from metaderm.models.taxonomy.recipe import TaxonomyTraining

ROOT = Path(__file__).parents[1]
TINY = "--set size=16 --set filters=[2] --set steps=2"
BENCH = f"bench --dataset custom --data data --learner finetune --shots 1 --episodes 4 {TINY} --json".split()
ABSURD = ("-1", str(10**30))


@pytest.fixture(autouse=True)
def data(isolated_folders):
    rng = np.random.default_rng(0)
    for label in range(5):
        Path(f"data/c{label}").mkdir(parents=True)
        for number in range(9 - label):
            Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(
                f"data/c{label}/{number}.png"
            )


def scores(output):
    return [(record["key"], record["accuracy"], record["auc"]) for record in json.loads(output)]


def separately(*words, **environment):
    command = [sys.executable, "-m", "metaderm", *words]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, env=os.environ | environment, **pipes)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_killed_run_resumes_to_the_same_numbers():
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks/faults/kills.py", "--kills", "4"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "4 kills, all resumed" in done.stdout, done.stderr


def test_a_disk_that_fills_at_any_write_gives_a_message_and_loses_nothing(metaderm, monkeypatch):
    writes, left, fsync = [], [np.inf], os.fsync

    def limited(descriptor):
        writes.append(descriptor)
        if len(writes) > left[0]:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", limited)
    expected = scores(metaderm(*BENCH))
    for allowed in range(0, len(writes), 2):
        monkeypatch.setenv("METADERM_CACHE", str(Path(f"cache{allowed}").absolute()))
        writes.clear()
        left[0] = allowed
        message = metaderm(*BENCH, "--out", f"out{allowed}")
        assert message.startswith("Error:") and f"No space left on device: '{Path.cwd()}" in message
        left[0] = np.inf
        assert scores(metaderm(*BENCH, "--out", f"out{allowed}")) == expected
    assert not list(Path().rglob("*.partial"))


def test_the_data_folder_is_only_read(metaderm):
    def state():
        files = [Path("data"), *sorted(Path("data").rglob("*"))]
        return [
            (file, file.stat().st_mtime_ns, file.is_file() and hashlib.md5(file.read_bytes()).digest())
            for file in files
        ]

    folders = [Path("data"), *Path("data").iterdir()]
    for folder in folders:
        folder.chmod(0o555)
    before = state()  # root ignores permissions, so look for writes too
    assert len(scores(metaderm(*BENCH))) == 3
    assert "No problems" in metaderm("data", "check", "--dataset", "custom", "--data", "data")
    assert state() == before
    for folder in folders:
        folder.chmod(0o755)


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_truncated_caches_models_and_records_are_rebuilt(metaderm, share):
    expected = scores(metaderm(*BENCH))
    for file in [*Path("runs").rglob("*.*"), *Path(os.environ["METADERM_CACHE"]).rglob("*")]:
        if file.is_file():
            file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    assert "no records to show" in metaderm("leaderboard")
    assert scores(metaderm(*BENCH)) == expected
    assert all(zlib.decompress(file.read_bytes(), 31) for file in Path("runs").rglob("*.gz"))


@pytest.mark.parametrize("folder", ["models", "episodes", "predictions"])
def test_one_lost_file_is_rebuilt_while_its_record_is_whole(metaderm, folder):
    def content(file):
        return zlib.decompress(file.read_bytes(), 31) if file.suffix == ".gz" else file.read_bytes()

    expected = scores(metaderm(*BENCH))
    file = max(Path("runs", folder).glob("*.*[zs]"), key=lambda file: file.is_file() and file.stat().st_size)
    before, size = content(file), file.stat().st_size
    for damage in (file.unlink, lambda: os.truncate(file, 0), lambda: os.truncate(file, size - 5)):
        damage()
        assert scores(metaderm(*BENCH)) == expected
        assert content(file) == before


@pytest.mark.skipif(sys.platform != "linux", reason="uses /dev/full")
def test_a_full_disk_under_printed_results_is_one_message():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "metaderm", "--version"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 1
    assert done.stderr == "Error: [Errno 28] No space left on device: 'standard output'\n"


def test_a_truncated_model_is_named_where_it_cannot_be_rebuilt(metaderm):
    metaderm(*BENCH)
    for file in Path("runs/models").glob("*.safetensors"):
        file.write_bytes(file.read_bytes()[:-9])
    for command in ("predict --support data data/c0", "audit robustness --data data"):
        assert ".safetensors is damaged" in metaderm(*command.split(), "--model", "runs")


def test_two_runs_on_one_store_train_once_and_agree():
    outputs = [process.communicate() for process in [separately(*BENCH), separately(*BENCH)]]
    assert scores(outputs[0][0]) == scores(outputs[1][0])
    assert sum(notes.count("Training p4m") for _, notes in outputs) == 1


def test_without_a_network_missing_weights_are_one_message():
    process = separately("predict", "--support", "data", "data/c0", HF_HUB_OFFLINE="1", HF_HUB_CACHE="empty")
    message = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "Could not get the weights" in message and "Traceback" not in message


NUMERIC = {
    f"bench {TINY}": "--ways --shots --seed --episodes --episode-seed --queries",
    "bench": "--jobs --gpus --cpus --memory --minutes",
    "episodes --out e.csv": "--ways --shots --episodes --episode-seed --queries",
    "score p.csv --learner x --pretraining none --inductive": "--ways --shots --episodes --seed --queries",
    "train taxonomy": "--folds --seed",
    "train checklist": "--seed",
    "train segmenter": "--seed",
    "audit duplicates": "--size",
}


@pytest.mark.parametrize(
    ("command", "option"), [(c, option) for c, options in NUMERIC.items() for option in options.split()]
)
def test_an_absurd_number_is_refused_by_name(metaderm, command, option):
    for value in ABSURD:
        message = metaderm(*command.split(), "--dataset", "custom", "--data", "data", f"{option}={value}")
        assert message.startswith("Error:") and option[2:] in message


def settings_objects():

    methods = [resolve_method(name) for name in LEARNERS]
    return [
        Robustness(),
        TaxonomyTraining(),
        *(component for m in methods for component in (m.learner, m.backbone, m.run_settings)),
    ]


def test_every_numeric_setting_refuses_absurd_values():

    tried = set()
    for component in settings_objects():
        for name, usual in flatten(component).items():
            if type(usual) not in (int, float) or (type(component), name) in tried:
                continue
            tried.add((type(component), name))
            for value in (-1, float("nan"), float("inf"), 10**30):
                with pytest.raises(MetadermError, match=name):
                    configure(component, {name: value})
    assert len(tried) > 100


def oversized_image():
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0))
    Path("data/c0/huge.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(9999)))
    )
    return "custom", "data", "huge.png"


def oversized_table():
    with Path("huge.csv").open("wb") as file:
        file.truncate(8 << 30)
    return "custom", "huge.csv", "huge.csv"


def oversized_archive(name="huge.npz", dataset="medmnist"):
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("train_images.npy", b"")
        archive.filelist[0].file_size = 50 << 30
    return dataset, name, name


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
@pytest.mark.parametrize(
    "make",
    [oversized_image, oversized_table, oversized_archive, lambda: oversized_archive("huge.xlsx", "custom")],
)
def test_input_past_a_limit_is_refused_under_a_memory_cap(make):
    dataset, place, name = make()
    capped = (
        "import resource; resource.setrlimit(resource.RLIMIT_DATA, (1 << 30,) * 2); import metaderm.__main__"
    )
    command = [
        sys.executable,
        "-c",
        capped,
        "bench",
        "--dataset",
        dataset,
        "--data",
        place,
    ]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=60, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    assert (
        done.returncode == 1
        and name in done.stderr
        and "limit" in done.stderr
        and "Traceback" not in done.stderr
    )


def test_a_network_too_large_for_memory_is_one_message(metaderm, monkeypatch):

    monkeypatch.setattr(
        "metaderm.models.taxonomy.model.train", lambda *_: torch.empty(1 << 60, dtype=torch.uint8)
    )
    words = f"train taxonomy --dataset custom --data data --preset quick {TINY}".split()
    assert metaderm(*words).startswith("Error: out of memory")
