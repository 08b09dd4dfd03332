"""Runs the jobs, ours and the peer's in turn, and prints the ratios."""

import contextlib
import json
import os
import sys
import tempfile
import time
import timeit
import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.speed.peers import agreement
from benchmarks.speed.peers.jobs import JOBS, Work
from metaderm import load_dataset
from metaderm.data.catalog import default_folder
from metaderm.progress import note
from metaderm.reports.tables import aligned

ROUNDS = 3
ISIC_COUNTS = {"nv": 6705, "mel": 1113, "bkl": 1099, "bcc": 514, "akiec": 327, "vasc": 142, "df": 115}


def stand_in(folder: Path, most: int) -> Path:
    """Noise in ISIC's layout and numbers."""
    note("ISIC 2018 was not found (see --data). Generated images stand in, for timings only.")
    (folder / "HAM10000_images_part_1").mkdir(parents=True)
    rng, rows = np.random.default_rng(0), ["lesion_id,image_id,dx"]
    for number, label in enumerate(np.repeat(list(ISIC_COUNTS), np.minimum([*ISIC_COUNTS.values()], most))):
        image = Image.fromarray(rng.integers(256, size=(15, 20, 3), dtype=np.uint8)).resize((200, 150))
        image.save(folder / "HAM10000_images_part_1" / f"ISIC_{number:07}.jpg")
        rows.append(f"HAM_{number:07},ISIC_{number:07},{label}")
    (folder / "HAM10000_metadata.csv").write_text("\n".join(rows))
    return folder


def matrix_peak() -> float:
    matrix = torch.randn(2048, 2048)
    return 2 * 2048**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=8))


def measure(sides, rounds):
    """Each side's median seconds, and its mean accuracies."""
    seconds, scores = [[], []], [[], []]
    for _ in range(rounds):
        for side, run in enumerate((sides.ours, sides.theirs)):
            started = time.perf_counter()
            scores[side].append(run() or [])
            seconds[side].append(time.perf_counter() - started)
            note(f"{('ours', 'peer')[side]}: {seconds[side][-1]:.2f} s {np.round(scores[side][-1], 3)}")
    return np.median(seconds, axis=1), [
        " ".join(f"{100 * score:.1f}" for score in np.mean(own, 0)) for own in scores
    ]


def run(data: str, wanted: str, tiny: bool, scratch: Path) -> tuple[dict[str, float], str]:
    chosen = [name for name in JOBS if not wanted or name.split()[0] in wanted.split(",")]
    if not chosen:
        raise SystemExit(f"--jobs takes: {', '.join(dict.fromkeys(name.split()[0] for name in JOBS))}")
    folder = Path(data) if data else default_folder("isic2018")
    if not data and (tiny or not folder.exists()):
        folder = stand_in(scratch / "stand-in", 25 if tiny else 10_000)
    torch.manual_seed(0)
    gaps = ", ".join(f"{name} {gap:.0e}" for name, gap in agreement.check().items())
    note(f"Gaps to the peers: {gaps}. A metaderm dataset works inside MetaDataset.")
    dataset, peak, ratios = load_dataset("isic2018", folder), matrix_peak(), {}
    rows = [["job", "ours, s", "peer, s", "ratio", "share of peak", "our accuracy", "the peer's"]]
    for name in chosen:
        sides = JOBS[name](Work(dataset, str(folder), tiny))
        (ours, theirs), scores = measure(sides, 1 if tiny else ROUNDS)
        job = name.split()[0]
        ratios[job] = min(round(theirs / ours, 2), ratios.get(job, np.inf))  # decode: the worse of its sizes
        share = f"{sides.flops / ours / peak:.0%}" if sides.flops else ""
        rows.append([name, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}", share, *scores])
        note("  ".join(rows[-1]))
    return (
        ratios,
        f"{aligned(rows)}\nMatrix-product peak: {peak / 1e9:.0f} GFLOP/s on {torch.get_num_threads()} cores",
    )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "indexing with dtype torch.uint8")
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        os.environ["METADERM_CACHE"] = scratch
        ratios, table = run(sys.argv[1], sys.argv[2], bool(sys.argv[4]), Path(scratch))
    print(table, file=sys.stderr if sys.argv[3] else sys.stdout)
    if sys.argv[3]:
        print(json.dumps(ratios))
