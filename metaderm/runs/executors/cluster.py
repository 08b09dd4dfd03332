"""Jobs on Slurm, through submitit."""

import getpass
import subprocess
import time
import uuid
from pathlib import Path
from typing import Any

from metaderm.errors import MetadermError
from metaderm.progress import progress
from metaderm.runs.executors.options import Execution
from metaderm.runs.executors.portable import portable, run_job
from metaderm.runs.job import Job
from metaderm.runs.plan import Plan
from metaderm.store.files import naming

POLL_SECONDS = 2
QUEUE_ATTEMPTS = 30
MAX_ARRAY = 1000  # Slurm refuses larger arrays by default


class Requeued:
    """A job that submitit puts back in the queue after pre-emption or a time-out. It then resumes."""

    def __call__(self, job: Job) -> None:
        run_job(job)

    def checkpoint(self, job: Job) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, job)


def run_on_cluster(work: list[list[Plan]], execution: Execution) -> list[Path]:
    """Each job's log. One array follows another, so that `--jobs` holds for them all."""
    starts = range(0, len(work), MAX_ARRAY)
    return [log for start in starts for log in _run_array(work[start : start + MAX_ARRAY], execution)]


def _run_array(work: list[list[Plan]], execution: Execution) -> list[Path]:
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
            gpus_per_node=execution.gpus or int(not slurm and work[0][0].compute.kind == "cuda"),
            mem_gb=execution.memory,
            slurm_partition=execution.partition,
            slurm_array_parallelism=execution.jobs or 256,
            slurm_additional_parameters={"requeue": True},
        )
        with naming(folder):
            submitted = executor.map_array(Requeued(), [portable(plans) for plans in work])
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
