"""Running a list of jobs: plan them all, do what is missing, collect the records."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from metaderm.compute import local_compute
from metaderm.config.settings import assignment, flatten, in_scope, preset_settings
from metaderm.errors import MetadermError
from metaderm.learners.catalog import ATTRIBUTES, FLOORS, UNTRAINED
from metaderm.learners.method import check_settings, resolve_method
from metaderm.progress import note
from metaderm.results.record import Record, stored_record, write_record
from metaderm.results.records import JobsFailed, Records
from metaderm.runs.executors.dispatch import execute
from metaderm.runs.executors.options import Execution
from metaderm.runs.job import Job
from metaderm.runs.plan import Plan, plan_job


def plan_sweep(jobs: list[Job], execution: Execution) -> list[list[Plan]]:
    """Each job's plans. Jobs that would repeat another, such as a floor for each backbone, are dropped."""
    device = execution.device
    if execution.executor != "local" and device == "auto":  # a job sees only the GPUs that it asks for
        device = "cuda" if execution.gpus else "cpu"
    if execution.executor != "slurm":
        device = local_compute(device).device
    planned = _with_shots(jobs, [plan_job(replace(job, device=device)) for job in jobs])
    check_settings([plans[0].method for plans in planned], [layer for job in jobs for layer in job.layers])
    if limits := [limit for plans in planned if (limit := plans[0].method.most_episodes)]:
        planned = [_shortened(plans, min(limits)) for plans in planned]
    floors = [follower(plans[0]) for follower in (_untrained, _without_pixels) for plans in planned]
    planned += [plans for floor in floors if floor and (plans := plan_job(floor))]
    distinct: dict[tuple[Path, ...], list[Plan]] = {}
    for plans in planned:
        paths = tuple(plan.record_path for plan in plans)
        if paths in distinct:  # of its variant's name, keep what made a difference to this method
            job, earlier = plans[0].job, distinct[paths][0].job.variant.split(" ")
            shared = " ".join(word for word in job.variant.split(" ") if word in earlier)
            plans = plans if shared == job.variant else plan_job(replace(job, variant=shared))
        distinct[paths] = plans
    return list(distinct.values())


def _with_shots(jobs: list[Job], planned: list[list[Plan]]) -> list[list[Plan]]:
    """The jobs that have work. At 0 shots the floors have none, and another learner without is a mistake."""
    for job, plans in zip(jobs, planned, strict=True):
        if not plans and job.learner not in FLOORS:
            raise MetadermError(
                f"{job.learner} needs at least 1 shot. Only learners that read class names, "
                "such as zeroshot and clap, run with --shots 0."
            )
    return [plans for plans in planned if plans]


def _shortened(plans: list[Plan], count: int) -> list[Plan]:
    job = plans[0].job
    too_long = plans[0].method.episodes > count
    return plan_job(replace(job, layers=(*job.layers, {"episodes": count}))) if too_long else plans


def _untrained(plan: Plan) -> Job | None:
    """The floor of a method that trains from scratch: its backbone, space and episodes, without training."""
    job, method = plan.job, plan.method
    if method.learner.recipe is None or method.backbone.pretrained_on():
        return None
    backbone = job.backbone or method.backbone_id.reference
    usual = resolve_method(UNTRAINED, backbone, preset_settings(job.preset)).settings
    shared = {*flatten(method.backbone), "features", "ridge", "reference_images"}
    changes = {
        name: value for name, value in method.settings.items() if name in shared and value != usual[name]
    }
    given = in_scope(job.layers, method.scopes)
    implied = [assignment(name, value) for name, value in changes.items() if name not in given]
    variant = " ".join([job.variant, *implied] if isinstance(job.learner, str) else [job.variant]).strip()
    layers = (changes | _run_settings(plan),)
    return replace(job, learner=UNTRAINED, backbone=backbone, layers=layers, variant=variant, selection=None)


def _without_pixels(plan: Plan) -> Job | None:
    """The floor of a method that sees attributes: those alone, on the same episodes."""
    if not plan.method.run_settings.attributes or plan.method.learner_id.name in FLOORS:
        return None
    layers = (_run_settings(plan),)
    return replace(plan.job, learner=ATTRIBUTES, backbone=None, layers=layers, selection=None)


def _run_settings(plan: Plan) -> dict[str, Any]:
    """Those that the user gave, and the attributes, which a learner may have asked for."""
    settings, given = flatten(plan.method.run_settings), in_scope(plan.job.layers, plan.method.scopes)
    return {name: given[name] for name in given.keys() & settings} | plan.method.attribute_settings


def run_jobs(jobs: list[Job], execution: Execution) -> Records:
    return run_planned(plan_sweep(jobs, execution), execution)


def _announcement(plan: Plan, everything: bool) -> str:
    """The method, with the settings that change its preset, or with all of them."""
    method, compute = plan.method, plan.compute
    shown = method.settings if everything else in_scope(plan.job.layers, method.scopes)
    settings = " ".join(
        assignment(name, value)
        for name, value in method.settings.items()
        if name in shown and value not in (None, "")
    )
    where = f"{plan.job.preset} preset, {compute.device}, {compute.precision}, {method.episodes} episodes"
    return f"{method.title} ({where})" + f": {settings}" * bool(settings)


def run_planned(planned: list[list[Plan]], execution: Execution) -> Records:
    """Compute the missing results, and collect them all."""
    stored = {plan.key: stored_record(plan.record_path) for plans in planned for plan in plans}
    missing = [plans for plans in planned if not all(stored[plan.key] for plan in plans)]
    if len(missing) < len(planned):
        note(f"{len(planned) - len(missing)} of {len(planned)} jobs are answered from the store.")
    lines = []
    for plan, *_ in planned if execution.show_settings else missing:
        method = plan.method
        lines.append(_announcement(plan, execution.show_settings))
        if method.skips_recipe:
            lines.append(
                f"{method.title} is not trained, since the backbone is frozen and the learner has no module "
                "of its own. Only its way of scoring is tested. --set tune=true trains a pretrained network."
            )
    for line in dict.fromkeys(lines):
        note(line)
    failures = [str(failure) for failure in execute(missing, execution)] if missing else []
    stored |= {plan.key: stored_record(plan.record_path) for plans in missing for plan in plans}
    records = Records(
        _labelled(record, plan) for plans in planned for plan in plans if (record := stored[plan.key])
    )
    if failures:
        raise JobsFailed(failures, records)
    return records


def _labelled(record: Record, plan: Plan) -> Record:
    """Names are in no key, so a stored result takes this run's. Its file keeps a new name or selection."""
    given = {"name": plan.name, "selection": plan.job.selection}
    changes = {field: value for field, value in given.items() if value and value != getattr(record, field)}
    if changes:
        record = write_record(record.model_copy(update=changes), record.path)
    return record.model_copy(update={"variant": plan.variant})
