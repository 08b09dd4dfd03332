"""Choosing among a sweep's variants on validation classes, so that the tail sees only the winner."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from metaderm.errors import MetadermError, unknown
from metaderm.learners.catalog import UNTRAINED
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
Winners = dict[tuple[Any, ...], dict[str, Any]]  # by `contest`: the fields of `Job` that the winner sets


def contest(job: Job) -> tuple[object, ...]:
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
    if any(sampling.with_head for job in jobs for sampling in job.samplings):
        raise MetadermError("--select would choose on the head images that --with-head tests. Leave out one.")
    if len({job.variant for job in jobs}) < 2:
        raise MetadermError("--select needs variants to choose among, as from --set ridge=0.01,0.1.")
    plan_sweep(jobs, execution)  # a mistake in the test must not wait for the validation runs
    validation = [_on_validation(job) for job in jobs if job.seed == jobs[0].seed]
    winners = choose_winners(validation, execution, rule)
    chosen = [job for job in jobs if job.variant == jobs[0].variant]
    return run_jobs([replace(job, **winners.get(contest(job), {})) for job in chosen], execution)


def choose_winners(validation: list[Job], execution: Execution, rule: str) -> Winners:
    """Run these jobs, which are on validation classes, and take the best variant of each method."""
    contests: dict[tuple[object, ...], dict[str, list[list[Plan]]]] = {}
    # Variants that make no difference to a method are planned once.
    for plans in plan_sweep(validation, execution):
        if (job := plans[0].job).learner != UNTRAINED:
            contests.setdefault(contest(job), {}).setdefault(repr(job.layers), []).append(plans)
    contested = [rival for rivals in contests.values() if len(rivals) > 1 for rival in rivals.values()]
    run_planned([plans for rival in contested for plans in rival], execution)
    return {method: _winner(list(rivals.values()), rule) for method, rivals in contests.items()}


def _winner(rivals: list[list[list[Plan]]], rule: str) -> dict[str, Any]:
    """The fields of `Job` that the best variant sets. Each has plans for each number of ways and of shots."""
    firsts, best, selection = [rival[0][0] for rival in rivals], 0, None
    if len(rivals) > 1:
        scores = [
            RULES[rule]([read_record(plan.record_path) for plans in rival for plan in plans])
            for rival in rivals
        ]
        names, best = [plan.variant for plan in firsts], scores.index(max(scores))
        if len(set(names)) < len(names):
            names = [f"{name} #{number}".strip() for number, name in enumerate(names, 1)]
        tried = dict(zip(names, scores, strict=True))
        selection = Selection(rule=rule, chosen=names[best], scores=tried, seed=firsts[best].job.seed)
        note(
            f"{firsts[best].method.title}: on validation classes, {names[best]} is the best of {len(rivals)}."
        )
    return {"layers": firsts[best].job.layers, "variant": firsts[best].job.variant, "selection": selection}
