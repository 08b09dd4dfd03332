"""Carrying out a plan: prepare, test, score, save."""

import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from metaderm.data.dataset import Dataset
from metaderm.episodes.suite import Episodes
from metaderm.learners.adaptive import AdaptiveLearner
from metaderm.learners.prepared import Prepared
from metaderm.learners.solve import solve_by_adapting, solve_by_head
from metaderm.progress import progress
from metaderm.results.record import Record, stored_record
from metaderm.runs.describe import describe_method
from metaderm.runs.embed import Embedder
from metaderm.runs.plan import Plan
from metaderm.store.files import locked
from metaderm.store.rows import cached_rows

Solved = Iterator[tuple[np.ndarray, np.ndarray]]


def solve(
    prepared: Prepared, embedder: Embedder, dataset: Dataset, episodes: Episodes, rows: np.ndarray
) -> Solved:
    """Probabilities for episodes whose images are all among the sorted `rows`."""
    learner, compute, size = prepared.learner, embedder.compute, embedder.body.backbone.size
    places = np.full(len(dataset) + 1, -1)  # the spare last entry keeps the padding
    places[rows] = np.arange(len(rows))
    episodes = replace(episodes, support=places[episodes.support], query=places[episodes.query])
    if prepared.adapts_encoder:
        return solve_by_adapting(prepared, compute.hold(dataset.pixels(size, rows)), episodes, compute)
    embeddings = embedder.embeddings(dataset, rows).to(compute.device)
    if isinstance(learner, AdaptiveLearner):
        return solve_by_adapting(prepared, embeddings, episodes, compute)
    extras = {
        need: dataset.masks(size, rows) if need == "masks" else embedder.maps(dataset, rows)
        for need in learner.needs
    }
    with torch.no_grad():
        embeddings = prepared.space(embeddings)
    return solve_by_head(learner, embeddings, episodes, compute, extras)


def _probabilities(
    plan: Plan, episodes: Episodes, ready: list[tuple[Prepared, Embedder, Any]], scratch: Path
) -> np.ndarray:
    def compute(missing: np.ndarray) -> Solved:
        title = f"Testing {plan.method.learner_name}, {episodes.shots}-shot"
        with progress(title, len(episodes), len(episodes) - len(missing), "episode") as bar:
            for fold, (prepared, embedder, _) in enumerate(ready):
                own = episodes[episodes.fold == fold]
                rows = np.setdiff1d(np.append(own.support, own.query), [-1])
                numbers = missing[episodes.fold[missing] == fold]
                for batch, values in (
                    solve(prepared, embedder, plan.job.dataset, episodes[numbers], rows)
                    if len(numbers)
                    else ()
                ):
                    yield numbers[batch], values
                    bar.update(len(batch))

    return cached_rows(scratch, np.arange(len(episodes)).astype(str), compute)[:]


def evaluate(plan: Plan) -> Record:
    """The plan's record: from the store, or computed and stored."""
    path, out = plan.record_path, plan.job.out
    with locked(path):
        if record := stored_record(path):
            return record
        ready = [preparation.run(out) for preparation in plan.preparations]
        started, episodes, scratch = time.monotonic(), plan.trial.episodes(), out / "unfinished" / plan.key
        probabilities = _probabilities(plan, episodes, ready, scratch)
        facts = describe_method(plan, [facts for *_, facts in ready])
        facts["test_seconds"] = round(time.monotonic() - started, 2)
        record = plan.trial.save(episodes, probabilities, facts, path)
        shutil.rmtree(scratch)
    return record
