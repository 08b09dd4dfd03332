"""Tries a sweep on a real Slurm cluster, killing one job and requeueing another on the way.

    python benchmarks/faults/slurm.py SHARED_FOLDER [--set episodic.steps=3000]

It then runs the sweep again, and compares its records with those of a local run.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import metaderm
from metaderm.config.settings import Settings, single
from metaderm.results.records import JobsFailed

SWEEP = {"dataset": "demo", "learner": "protonet,simpleshot,lda", "backbone": "plain", "shots": 5}
STEPS = {"episodic.steps": 1500, "supervised.steps": 400}
SLURM = {"executor": "slurm", "cpus": 1, "memory": 3, "minutes": 10}


def accuracies(out: Path, settings: Settings, **where: object) -> dict[str, float]:
    try:
        records = metaderm.bench(**SWEEP, settings=settings, out=out, **where)
    except JobsFailed as failure:
        print(failure, file=sys.stderr)
        records = failure.records
    return {record.key: record.accuracy for record in records}


def wait_for_task(out: Path, text: str, sweep: Future) -> str:
    """The id of the array task whose log first shows this text."""
    while not sweep.done():
        for log in out.glob("logs/*/*.err"):
            if text in log.read_text(errors="replace"):
                return log.name.removesuffix("_0_log.err")
        time.sleep(0.2)
    sys.exit(f"The sweep ended with {len(sweep.result())} results before any job said {text!r}.")


def disturb(out: Path, sweep: Future) -> None:
    # Not KILL, which Slurm turns into a cancellation with half a minute of grace.
    subprocess.run(["scancel", "--signal=ABRT", wait_for_task(out, "Training plain (supervised)", sweep)])
    long_task = wait_for_task(out, "Training plain (episodic)", sweep)
    while not sweep.done() and not any(out.glob("models/training/*.checkpoint")):
        time.sleep(0.2)
    subprocess.run(["scancel", "--signal=USR2", long_task], check=True)  # what pre-emption sends
    while not sweep.done():  # a requeued job would otherwise wait two minutes
        subprocess.run(["scontrol", "update", f"JobId={long_task}", "StartTime=now"], capture_output=True)
        time.sleep(1)


def compare(folder: Path, settings: Settings) -> None:
    out = folder / "slurm"
    with ThreadPoolExecutor(1) as pool:
        disturb(out, first := pool.submit(accuracies, out, settings, **SLURM))
    partial, whole = first.result(), accuracies(out, settings, **SLURM)
    local = accuracies(folder / "local", settings)
    logs = "".join(log.read_text(errors="replace") for log in out.glob("logs/*/*.err"))
    print(f"With a job killed: {len(partial)} of {len(local)} results.")
    print(f"Jobs that resumed from a checkpoint: {logs.count('Resuming training')}.")
    if len(partial) == len(local) or "Resuming training" not in logs:
        sys.exit("The signals came too late to test anything. Raise the steps with --set.")
    if whole.keys() != local.keys():
        sys.exit("The records' keys differ from a local run's.")
    gap = max(abs(whole[key] - local[key]) for key in local)
    print(f"Run again: the local run's keys, and accuracies within {gap:.1g}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--set", action="append", metavar="NAME=VALUE")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        compare(Path(name), {**STEPS, **single(arguments.set)})


if __name__ == "__main__":
    main()
