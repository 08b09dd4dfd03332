"""Running a list of jobs: plan them all, do what is missing, collect the records."""

from dataclasses import replace
from pathlib import Path

from metaderm.compute import local_compute
from metaderm.config.settings import assignment, flatten, in_scope, preset_settings
from metaderm.progress import note
from metaderm.results.record import UNTRAINED
from metaderm.runs.execution import Execution
from metaderm.runs.executors import execute, is_finished
from metaderm.runs.job import Job
from metaderm.runs.method import check_settings, resolve_method
from metaderm.runs.plan import Plan, plan_job


def plan_sweep(jobs: list[Job], execution: Execution) -> list[list[Plan]]:
    """Each job's plans. Jobs that would repeat another, such as a floor for each backbone, are dropped."""
    device = execution.device
    if execution.executor != "slurm":
        device = local_compute(device).device
    elif device == "auto":
        device = "cuda" if execution.gpus else "cpu"
    planned = [plan_job(replace(job, device=device)) for job in jobs]
    check_settings([plans[0].method for plans in planned], [layer for job in jobs for layer in job.layers])
    if limits := [limit for plans in planned if (limit := plans[0].method.most_episodes)]:
        planned = [_shortened(plans, min(limits)) for plans in planned]
    planned += [plan_job(floor) for plans in planned if (floor := _untrained(plans[0]))]
    distinct: dict[tuple[Path, ...], list[Plan]] = {}
    for plans in planned:
        paths = tuple(plan.record_path for plan in plans)
        if paths in distinct:  # of its variant's name, keep what made a difference to this method
            job, earlier = plans[0].job, distinct[paths][0].job.variant.split(" ")
            shared = " ".join(word for word in job.variant.split(" ") if word in earlier)
            plans = plans if shared == job.variant else plan_job(replace(job, variant=shared))
        distinct[paths] = plans
    return list(distinct.values())


def _shortened(plans: list[Plan], count: int) -> list[Plan]:
    job = plans[0].job
    too_long = plans[0].method.episodes > count
    return plan_job(replace(job, layers=(*job.layers, {"episodes": count}))) if too_long else plans


def _untrained(plan: Plan) -> Job | None:
    """The floor of a method that trains from scratch: its backbone, space and episodes, without training."""
    job, method = plan.job, plan.method
    if method.learner.recipe is None or method.backbone.pretrained_on():
        return None
    backbone = job.backbone or method.backbone_reference
    usual = resolve_method(UNTRAINED, backbone, preset_settings(job.preset)).settings
    shared = {*flatten(method.backbone), "features", "ridge", "reference_images"}
    changes = {
        name: value for name, value in method.settings.items() if name in shared and value != usual[name]
    }
    given = in_scope(job.layers, method.scopes)
    implied = [assignment(name, value) for name, value in changes.items() if name not in given]
    variant = " ".join([job.variant, *implied] if isinstance(job.learner, str) else [job.variant]).strip()
    layers = (changes | {name: given[name] for name in given.keys() & flatten(method.budget)},)
    return replace(job, learner=UNTRAINED, backbone=backbone, layers=layers, variant=variant)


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
