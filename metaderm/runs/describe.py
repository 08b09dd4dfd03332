"""The part of a record that says what was run."""

import shlex
from typing import Any

import numpy as np

import metaderm
from metaderm.backbones.catalog import FROM_FILES
from metaderm.episodes.sampler import Sampling
from metaderm.runs.plan import Plan
from metaderm.runs.settings import assignment, in_scope, shareable
from metaderm.store.keys import content_key

CURVE_POINTS = 50
# Names under which a dataset's images appear in descriptions of pretraining data.
ALIASES = {
    "isic2018": ("isic", "ham10000"),
    "derm7pt": ("derm7pt", "7point"),
    "fitzpatrick17k": ("fitzpatrick",),
    "pad-ufes-20": ("padufes",),
    "sd198": ("sd198", "sd260", "dermquest"),
}


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


def saw_test_set(dataset: str, pretraining: str) -> bool:
    tested = dataset.partition("-from-")[0]
    return any(alias in _letters(pretraining) for alias in ALIASES.get(tested, (_letters(tested),)))


def _shared_settings(plan: Plan) -> dict[str, Any]:
    return shareable(plan.method.backbone) | shareable(plan.method.learner)


def _command(plan: Plan) -> str:
    job, method, sampling = plan.job, plan.method, plan.sampling
    words = ["metaderm", "bench", *job.data_arguments, "--learner", method.learner_name]
    if method.backbone_name != "color":
        family = method.backbone.family
        words += ["--backbone", f"{family}:FILE" if family in FROM_FILES else method.backbone_name]
    words += ["--ways", str(sampling.ways), "--shots", str(sampling.shots), "--preset", job.preset]
    for name in ("protocol", "split", "queries", "episode_seed"):
        if getattr(sampling, name) != getattr(Sampling(), name):
            words += [f"--{name.replace('_', '-')}", str(getattr(sampling, name))]
    words += ["--with-head"] * sampling.with_head + [
        "--seed",
        str(job.seed),
        "--episodes",
        str(method.episodes),
    ]
    settings = _shared_settings(plan) | {"precision": method.budget.precision}
    given = (
        list(in_scope(job.layers, method.scopes)) if isinstance(job.learner, str) else list(method.settings)
    )
    changed = [name for name in given if name in settings and method.learner_name != "color"]
    for name in changed:
        if settings[name] is not None:
            words += ["--set", assignment(name, settings[name])]
    return shlex.join(words)


def _curve(losses: list[float]) -> list[tuple[int, float]]:
    stretches = np.array_split(np.arange(len(losses)), min(CURVE_POINTS, len(losses))) if losses else []
    return [(int(steps[-1]) + 1, round(float(np.mean(np.take(losses, steps))), 4)) for steps in stretches]


def describe_result(plan: Plan, preparations: list[dict[str, Any]]) -> dict[str, Any]:
    job, dataset, method, sampling = plan.job, plan.job.dataset, plan.method, plan.sampling
    learner, pretraining = method.learner, method.backbone.pretrained_on()
    revisions = {"learner": learner.revision, "backbone": method.backbone.revision}
    return {
        "key": plan.key,
        "version": metaderm.__version__,
        "command": _command(plan),
        "dataset": dataset.name,
        "dataset_revision": dataset.revision,
        "caveats": dataset.caveats,
        "split_rule": dataset.split_rule,
        "head": dataset.head,
        "tail": dataset.tail,
        "pixels": content_key(dataset.hashes[plan.tested].tolist()),
        "protocol": sampling.protocol,
        "split": sampling.split,
        "ways": plan.outline.ways,
        "all_ways": sampling.ways == "all",
        "with_head": sampling.with_head,
        "shots": sampling.shots,
        "queries": plan.queries,
        "episode_seed": sampling.episode_seed,
        "episodes": method.episodes,
        "suite": plan.suite,
        "listing": plan.listing,
        "classes": plan.outline.names,
        "left_out": plan.outline.left_out,
        "learner": method.learner_name,
        "backbone": method.backbone_name,
        "revisions": revisions | ({"recipe": learner.recipe.revision} if learner.recipe else {}),
        "preset": job.preset,
        "variant": plan.variant,
        "settings": _shared_settings(plan),
        "seed": job.seed,
        "transductive": learner.transductive,
        "pretraining": pretraining,
        "saw_test_set": saw_test_set(dataset.name, method.backbone.unchecked_pretraining()),
        "parameters": preparations[0]["parameters"],
        "flops": preparations[0]["flops"],
        "device": plan.compute.kind,
        "precision": plan.compute.precision,
        "models": [preparation.key for preparation in plan.preparations],
        "training_curve": _curve(preparations[0]["losses"]),
        "train_seconds": round(sum(facts["seconds"] for facts in preparations), 2),
    }
