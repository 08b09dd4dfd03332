"""A job as another process gets it and carries it out."""

from dataclasses import replace
from pathlib import Path

from metaderm.compute import local_compute
from metaderm.runs.evaluate import evaluate
from metaderm.runs.executors.allocator import keep_freed_memory
from metaderm.runs.job import Job
from metaderm.runs.plan import Plan, plan_job


def portable(plans: list[Plan]) -> Job:
    method = plans[0].method
    return replace(
        plans[0].job,
        learner=method.learner_id.reference,
        backbone=method.backbone_id.reference,
        precision=plans[0].compute.precision,
    )


def run_job(job: Job) -> None:
    """What another process does with a job."""
    keep_freed_memory()
    local_compute(job.device)
    evaluate(plan_job(job))


def log_path(plan: Plan) -> Path:
    return plan.job.out / "logs" / f"{plan.record_path.stem}.log"
