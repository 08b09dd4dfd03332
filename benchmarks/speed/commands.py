"""Time and peak memory of every command and of its Python function, at one size and at ten times that.

    python benchmarks/speed/commands.py [--images 2000] [--only bench,predict]

The images are generated. Each series starts with an empty cache and store and runs in the table's order, so
later commands use the earlier ones' pixels and models. A function is timed after torch has been imported, as
in a notebook. Trainings use the `quick` preset, so that they hide no work that grows with the data.
"""

import argparse
import contextlib
import json
import os
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from large_dataset import CLASSES, SIZE, write_dataset
from measure import run_command, run_python
from PIL import Image

from metaderm.config.settings import single
from metaderm.reports.tables import aligned

RECORDS = Path(__file__).resolve().parents[2] / "results" / "records"
DATA, CUSTOM = "--dataset custom --data ../data", "'custom', '../data'"
RUN = "--model runs --data ../data"
# Each job's command and its call. {fifth} is a fifth of the number of images; the other blanks take --set.
JOBS = {
    "data check": (f"data check {DATA}", f"check_dataset({CUSTOM})"),
    "bench": (
        f"bench {DATA} --learner protonet --preset quick {{options}} --episodes {{fifth}}",
        f"bench({CUSTOM}, learner='protonet', preset='quick', settings={{settings}}, episodes={{fifth}})",
    ),
    "bench with a module": (
        f"bench {DATA} --learner feat --preset quick {{options}} --episodes {{fifth}} --out x",
        f"bench({CUSTOM}, learner='feat', preset='quick', settings={{settings}}, "
        "episodes={fifth}, out='x')",
    ),
    "episodes": (
        f"episodes {DATA} --episodes {{fifth}} --out suite.csv",
        f"sample_episodes(d := metaderm.load_dataset({CUSTOM}), metaderm.Sampling(), {{fifth}}).table(d)",
    ),
    "score": (
        f"score mine.csv {DATA} --episodes {{fifth}} --learner x --pretraining none --inductive --out x",
        f"score_predictions('mine.csv', {CUSTOM}, episodes={{fifth}}, learner='x', pretraining='none', "
        "transductive=False, out='x')",
    ),
    "reproduce RECORD": (
        "reproduce record.json --data ../data --out x",
        "reproduce_record('record.json', '../data', out='x')",
    ),
    "leaderboard": ("leaderboard ../records", "format_leaderboard(metaderm.make_leaderboard('../records'))"),
    "leaderboard as HTML": (
        "leaderboard ../records --format html",
        "format_leaderboard(metaderm.make_leaderboard('../records'), 'html')",
    ),
    "predict": (
        "predict --model runs --support ../support ../data",
        "Classifier('runs').fit('../support').classify('../data')",
    ),
    "train taxonomy": (
        f"train taxonomy {DATA} --preset quick {{options}} --out tree",
        f"train_taxonomy({CUSTOM}, preset='quick', settings={{settings}}, out='tree')",
    ),
    "train checklist": (
        f"train checklist {DATA} --preset quick {{options}} --out x",
        f"train_checklist({CUSTOM}, preset='quick', settings={{settings}}, out='x')",
    ),
    "train segmenter": (
        f"train segmenter {DATA} --preset quick {{options}} --out x",
        f"train_segmenter({CUSTOM}, preset='quick', settings={{settings}}, out='x')",
    ),
    "audit breakdown": (
        f"audit breakdown {RUN} --by sex --out x",
        "audit_breakdown('runs', data='../data', by='sex', out='x')",
    ),
    "audit skin-tone": (
        f"audit skin-tone {RUN} --out x",
        "audit_skin_tone(data='../data', model='runs', out='x')",
    ),
    "audit robustness": (
        f"audit robustness {RUN} --out x",
        "audit_robustness('runs', data='../data', out='x')",
    ),
    "audit ood": (
        "audit ood --model tree --data ../data --out x",
        "audit_ood('tree', data='../data', out='x')",
    ),
    "audit duplicates": (
        f"audit duplicates {DATA} --size 32 --out x",
        f"find_duplicates(metaderm.load_dataset({CUSTOM}), size=32)",
    ),
    "explain": ("explain --model tree --data ../data --out x", "explain('tree', data='../data', out='x')"),
}
TIMED = "import time, torch, metaderm; t = time.perf_counter(); metaderm.{}; print(time.perf_counter() - t)"


