"""Carrying out a plan: prepare, test, score, save."""

import gzip
import math
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from metaderm.data.dataset import Dataset
from metaderm.data.tables import csv_text
from metaderm.episodes.protocols import find_protocol, group_numbers
from metaderm.episodes.suite import Episodes
from metaderm.learners.adaptive import AdaptiveLearner
from metaderm.learners.prepared import Prepared
from metaderm.learners.solve import solve_by_adapting, solve_by_head
from metaderm.progress import progress
from metaderm.runs.describe import describe_result
from metaderm.runs.embed import Embedder
from metaderm.runs.plan import Plan
from metaderm.runs.record import Record, predictions_path, stored_record, write_record
from metaderm.scoring.calibration import best_temperature
from metaderm.scoring.predictions import prediction_table
from metaderm.scoring.score import score_episodes
from metaderm.store.files import atomic, locked
from metaderm.store.rows import cached_rows

CSV_ROWS = 100_000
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


def _write_csv(path: Path, shape: tuple[int, ...], table_of: Callable[[slice], pd.DataFrame]) -> None:
    """A stretch of episodes at a time, since the text takes far more memory than the arrays."""
    step = max(1, CSV_ROWS // math.prod(shape[1:]))
    with atomic(path) as partial, gzip.open(partial, "wt", 1, encoding="utf-8", newline="") as file:
        for start in range(0, shape[0], step):
            table = table_of(slice(start, start + step))
            text = csv_text(table.assign(episode=table["episode"] + start))
            file.write(text.partition("\n")[2] if start else text)


def evaluate(plan: Plan) -> Record:
    """The plan's record: from the store, or computed and stored."""
    path, dataset, out = plan.record_path, plan.job.dataset, plan.job.out
    with locked(path):
        if record := stored_record(path):
            return record
        ready = [preparation.run(out) for preparation in plan.preparations]
        started, episodes, scratch = time.monotonic(), plan.episodes(), out / "unfinished" / plan.key
        probabilities = _probabilities(plan, episodes, ready, scratch)
        balanced = find_protocol(plan.sampling.protocol).balanced
        scores = score_episodes(episodes, probabilities, group_numbers(dataset), balanced)
        facts = describe_result(plan, [facts for *_, facts in ready])
        if plan.sampling.split == "validation":
            facts["temperature"] = best_temperature(probabilities, episodes.target)
        record = Record(**dict(scores), **facts, test_seconds=round(time.monotonic() - started, 2))
        if not (listing := out / "episodes" / f"{plan.listing}.csv.gz").exists():
            _write_csv(listing, probabilities.shape, lambda part: episodes[part].table(dataset))
        _write_csv(
            predictions_path(path),
            probabilities.shape,
            lambda part: prediction_table(dataset, episodes[part], probabilities[part]),
        )
        write_record(record, path)
        shutil.rmtree(scratch)
    return record
