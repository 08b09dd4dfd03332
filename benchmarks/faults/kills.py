"""Kills a run at random moments, resumes it, and compares its numbers with an undisturbed run's.

    python benchmarks/faults/kills.py [--kills 50]

Each trial starts from an empty cache and store. Progress is saved a hundred times as often as usual, so that
a short run has checkpoints to resume from. It needs a Unix system.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
import torch._dynamo  # an optimiser's first step imports it: better once than in every child
from PIL import Image

import metaderm
import metaderm.runs.sweep
from metaderm.store import rows
from metaderm.training import loop

PHASES = ("caching", "training", "testing", "saving")
SETTINGS = {"size": 24, "filters": [4, 8], "steps": 60, "tasks": 1}


def write_images(folder):
    rng = np.random.default_rng(0)
    for label in range(6):
        (folder / f"c{label}").mkdir(parents=True)
        for number in range(60 - 8 * label):
            pixels = rng.integers(200, size=(12, 12, 3), dtype=np.uint8) + np.uint8(4 * label)
            Image.fromarray(pixels).resize((200, 200)).save(folder / f"c{label}" / f"{number}.jpg")


def work(data, folder):
    torch.set_num_threads(1)
    loop.CHECKPOINT_SECONDS, rows.SHARD_SECONDS = loop.CHECKPOINT_SECONDS / 100, rows.SHARD_SECONDS / 100
    os.environ["METADERM_CACHE"] = str(folder / "cache")
    sys.stderr = (folder / "log").open("a", buffering=1)
    metaderm.bench(
        "custom",
        data,
        learner="finetune",
        shots=[1, 3],
        episodes=25,
        settings=SETTINGS,
        out=folder,
        device="cpu",
    )


def started(data, folder):
    folder.mkdir(exist_ok=True)
    (child := multiprocessing.get_context("fork").Process(target=work, args=(data, folder))).start()
    return child


def phase(folder):
    if any(True for _, _, names in os.walk(folder) for name in names if name.endswith(".partial")):
        return "saving"
    if not (folder / "models" / "training").exists():
        return "caching"
    return "testing" if any(folder.glob("models/training/*.safetensors")) else "training"


def finished_numbers(data, folder):
    (child := started(data, folder)).join(300)
    if child.exitcode != 0:
        child.kill()
        sys.exit(f"A run failed or hung:\n{(folder / 'log').read_text()}")
    timeless = {"train_seconds", "test_seconds"}
    return [
        metaderm.read_record(path).model_dump(exclude=timeless)
        for path in sorted(folder.glob("records/*.json"))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    kills, rng, struck, resumed = parser.parse_args().kills, np.random.default_rng(0), Counter(), 0
    with tempfile.TemporaryDirectory() as scratch:
        write_images(data := Path(scratch, "data"))
        began = time.monotonic()
        expected = finished_numbers(data, Path(scratch, "undisturbed"))
        seconds = time.monotonic() - began
        while struck.total() < kills:
            folder, wanted = Path(tempfile.mkdtemp(dir=scratch)), min(PHASES, key=struck.__getitem__)
            child = started(data, folder)
            time.sleep(rng.uniform(0, seconds) * (wanted == "saving"))
            while child.is_alive() and phase(folder) != wanted:
                time.sleep(0.0005)
            time.sleep(rng.uniform(0, seconds / 4) * (wanted != "saving"))
            child.kill()
            child.join()
            if child.exitcode == 0:
                continue  # it finished first
            struck[phase(folder)] += 1
            kept = {path: path.read_bytes() for path in folder.glob("records/*.json")}
            if finished_numbers(data, folder) != expected or any(
                path.read_bytes() != content for path, content in kept.items()
            ):
                sys.exit(f"After a kill while {wanted}, the numbers differ or a record was replaced.")
            resumed += "Resuming training" in (folder / "log").read_text()
    print(f"{kills} kills, all resumed to the same {len(expected)} records; {resumed} from a checkpoint.")
    print(", ".join(f"{struck[name]} while {name}" for name in PHASES))


if __name__ == "__main__":
    main()
