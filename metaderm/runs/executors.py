"""Where jobs run: in this process, in local processes, or on Slurm. A failure stops no other job."""

import getpass
import os
import pickle
import shutil
import subprocess
import sys
import time
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import torch

from metaderm.compute import local_compute
from metaderm.errors import MetadermError
from metaderm.progress import progress
from metaderm.results.record import stored_record
from metaderm.runs.allocator import keep_freed_memory
from metaderm.runs.evaluate import evaluate
from metaderm.runs.execution import Execution
from metaderm.runs.job import Job
from metaderm.runs.plan import Plan, plan_job
from metaderm.store.files import naming, write_text

POLL_SECONDS = 2
QUEUE_ATTEMPTS = 30
FULL_DISK_BYTES = 1 << 20


@dataclass(frozen=True)
class Failure:
    plan: Plan
    cause: str
    log: Path | None = None

    def __str__(self) -> str:
        job, method = self.plan.job, self.plan.method
        name = f"{method.learner_name} with {method.backbone_name} on {job.dataset.name}, seed {job.seed}"
        return f"{name} {job.variant}".strip() + f": {self.cause}" + (f" Log: {self.log}" if self.log else "")


def is_finished(plans: list[Plan]) -> bool:
    return all(stored_record(plan.record_path) for plan in plans)


def run_job(job: Job) -> None:
    """What another process does with a job."""
    keep_freed_memory()
    local_compute(job.device)
    for plan in plan_job(job):
        evaluate(plan)


def execute(work: list[list[Plan]], execution: Execution) -> list[Failure]:
    if execution.executor == "local" and (execution.jobs or 1) == 1:
        return [failure for plans in work if (failure := _run_here(plans))]
    for plans in work:
        if not all(
            isinstance(choice, str | None) for choice in (plans[0].job.learner, plans[0].job.backbone)
        ):
            raise MetadermError("To run in other processes, name learners and backbones as 'file.py:Class'.")
    logs = (_run_in_processes if execution.executor == "local" else _run_on_cluster)(work, execution)
    return [
        Failure(plans[0], _last_line(log), log)
        for plans, log in zip(work, logs, strict=True)
        if not is_finished(plans)
    ]


def _log_path(plan: Plan) -> Path:
    return plan.job.out / "logs" / f"{plan.record_path.stem}.log"


def _last_line(log: Path) -> str:
    """The cause, if the job got as far as giving one."""
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    causes = [line for line in lines if line.partition(":")[0].endswith(("Error", "Exception"))]
    if not causes and log.parent.exists() and shutil.disk_usage(log.parent).free < FULL_DISK_BYTES:
        return "The disk is full, so that not even its log could be written."
    return causes[-1].removeprefix("metaderm.errors.MetadermError: ") if causes else "It was stopped."


def _run_here(plans: list[Plan]) -> Failure | None:
    try:
        for plan in plans:
            evaluate(plan)
    except (MetadermError, OSError) as error:
        return Failure(plans[0], str(error))
    except Exception as error:  # a user's own learner may raise anything
        write_text(_log_path(plans[0]), traceback.format_exc())
        return Failure(plans[0], f"{type(error).__name__}: {error}.", _log_path(plans[0]))
    return None


def _portable(plans: list[Plan]) -> Job:
    method = plans[0].method
    return replace(plans[0].job, learner=method.learner_reference, backbone=method.backbone_reference)


def _run_in_processes(work: list[list[Plan]], execution: Execution) -> list[Path]:
    count = min(execution.jobs or 1, len(work))
    threads = str(max(1, torch.get_num_threads() // count))
    slots: SimpleQueue[int] = SimpleQueue()
    for slot in range(count):
        slots.put(slot)
    children: list[subprocess.Popen[bytes]] = []

    def run(plans: list[Plan]) -> Path:
        slot, job, log = slots.get(), _portable(plans), _log_path(plans[0])
        if job.device == "cuda":
            job = replace(job, device=f"cuda:{slot % torch.cuda.device_count()}")
        log.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-P", "-m", "metaderm.runs.worker"]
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
    with progress(f"Jobs (logs in {_log_path(work[0][0]).parent})", len(work), unit="job") as bar:
        try:
            return list(pool.map(run, work))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for child in children:
                child.terminate()


class Requeued:
    """A job that submitit puts back in the queue after pre-emption or a time-out. It then resumes."""

    def __call__(self, job: Job) -> None:
        run_job(job)

    def checkpoint(self, job: Job) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, job)


def _run_on_cluster(work: list[list[Plan]], execution: Execution) -> list[Path]:
    try:
        import submitit
    except ImportError as error:
        raise MetadermError("This executor needs submitit. Install metaderm with its slurm extra.") from error
    slurm = execution.executor == "slurm"
    folder = work[0][0].job.out / "logs" / f"submitit-{uuid.uuid4().hex[:8]}"
    try:
        executor = submitit.AutoExecutor(folder, "slurm" if slurm else "local", slurm_max_num_timeout=100)
        executor.update_parameters(
            name="metaderm",
            timeout_min=execution.minutes,
            cpus_per_task=execution.cpus,
            gpus_per_node=execution.gpus,
            mem_gb=execution.memory,
            slurm_partition=execution.partition,
            slurm_array_parallelism=execution.jobs or 256,
            slurm_additional_parameters={"requeue": True},
        )
        with naming(folder):
            submitted = executor.map_array(Requeued(), [_portable(plans) for plans in work])
    except RuntimeError as error:
        raise MetadermError(f"Could not submit the jobs: {error}") from error
    with progress(f"Jobs (logs in {folder})", len(work), unit="job") as bar:
        try:
            while waiting := _unfinished(submitted, slurm):
                bar.update(len(work) - len(waiting) - bar.n)
                time.sleep(POLL_SECONDS)
        except KeyboardInterrupt:
            for job in submitted:
                job.cancel(check=False)
            raise
    return [job.paths.stderr for job in submitted]


def _unfinished(submitted: list[Any], slurm: bool) -> list[Any]:
    if not slurm:
        return [job for job in submitted if not job.done()]
    # submitit asks sacct, which needs an accounting daemon; without one it never sees a killed job end.
    command = ["squeue", "--user", getpass.getuser(), "--noheader", "--array", "--format=%i"]
    for _ in range(QUEUE_ATTEMPTS):
        queue = subprocess.run(command, capture_output=True, text=True)
        if not queue.returncode:
            return [job for job in submitted if job.job_id in queue.stdout.split()]
        time.sleep(POLL_SECONDS)
    raise MetadermError(
        f"squeue fails: {queue.stderr.strip()}. The jobs go on; run this again when they end."
    )
