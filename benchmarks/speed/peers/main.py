"""Runs the jobs, ours and the peer's in turn, and prints the ratios."""

import contextlib
import json
import os
import sys
import tempfile
import timeit
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image

from benchmarks.speed.peers import agreement, learning, reading
from benchmarks.speed.peers.work import Work
from metaderm import load_dataset
from metaderm.data.catalog import default_folder
from metaderm.progress import note
from metaderm.reports.tables import aligned
from metaderm.runs.bench import LEARNERS
from metaderm.runs.executors.allocator import keep_freed_memory

JOBS = {
    "step-standard": partial(learning.step, "standard", 40),
    "step-paper": partial(learning.step, "paper", 2),
    "adapt": partial(learning.testing, "finetune", 16),
    "protonet": partial(learning.testing, "protonet", 600),
    "score": reading.score,
    "decode 600x450": partial(reading.decode, 600, 450, 1500),
    "decode 1640x1130": partial(reading.decode, 1640, 1130, 300),
    "pretrained int8": partial(reading.pretrained, True, 64),
    "pretrained-float32": partial(reading.pretrained, False, 64),
    "bench": learning.bench,
    **{f"to-accuracy {name}": partial(learning.to_accuracy, name) for name in LEARNERS},
}
SEEDS = 3  # that an accuracy is averaged over, however few rounds the timings get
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
    """Each side's median seconds [2], and its mean accuracies [2, any] in percent."""
    outcomes = [[], []]
    for seed in range(rounds):
        for side, run in enumerate((sides.ours, sides.theirs)):
            outcomes[side].append(outcome := run(seed))
            note(f"{('ours', 'peer')[side]}: {outcome.seconds:.2f} s {np.round(outcome.accuracies, 3)}")
    seconds = np.median([[outcome.seconds for outcome in side] for side in outcomes], 1)
    return seconds, 100 * np.mean([[outcome.accuracies for outcome in side] for side in outcomes], 1)


def run(options, scratch: Path) -> tuple[dict[str, float], str]:
    wanted = set(options.jobs.split(","))
    chosen = [name for name in JOBS if not options.jobs or wanted & {name, name.split()[0]}]
    if not chosen:
        raise SystemExit(f"--jobs takes: {', '.join(dict.fromkeys(name.split()[0] for name in JOBS))}")
    source, split = ("milk10k", "validation") if options.validation else ("isic2018", "test")
    folder = Path(options.data) if options.data else default_folder(source)
    if not (options.data or options.validation) and (options.tiny or not folder.exists()):
        folder = stand_in(scratch / "stand-in", 25 if options.tiny else 10_000)
    torch.manual_seed(0)
    gaps = ", ".join(f"{name} {gap:.0e}" for name, gap in agreement.check().items())
    note(f"Gaps to the peers: {gaps}. A metaderm dataset works inside MetaDataset.")
    work, peak, figures = (
        Work(load_dataset(source, folder), str(folder), split, options.tiny),
        matrix_peak(),
        {},
    )
    rows = [["job", "ours, s", "peer, s", "ratio", "share of peak", "our accuracy", "the peer's", ""]]
    for name in chosen:
        sides, job, verdict = JOBS[name](work), name.split()[0], ""
        rounds = SEEDS if job == "to-accuracy" else options.rounds
        (ours, theirs), scores = measure(sides, 1 if options.tiny else rounds)
        figures[job] = min(round(theirs / ours, 2), figures.get(job, np.inf))  # the worst of a job's rows
        if job == "to-accuracy":
            shortfall = round(max(0.0, scores[1].mean() - scores[0].mean()), 2)
            figures[f"{job} shortfall"] = max(shortfall, figures.get(f"{job} shortfall", 0.0))
            verdict = f"not reached, by {shortfall} points" if shortfall else "reached"
        share = f"{sides.flops / ours / peak:.0%}" if sides.flops else ""
        accuracies = (" ".join(f"{score:.1f}" for score in side) for side in scores)
        rows.append(
            [name, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}", share, *accuracies, verdict]
        )
        note("  ".join(rows[-1]))
    cores = torch.get_num_threads()
    return figures, f"{aligned(rows)}\nMatrix-product peak: {peak / 1e9:.0f} GFLOP/s on {cores} cores"


if __name__ == "__main__":
    options = SimpleNamespace(**json.loads(sys.argv[1]))
    warnings.filterwarnings("ignore", "indexing with dtype torch.uint8")
    keep_freed_memory()  # as the command line does; here it serves both sides
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        os.environ["METADERM_CACHE"] = scratch
        figures, table = run(options, Path(scratch))
    print(table, file=sys.stderr if options.json else sys.stdout)
    if options.json:
        print(json.dumps(figures))
