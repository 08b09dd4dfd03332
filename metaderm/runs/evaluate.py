"""Carrying out a plan: prepare, test, score, save."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from metaderm.episodes.suite import Episodes
from metaderm.learners.few_shot import FewShotModel
from metaderm.learners.solve import solve
from metaderm.progress import progress
from metaderm.results.record import stored_record
from metaderm.results.saving import save_record
from metaderm.runs.describe import describe_method
from metaderm.runs.plan import Plan
from metaderm.store.files import locked
from metaderm.store.rows import cached_rows


def _probabilities(plan: Plan, episodes: Episodes, models: list[FewShotModel], scratch: Path) -> np.ndarray:
    def compute(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        title = f"Testing {plan.method.learner_id.name}, {episodes.shots}-shot"
        with progress(title, len(episodes), len(episodes) - len(missing), "episode") as bar:
            for fold in np.unique(episodes.fold[missing]):
                # All of the fold's images, so that a resumed test rounds as an unbroken one does.
                rows, numbers = episodes[episodes.fold == fold].rows, missing[episodes.fold[missing] == fold]
                attributes = plan.attributes(fold, rows), plan.method.run_settings.attribute_weight
                for batch, values in solve(
                    models[fold], plan.job.dataset, episodes[numbers], plan.compute, rows, *attributes
                ):
                    yield numbers[batch], values
                    bar.update(len(batch))

    return cached_rows(scratch, np.arange(len(episodes)).astype(str), compute)[:]


def evaluate(plans: list[Plan]) -> None:
    """Compute and store those of a job's records that the store lacks."""
    models: dict[str, FewShotModel] = {}  # by key; a job's numbers of shots share them
    for plan in plans:
        path, out = plan.record_path, plan.job.out
        with locked(path):
            if stored_record(path):
                continue
            for preparation in plan.preparations:
                if preparation.key not in models:
                    shared = [model.encoder for model in models.values() if plan.method.backbone.frozen]
                    models[preparation.key] = preparation.model(out, *shared[:1])
            ready = [models[preparation.key] for preparation in plan.preparations]
            started, episodes = time.monotonic(), plan.trial.episodes()
            scratch = out / "unfinished" / plan.key
            probabilities = _probabilities(plan, episodes, ready, scratch)
            method = describe_method(plan, [model.info for model in ready])
            seconds = time.monotonic() - started
            save_record(plan.trial, episodes, probabilities, path, **method, test_seconds=round(seconds, 2))
            shutil.rmtree(scratch)
