"""Choosing among a sweep's variants on validation classes, so that the tail sees only the winner."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from metaderm.errors import MetadermError, unknown
from metaderm.learners.catalog import FLOORS
from metaderm.progress import note
from metaderm.results.record import Record, Selection, read_record
from metaderm.results.records import Records
from metaderm.runs.executors.options import Execution
from metaderm.runs.job import Job
from metaderm.runs.plan import Plan
from metaderm.runs.sweep import plan_sweep, run_jobs, run_planned

# From a variant's validation records, one for each number of ways and shots. The highest wins.
RULES: dict[str, Callable[[Sequence[Record]], float]] = {
    "accuracy": lambda records: fmean(record.accuracy for record in records),
    "auc": lambda records: fmean(record.auc for record in records),
    "worst-accuracy": lambda records: min(record.accuracy for record in records),
}


def _contest(job: Job) -> tuple[object, ...]:
    """Equal for the jobs whose variants compete."""
    return job.dataset, job.learner, job.backbone


def _on_validation(job: Job) -> Job:
    return replace(job, samplings=tuple(replace(s, split="validation") for s in job.samplings), suite=None)


def run_selected(jobs: list[Job], execution: Execution, rule: str) -> Records:
    """Run every variant on validation classes with the first seed, and then each method's winner."""
    if rule not in RULES:
        raise unknown("rule for --select", rule, RULES)
    if any(sampling.split != "test" for job in jobs for sampling in job.samplings):
        raise MetadermError("--select runs the validation classes itself, so leave out --split.")
    if len({job.variant for job in jobs}) < 2:
        raise MetadermError("--select needs variants to choose among, as from --set ridge=0.01,0.1.")
    plan_sweep(jobs, execution)  # a mistake in the test must not wait for the validation runs
    trials = plan_sweep([_on_validation(job) for job in jobs if job.seed == jobs[0].seed], execution)
    run_planned(trials, execution)
    contests: dict[tuple[object, ...], dict[str, list[Plan]]] = {}
    for plan in (plan for plans in trials for plan in plans if plan.job.learner not in FLOORS):
        contests.setdefault(_contest(plan.job), {}).setdefault(plan.variant, []).append(plan)
    winners = {contest: _winner(variants, rule) for contest, variants in contests.items()}
    chosen = [job for job in jobs if job.variant == jobs[0].variant]
    return run_jobs([replace(job, **winners.get(_contest(job), {})) for job in chosen], execution)


def _winner(variants: dict[str, list[Plan]], rule: str) -> dict[str, Any]:
    """The fields of `Job` that the best variant sets. Of equal ones, the first wins."""
    scores = {
        name: RULES[rule]([read_record(plan.record_path) for plan in plans])
        for name, plans in variants.items()
    }
    best = variants[max(scores, key=scores.__getitem__)][0]
    selection = Selection(rule=rule, chosen=best.variant, scores=scores, seed=best.job.seed)
    if len(scores) > 1:
        note(f"{best.method.title}: on validation classes, {best.variant} is the best of {len(scores)}.")
    return {
        "layers": best.job.layers,
        "variant": best.job.variant,
        "selection": selection if len(scores) > 1 else None,
    }
