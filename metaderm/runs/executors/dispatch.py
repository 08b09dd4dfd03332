"""Running jobs where the user asked. A failure stops no other job."""

import shutil
import traceback
from dataclasses import dataclass
from pathlib import Path

from metaderm.errors import MetadermError
from metaderm.results.record import stored_record
from metaderm.runs.evaluate import evaluate
from metaderm.runs.executors.cluster import run_on_cluster
from metaderm.runs.executors.options import Execution
from metaderm.runs.executors.portable import log_path
from metaderm.runs.executors.processes import run_in_processes
from metaderm.runs.plan import Plan
from metaderm.store.files import write_text

FULL_DISK_BYTES = 1 << 20


@dataclass(frozen=True)
class Failure:
    plan: Plan
    cause: str
    log: Path | None = None

    def __str__(self) -> str:
        job, method = self.plan.job, self.plan.method
        name = f"{method.title} on {job.dataset.name}, seed {job.seed}"
        return f"{name} {job.variant}".strip() + f": {self.cause}" + (f" Log: {self.log}" if self.log else "")


def is_finished(plans: list[Plan]) -> bool:
    return all(stored_record(plan.record_path) for plan in plans)


def execute(work: list[list[Plan]], execution: Execution) -> list[Failure]:
    if execution.executor == "local" and (execution.jobs or 1) == 1:
        return [failure for plans in work if (failure := _run_here(plans))]
    for plans in work:
        if not all(
            isinstance(choice, str | None) for choice in (plans[0].job.learner, plans[0].job.backbone)
        ):
            raise MetadermError("To run in other processes, name learners and backbones as 'file.py:Class'.")
    logs = (run_in_processes if execution.executor == "local" else run_on_cluster)(work, execution)
    return [
        Failure(plans[0], _last_line(log), log)
        for plans, log in zip(work, logs, strict=True)
        if not is_finished(plans)
    ]


def _last_line(log: Path) -> str:
    """The cause, if the job got as far as giving one."""
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    causes = [line for line in lines if line.partition(":")[0].endswith(("Error", "Exception"))]
    if not causes and log.parent.exists() and shutil.disk_usage(log.parent).free < FULL_DISK_BYTES:
        return "The disk is full, so that not even its log could be written."
    return causes[-1].removeprefix("metaderm.errors.MetadermError: ") if causes else "It was stopped."


def _run_here(plans: list[Plan]) -> Failure | None:
    try:
        evaluate(plans)
    except (MetadermError, OSError) as error:
        return Failure(plans[0], str(error))
    except Exception as error:  # a user's own learner may raise anything
        write_text(log_path(plans[0]), traceback.format_exc())
        return Failure(plans[0], f"{type(error).__name__}: {error}.", log_path(plans[0]))
    return None
