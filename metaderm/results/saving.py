"""From a suite's probabilities to its record, its predictions and its listing."""

import gzip
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metaderm.data.tables.files import csv_text
from metaderm.episodes.protocols import find_protocol, group_numbers
from metaderm.episodes.suite import Episodes
from metaderm.results.record import Record, write_record
from metaderm.results.trial import Trial
from metaderm.scoring.calibration import best_temperature
from metaderm.scoring.predictions import prediction_table
from metaderm.scoring.score import score_episodes
from metaderm.store.files import atomic
from metaderm.store.layout import listing_path, predictions_path

CSV_ROWS = 100_000


def _described(trial: Trial) -> dict[str, Any]:
    dataset, sampling, outline = trial.dataset, trial.sampling, trial.outline
    sizes = dataset.table["label"].value_counts()
    copied = ("protocol", "split", "with_head", "shots", "episode_seed", "unit")
    return {
        "dataset": dataset.name,
        "dataset_revision": dataset.revision,
        "caveats": dataset.caveats,
        "split_rule": dataset.split_rule,
        "head": dataset.head,
        "tail": dataset.tail,
        "class_sizes": {name: int(sizes[name]) for name in (*dataset.head, *dataset.tail)},
        **trial.pixel_keys,
        **trial.calibration,
        **{name: getattr(sampling, name) for name in copied},
        "sampling": sampling,
        "ways": outline.ways,
        "all_ways": sampling.ways == "all",
        "queries": trial.queries,
        "episodes": trial.count,
        "kinds_apart": outline.kinds_apart,
        "own_suite": trial.given is not None,
        "suite": trial.suite,
        "listing": trial.listing,
        "classes": outline.names,
        "left_out": outline.left_out,
    }


def save_record(
    trial: Trial, episodes: Episodes, probabilities: np.ndarray, path: Path, **method: Any
) -> Record:
    """Score probabilities [E, Q, W]. `method` are the record's fields on the method. It is written last."""
    dataset, balanced = trial.dataset, find_protocol(trial.sampling.protocol).balanced
    scores = score_episodes(episodes, probabilities, group_numbers(dataset), balanced)
    if trial.sampling.split == "validation":
        method["temperature"] = best_temperature(probabilities, episodes.target)
    record = Record(**dict(scores), **_described(trial), **method)
    listing = listing_path(path.parents[1], trial.listing)
    _write_csv(listing, probabilities.shape, lambda part: episodes[part].table(dataset))
    _write_csv(
        predictions_path(path),
        probabilities.shape,
        lambda part: prediction_table(dataset, episodes[part], probabilities[part]),
    )
    return write_record(record, path)


def _write_csv(path: Path, shape: tuple[int, ...], table_of: Callable[[slice], pd.DataFrame]) -> None:
    """A stretch of episodes at a time, since the text takes far more memory than the arrays."""
    step = max(1, CSV_ROWS // math.prod(shape[1:]))
    with atomic(path) as partial, gzip.open(partial, "wt", 1, encoding="utf-8", newline="") as file:
        for start in range(0, shape[0], step):
            table = table_of(slice(start, start + step))
            text = csv_text(table.assign(episode=table["episode"] + start))
            file.write(text.partition("\n")[2] if start else text)
