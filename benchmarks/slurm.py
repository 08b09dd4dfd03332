"""Tries a sweep on a real Slurm cluster, killing one job and requeueing another on the way.

    python benchmarks/slurm.py SHARED_FOLDER

It then runs the sweep again, and compares its records with those of a local run.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SWEEP = ["bench", "--dataset", "demo", "--learner", "protonet,simpleshot,lda", "--backbone", "plain"]
SWEEP += ["--shots", "5", "--json", "--set", "episodic.steps=1500", "--set", "supervised.steps=400"]
SLURM = ["--executor", "slurm", "--cpus", "1", "--memory", "3", "--minutes", "10"]


def start(out: Path, *more: str) -> subprocess.Popen:
    command = [sys.executable, "-m", "metaderm", *SWEEP, "--out", str(out), *more]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def finish(process: subprocess.Popen) -> dict[str, float]:
    return {result["key"]: result["accuracy"] for result in json.loads(process.communicate()[0])}


def wait_for_task(out: Path, text: str, process: subprocess.Popen) -> str:
    """The id of the array task whose log first shows this text."""
    while process.poll() is None:
        for log in out.glob("logs/*/*.err"):
            if text in log.read_text(errors="replace"):
                return log.name.removesuffix("_0_log.err")
        time.sleep(0.2)
    sys.exit(f"The sweep ended before any job said {text!r}.")


def main(folder: Path) -> None:
    out = folder / "slurm"
    first = start(out, *SLURM)
    # Not KILL, which Slurm turns into a cancellation with half a minute of grace.
    subprocess.run(["scancel", "--signal=ABRT", wait_for_task(out, "Training plain (supervised)", first)])
    long_task = wait_for_task(out, "Training plain (episodic)", first)
    while first.poll() is None and not any(out.glob("models/training/*.checkpoint")):
        time.sleep(0.2)
    subprocess.run(["scancel", "--signal=USR2", long_task], check=True)  # what pre-emption sends
    while first.poll() is None:  # a requeued job would otherwise wait two minutes
        subprocess.run(["scontrol", "update", f"JobId={long_task}", "StartTime=now"], capture_output=True)
        time.sleep(2)
    partial, whole, local = finish(first), finish(start(out, *SLURM)), finish(start(folder / "local"))
    logs = "".join(log.read_text(errors="replace") for log in out.glob("logs/*/*.err"))
    print(f"With a job killed: exit status {first.returncode}, {len(partial)} of {len(local)} results.")
    print(f"Jobs that resumed from a checkpoint: {logs.count('Resuming training')}.")
    if not first.returncode or "Resuming training" not in logs:
        sys.exit("The signals came too late to test anything. Raise the steps in SWEEP.")
    if whole.keys() != local.keys():
        sys.exit("The records' keys differ from a local run's.")
    print(
        f"Run again: the local run's keys, "
        f"and accuracies within {max(abs(whole[k] - local[k]) for k in local):.1g}."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as name:
        main(Path(name))
