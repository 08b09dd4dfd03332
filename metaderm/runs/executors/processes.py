"""Jobs in local processes, which share the cores and take the GPUs in turn."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue

import torch

from metaderm.progress import progress
from metaderm.runs.executors.options import Execution
from metaderm.runs.executors.portable import log_path, portable
from metaderm.runs.plan import Plan


def run_in_processes(work: list[list[Plan]], execution: Execution) -> list[Path]:
    count = min(execution.jobs or 1, len(work))
    threads = str(max(1, torch.get_num_threads() // count))
    slots: SimpleQueue[int] = SimpleQueue()
    for slot in range(count):
        slots.put(slot)
    children: list[subprocess.Popen[bytes]] = []

    def run(plans: list[Plan]) -> Path:
        slot, job, log = slots.get(), portable(plans), log_path(plans[0])
        if job.device == "cuda":
            job = replace(job, device=f"cuda:{slot % torch.cuda.device_count()}")
        log.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-P", "-m", "metaderm.runs.executors.worker"]
        environment = os.environ | {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
        try:
            with (
                log.open("wb") as output,
                subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment
                ) as child,
            ):
                children.append(child)
                assert child.stdin is not None
                pickle.dump(job, child.stdin)
                child.stdin.flush()
                child.wait()  # with its input still open: a worker ends when that closes
        except BrokenPipeError:
            pass  # the worker died as it started, and its log says why
        finally:
            slots.put(slot)
            bar.update()
        return log

    pool = ThreadPoolExecutor(count)
    with progress(f"Jobs (logs in {log_path(work[0][0]).parent})", len(work), unit="job") as bar:
        try:
            return list(pool.map(run, work))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for child in children:
                child.terminate()
