"""A job's method, episodes and keys. Planning finds every mistake before anything is trained."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from metaderm.backbones.no_pixels import NoPixels
from metaderm.compute import Compute, plan_compute
from metaderm.config.settings import names_file, preset_settings
from metaderm.data.attributes import attribute_columns, attribute_vectors
from metaderm.episodes.sampler import Sampling
from metaderm.errors import MetadermError
from metaderm.learners.method import Method, resolve_method
from metaderm.results.trial import Trial
from metaderm.runs.job import Job
from metaderm.runs.prepare import Preparation
from metaderm.store.hashes import file_hash
from metaderm.store.keys import content_key

MAX_TRAINING_WAYS = 5  # where the number of ways follows from the dataset


@dataclass(frozen=True)
class Plan:
    """One result to compute."""

    job: Job
    method: Method
    compute: Compute
    sampling: Sampling

    @cached_property
    def trial(self) -> Trial:
        return Trial(self.job.dataset, self.sampling, self.method.episodes, self.job.suite)

    @cached_property
    def preparations(self) -> list[Preparation]:
        job = self.job
        return [
            Preparation(self.method, job.dataset, f.train, f.test[0], job.seed, self.compute)
            for f in self.trial.outline.folds
        ]

    @property
    def name(self) -> str:
        """For tables. A row must not pass for a method whose training was left out."""
        method = self.method
        if method.skips_recipe:
            return f"{method.display_name or method.learner_id.name} (not trained)"
        return method.display_name

    @property
    def variant(self) -> str:
        """The variant's name, with the hash of a file in place of its path."""
        name = self.job.variant
        values = self.method.settings
        for setting in (setting for setting in values if names_file(values[setting])):
            path = Path(str(values[setting]))
            hidden = f"{setting}={file_hash(path)[:8] if path.is_file() else 'FILE'}"
            name = re.sub(rf"\b{setting}=.*?(?= [\w.]+=|$)", hidden, name)
        return name

    def attributes(self, fold: int, rows: np.ndarray) -> np.ndarray | None:
        """[len(rows), A], if the learner sees any."""
        names, training_rows = self.method.run_settings.attributes, self.trial.outline.folds[fold].train
        return attribute_vectors(self.job.dataset, names, rows, training_rows) if names else None

    @cached_property
    def key(self) -> str:
        dataset, settings = self.job.dataset, self.method.attribute_settings
        needs_masks = "masks" in self.method.learner.needs
        masks = dataset.masks(64, self.trial.outline.tested)[:] if needs_masks else None
        columns = attribute_columns(dataset, self.method.run_settings.attributes)
        attributes = [settings, dataset.table[columns].to_numpy()] if settings else None
        models = [preparation.key for preparation in self.preparations]
        return content_key(self.trial.key, masks, attributes, models, self.job.seed, self.compute.precision)

    @cached_property
    def record_path(self) -> Path:
        return self.trial.record_path(
            self.job.out, self.method.learner_id.name, self.method.backbone_id.name, self.key
        )


def plan_job(job: Job) -> list[Plan]:
    """One for each number of shots. Only a learner that reads class names has one for 0."""
    first = job.samplings[0]
    training_ways = first.ways
    if training_ways == "all" or first.with_head:
        training_ways = min(
            Trial(job.dataset, replace(first, shots=1), 1, job.suite).outline.ways, MAX_TRAINING_WAYS
        )
    method = resolve_method(
        job.learner,
        job.backbone,
        preset_settings(job.preset),
        job.layers,
        training_ways,
        job.dataset.encoding,
    )
    needs_attributes = "attributes" in method.learner.needs or isinstance(method.backbone, NoPixels)
    if needs_attributes and not method.run_settings.attributes:
        raise MetadermError(f"{method.title} needs attributes. Name them, as in --attributes age,sex,site.")
    plans = [
        Plan(job, method, plan_compute(job.device, job.precision or method.run_settings.precision), sampling)
        for sampling in job.samplings
        if sampling.shots or method.learner.uses_names
    ]
    method.learner.check_classes(sorted({name for plan in plans for name in plan.trial.outline.names}))
    for plan in plans:
        for preparation in plan.preparations:
            preparation.check()
        for number, fold in enumerate(plan.trial.outline.folds):
            method.backbone.check_unseen(job.dataset, fold)
            plan.attributes(number, fold.test[:1])
    return plans
