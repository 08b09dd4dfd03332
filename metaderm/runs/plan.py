"""A job's method, episodes and keys. Planning finds every mistake before anything is trained."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from metaderm.episodes.protocols import find_protocol
from metaderm.episodes.sampler import Sampling, sample_episodes
from metaderm.episodes.suite import Episodes
from metaderm.runs.job import Job
from metaderm.runs.method import Method, resolve_method
from metaderm.runs.prepare import Preparation, rows_key
from metaderm.runs.settings import paths, preset_settings
from metaderm.store.hashes import file_hash
from metaderm.store.keys import content_key
from metaderm.training.compute import Compute, plan_compute

MAX_TRAINING_WAYS = 5  # where the number of ways follows from the dataset


@dataclass(frozen=True)
class Plan:
    """One result to compute."""

    job: Job
    method: Method
    compute: Compute
    sampling: Sampling

    def episodes(self) -> Episodes:
        return sample_episodes(self.job.dataset, self.sampling, self.method.episodes)

    @cached_property
    def outline(self) -> Episodes:
        """The first episode, with the suite's classes and folds. A long sweep keeps no more than this."""
        return self.episodes()[np.arange(1)]

    @cached_property
    def preparations(self) -> list[Preparation]:
        job = self.job
        return [
            Preparation(self.method, job.dataset, f.train, f.test[0], job.seed, self.compute)
            for f in self.outline.folds
        ]

    @cached_property
    def tested(self) -> np.ndarray:
        return np.unique(np.concatenate([fold.test for fold in self.outline.folds]))

    @property
    def variant(self) -> str:
        """The variant's name, with the hash of a file in place of its path."""
        name = self.job.variant
        for setting, path in (paths(self.method.backbone) | paths(self.method.learner)).items():
            hidden = f"{setting}={file_hash(path)[:8] if path.is_file() else 'FILE'}"
            name = re.sub(rf"\b{setting}=.*?(?= [\w.]+=|$)", hidden, name)
        return name

    @property
    def queries(self) -> int | str:
        return self.sampling.queries or find_protocol(self.sampling.protocol).queries

    @cached_property
    def suite(self) -> str:
        table = self.job.dataset.table.iloc[self.tested]
        sampling = vars(self.sampling) | {"queries": self.queries}
        columns = [table[name].tolist() for name in ("id", "label", "part")]
        return content_key(
            columns, pd.factorize(table["group"])[0], [f.rare for f in self.outline.folds], sampling
        )

    @cached_property
    def listing(self) -> str:
        """The key of the episodes' table, which also spells out this copy's paths and groups."""
        names = self.job.dataset.table[["image", "group"]].iloc[self.tested].to_numpy()
        return content_key(self.suite, self.method.episodes, names)

    @cached_property
    def key(self) -> str:
        dataset, models = self.job.dataset, [preparation.key for preparation in self.preparations]
        masks = dataset.masks(64, self.tested)[:] if "masks" in self.method.learner.needs else None
        described = dataset.name, dataset.caveats, dataset.head, self.job.seed, self.compute.precision
        return content_key(self.listing, rows_key(dataset, self.tested), masks, models, described)

    @property
    def record_path(self) -> Path:
        words = self.job.dataset.name, self.method.learner_name, self.method.backbone_name
        name = "-".join(re.sub(r"[^\w.]+", "_", word)[:40] for word in words)
        shape = f"{self.outline.ways}way-{self.sampling.shots}shot"
        return self.job.out / "records" / f"{name}-{shape}-{self.key[:12]}.json"


def plan_job(job: Job) -> list[Plan]:
    first = job.samplings[0]
    training_ways = first.ways
    if training_ways == "all" or first.with_head:
        training_ways = min(sample_episodes(job.dataset, replace(first, shots=1), 1).ways, MAX_TRAINING_WAYS)
    method = resolve_method(job.learner, job.backbone, preset_settings(job.preset), job.layers, training_ways)
    plans = [
        Plan(job, method, plan_compute(job.device, method.budget.precision), own) for own in job.samplings
    ]
    for plan in plans:
        for preparation in plan.preparations:
            preparation.check()
        for fold in plan.outline.folds:
            method.backbone.check_unseen(job.dataset, fold)
    return plans
