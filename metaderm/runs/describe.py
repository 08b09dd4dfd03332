"""The part of a record that says which method was run."""

import shlex
from typing import Any

import numpy as np

from metaderm.backbones.catalog import FROM_FILES
from metaderm.backbones.pretraining import saw_test_set
from metaderm.config.settings import assignment, in_scope, shareable
from metaderm.learners.catalog import FIXED_FLOORS
from metaderm.learners.few_shot import FewShotInfo
from metaderm.runs.plan import Plan
from metaderm.text import comma_text

CURVE_POINTS = 50


def _shared_settings(plan: Plan) -> dict[str, Any]:
    return shareable(plan.method.backbone) | shareable(plan.method.learner) | plan.method.attribute_settings


def _command(plan: Plan) -> str:
    job, method = plan.job, plan.method
    words = ["metaderm", "bench", *job.data.words, "--learner", method.learner_id.name]
    if method.learner_id.name not in FIXED_FLOORS:
        family = method.backbone.family
        words += ["--backbone", f"{family}:FILE" if family in FROM_FILES else method.backbone_id.name]
    words += [*plan.trial.arguments(), "--preset", job.preset, "--seed", str(job.seed)]
    settings = _shared_settings(plan) | {"precision": method.run_settings.precision}
    given = (
        list(in_scope(job.layers, method.scopes))
        if isinstance(job.learner, str)
        else [*method.settings, *method.attribute_settings]
    )
    changed = [name for name in given if name in settings and method.learner_id.name not in FIXED_FLOORS]
    for name in changed:
        if name == "attributes":
            words += ["--attributes", comma_text(settings[name])]
        elif settings[name] is not None:
            words += ["--set", assignment(name, settings[name])]
    named = method.display_name and "display_name" in given
    return shlex.join(words + ["--set", assignment("display_name", method.display_name)] * bool(named))


def _curve(losses: list[float]) -> list[tuple[int, float]]:
    stretches = np.array_split(np.arange(len(losses)), min(CURVE_POINTS, len(losses))) if losses else []
    return [(int(steps[-1]) + 1, round(float(np.mean(np.take(losses, steps))), 4)) for steps in stretches]


def describe_method(plan: Plan, models: list[FewShotInfo]) -> dict[str, Any]:
    """The fields of `Record`, from each fold's model."""
    job, dataset, method = plan.job, plan.job.dataset, plan.method
    learner, pretraining = method.learner, method.backbone.pretrained_on()
    revisions = {"learner": learner.revision, "backbone": method.backbone.revision}
    return {
        "key": plan.key,
        "command": _command(plan),
        "learner": method.learner_id.name,
        "backbone": method.backbone_id.name,
        "revisions": revisions | ({"recipe": learner.recipe.revision} if learner.recipe else {}),
        "preset": job.preset,
        "variant": plan.variant,
        "name": plan.name,
        "data": job.data,
        "settings": _shared_settings(plan),
        "user_files": method.user_files,
        "seed": job.seed,
        "transductive": learner.transductive,
        "pretraining": pretraining,
        "saw_test_set": saw_test_set(dataset.name, method.backbone.unchecked_pretraining()),
        "uses_names": learner.uses_names,
        "parameters": models[0].parameters,
        "flops": models[0].flops,
        "device": plan.compute.kind,
        "precision": plan.compute.precision,
        "models": [preparation.key for preparation in plan.preparations],
        "training_curve": _curve(models[0].losses),
        "train_seconds": round(sum(model.seconds for model in models), 2),
    }
