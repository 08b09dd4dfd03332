"""Stands in for sbatch: runs submitit's array here, with the queue as files in $FAKE_QUEUE.

So that signals find them, the first training of each recipe waits for one: the episodic at a checkpoint.
"""

import os
import re
import sys
import time
import traceback
from pathlib import Path

QUEUE = Path(os.environ["FAKE_QUEUE"])


def run_task(folder, name):
    log = Path(folder, f"{name}_0_log.err")
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    os.environ.update(SUBMITIT_EXECUTOR="slurm", SLURM_JOB_ID=name, SLURM_PROCID="0")
    if "_" in name:
        os.environ["SLURM_ARRAY_JOB_ID"], os.environ["SLURM_ARRAY_TASK_ID"] = name.split("_")
    (QUEUE / "jobs" / name).write_text(str(os.getpid()))
    save = loop._save

    def save_once_and_wait(*arguments):
        recipe = re.search(r"Training \w+ \((\w+)\)", log.read_text())[1]
        if not (QUEUE / recipe).exists():
            (QUEUE / recipe).touch()
            if recipe == "episodic":
                save(*arguments)
            (QUEUE / f"waiting-{name}").touch()
            time.sleep(120)

    loop._save, loop.CHECKPOINT_SECONDS = save_once_and_wait, 0
    try:
        process_job(folder)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def start(folder, name):
    return os.fork() or run_task(folder, name)


if __name__ == "__main__":
    script = Path(sys.argv[-1]).read_text()
    last = re.search(r"--array=0-(\d+)", script)
    suffixes = [f"_{task}" for task in range(int(last[1]) + 1)] if last else [""]
    names, folder = [f"{os.getpid()}{suffix}" for suffix in suffixes], script.split()[-1]
    for name in names:
        (QUEUE / "jobs" / name).touch()
    print(f"Submitted batch job {os.getpid()}", flush=True)
    if os.fork():
        sys.exit()
    for stream in (1, 2):  # the caller waits until they close
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        import torch._dynamo  # noqa: F401 - an optimiser's first step imports it: better once than in each task
        from submitit.core.submission import process_job

        import metaderm.runs.executors.dispatch  # noqa: F401
        from metaderm.training import loop

        running = {start(folder, name): name for name in names}
        while running:
            name = running.pop(os.wait()[0])
            if (again := QUEUE / f"requeue-{name}").exists():
                again.unlink()
                running[start(folder, name)] = name
            else:
                (QUEUE / "jobs" / name).unlink()
    finally:
        for name in names:
            (QUEUE / "jobs" / name).unlink(missing_ok=True)
        os._exit(0)