def write_inputs(root: Path, images: int, classes: int) -> None:
    """A dataset with masks and an attribute, a support set, and a twentieth as many records as images."""
    write_dataset(root / "data", images, classes)
    Image.fromarray(np.hypot(*np.mgrid[-1 : 1 : SIZE[1] * 1j, -1 : 1 : SIZE[0] * 1j]) < 0.5).save(
        root / "mask.png"
    )
    table = pd.read_csv(root / "data/labels.csv", dtype=str)
    table.assign(mask=root / "mask.png", sex=np.resize(["female", "male"], len(table))).to_csv(
        root / "data/labels.csv", index=False
    )
    for name, label in (
        table[table["label"].isin(table["label"].unique()[:5])].groupby("label").head(5).to_numpy()[:, :2]
    ):
        (root / "support" / label).mkdir(parents=True, exist_ok=True)
        (root / "support" / label / f"{name}.jpg").hardlink_to(root / "data" / name[:3] / f"{name}.jpg")
    real = [json.loads(path.read_bytes()) for path in sorted(RECORDS.glob("isic2018-*-2way-*.json"))]
    (root / "records").mkdir()
    for number in range(images // 20):
        record, turn = real[number % len(real)], number // len(real)
        changes = {"key": str(number), "seed": turn % 3, "models": [str(turn)]}
        changes["settings"] = record["settings"] | {"variant": turn // 3}
        (root / "records" / f"{number}.json").write_text(json.dumps(record | changes, separators=(",", ":")))


def series(folder: Path, images: int, jobs: list[str], as_function: bool, changes: list[str]) -> list[str]:
    os.environ["METADERM_CACHE"], cells = str(folder / "cache"), []
    options = shlex.join(word for change in changes for word in ("--set", change))
    blanks = {"fifth": images // 5, "options": options, "settings": single(changes)}
    for name in jobs:
        command, call = (text.format(**blanks) for text in JOBS[name])
        if as_function:
            cells.append(f"{float(run_python('-c', TIMED.format(call))[0]):.1f}")
        else:
            cells.append("{:.1f} ({:.1f})".format(*run_command(*shlex.split(command))[1:]))
        print(f"{images:,} images, {name}: {cells[-1]}", file=sys.stderr)
        if name == "bench":
            pd.read_csv(next(folder.glob("runs/predictions/*protonet*5shot*")), dtype=str).to_csv(
                "mine.csv", index=False
            )
            Path("record.json").hardlink_to(next(folder.glob("runs/records/*protonet*5shot*")))
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--classes", type=int, default=CLASSES)
    parser.add_argument("--only", default=",".join(JOBS))
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10], help="multiples of --images")
    parser.add_argument("--set", action="append", metavar="NAME=VALUE", default=[], help="for every training")
    arguments = parser.parse_args()
    jobs = arguments.only.split(",")
    columns = [["", *jobs]]
    for images in (scale * arguments.images for scale in arguments.scales):
        with tempfile.TemporaryDirectory() as scratch:
            write_inputs(Path(scratch), images, arguments.classes)
            for title, as_function in (("command, s (GB)", False), ("function, s", True)):
                (folder := Path(scratch, title[0])).mkdir()
                with contextlib.chdir(folder):
                    cells = series(folder, images, jobs, as_function, arguments.set)
                columns.append([f"{images:,}: {title}", *cells])
    print(aligned(list(zip(*columns, strict=True))))


if __name__ == "__main__":
    main()
