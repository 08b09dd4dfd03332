"""About how long jobs will take here: the images that they push through a network, at its measured pace."""

import math
import time
from dataclasses import dataclass, field

import torch

from metaderm.compute import local_compute
from metaderm.learners.adaptive import AdaptiveLearner
from metaderm.runs.executors.dispatch import is_finished
from metaderm.runs.plan import Plan
from metaderm.store.layout import training_path

BATCH, REPEATS = 8, 3
FORWARD_SHARE = 1 / 3  # of the time of a forward and a backward pass


def _step_images(plan: Plan, classes: int) -> float:
    """As whole images: a crop counts for its share of the pixels."""
    settings = plan.method.settings
    if "inner_steps" in settings:
        count = settings["inner_steps"] * settings["inner_batch"]
    elif "train_queries" in settings:
        count = min(settings["train_ways"], classes) * (settings["train_shots"] + settings["train_queries"])
    else:
        count = settings["batch"]
    return count * (2 if settings["contrast_weight"] else 1) * settings["train_crop"] ** 2


def _test_images(plan: Plan) -> float:
    learner, first = plan.method.learner, plan.trial.outline
    if not isinstance(learner, AdaptiveLearner) or learner.adaptation.adapt_layers != "all":
        return FORWARD_SHARE * len(first.tested)
    adapted = learner.adaptation.adapt_steps * min(learner.adaptation.adapt_batch, first.ways * first.shots)
    return plan.method.episodes * (adapted + FORWARD_SHARE * (first.query >= 0).sum())


@dataclass
class Estimator:
    paces: dict[str, float] = field(default_factory=dict)  # seconds to train on one image, by network
    counted: set[str] = field(default_factory=set)  # trainings, which jobs may share

    def _pace(self, plan: Plan) -> float:
        if (key := plan.method.network_key) not in self.paces:
            device, side = local_compute(plan.job.device).device, plan.method.backbone.size
            encoder, best = plan.method.encoder().to(device).train(), math.inf
            for _ in range(REPEATS):
                started = time.perf_counter()
                encoder(torch.rand(BATCH, 3, side, side, device=device)).sum().backward()
                next(encoder.parameters()).grad.sum().item()  # type: ignore[union-attr]  # waits for a GPU
                best = min(best, time.perf_counter() - started)
            self.paces[key] = best / BATCH
        return self.paces[key]

    def seconds(self, plans: list[Plan]) -> float:
        """Of one job, without the work that is stored or was already counted."""
        if is_finished(plans):
            return 0
        images, recipe = sum(map(_test_images, plans)), plans[0].method.learner.recipe
        for preparation in plans[0].preparations:
            stored = training_path(plans[0].job.out, preparation.training_key).exists()
            if recipe and not stored and preparation.training_key not in self.counted:
                classes = preparation.dataset.table["label"].iloc[preparation.rows].nunique()
                images += recipe.steps * recipe.tasks * _step_images(plans[0], classes)
                images += FORWARD_SHARE * len(preparation.references)
                self.counted.add(preparation.training_key)
        return images * self._pace(plans[0])
