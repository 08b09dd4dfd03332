"""Running a list of jobs: plan them all, do what is missing, collect the records."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from metaderm.errors import unknown
from metaderm.progress import note
from metaderm.runs.execution import Execution
from metaderm.runs.executors import execute, is_finished
from metaderm.runs.job import Job
from metaderm.runs.method import Budget
from metaderm.runs.plan import Plan, plan_job
from metaderm.runs.settings import assignment, flatten
from metaderm.training.compute import local_compute


def plan_sweep(jobs: list[Job], execution: Execution) -> list[list[Plan]]:
    """Each job's plans. Jobs that would repeat another's work, such as a floor for each backbone, are dropped."""
    device = execution.device
    if execution.executor != "slurm":
        device = local_compute(device).device
    elif device == "auto":
        device = "cuda" if execution.gpus else "cpu"
    planned = [plan_job(replace(job, device=device)) for job in jobs]
    _check_names(planned)
    distinct: dict[tuple[Path, ...], list[Plan]] = {}
    for plans in planned:
        paths = tuple(plan.record_path for plan in plans)
        if paths in distinct and distinct[paths][0].job.variant != plans[0].job.variant:
            plans = plan_job(replace(plans[0].job, variant=""))  # the variants do not differ for this method
        distinct[paths] = plans
    return list(distinct.values())


def _check_names(planned: list[list[Plan]]) -> None:
    """A setting that nothing reads is a mistake, and must not pass for an experiment."""
    known: dict[str, set[str]] = {"": set()}
    for plan, *_ in planned:
        names = flatten(Budget()).keys() | (
            plan.method.settings if plan.method.learner_name != "color" else {}
        )
        for scope in ["", *plan.method.scopes]:
            known.setdefault(scope, set()).update(names)
    for layer in (layer for plan, *_ in planned for layer in plan.job.layers):
        for scope, name in _names(layer):
            if scope not in known:
                raise unknown("section of settings for this run", scope, filter(None, known))
            if name not in known[scope]:
                raise unknown(f"setting for {scope or 'this run'}", name, known[scope])


def _names(layer: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    for name, value in layer.items():
        yield from ((name, inner) for inner in value) if isinstance(value, Mapping) else [("", name)]


def run_sweep(planned: list[list[Plan]], execution: Execution) -> list[str]:
    """Compute the missing results. Returns a line for each job that failed."""
    missing = [plans for plans in planned if not is_finished(plans)]
    if len(missing) < len(planned):
        note(f"{len(planned) - len(missing)} of {len(planned)} jobs are answered from the store.")
    lines = []
    for plan, *_ in missing:
        method, compute = plan.method, plan.compute
        settings = " ".join(
            assignment(*item) for item in method.settings.items() if item[1] not in (None, "")
        )
        where = f"{plan.job.preset} preset, {compute.device}, {compute.precision}, {method.episodes} episodes"
        lines.append(f"{method.learner_name} with {method.backbone_name} ({where}): {settings}")
    for line in dict.fromkeys(lines):
        note(line)
    return [str(failure) for failure in execute(missing, execution)] if missing else []
