"""The episodes that a result is tested on, and the saving of that result. No torch."""

import gzip
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import metaderm
from metaderm.data.dataset import Dataset
from metaderm.data.tables.files import csv_text
from metaderm.episodes.protocols import find_protocol, group_numbers
from metaderm.episodes.sampler import Sampling, sample_episodes
from metaderm.episodes.split import make_folds
from metaderm.episodes.suite import Episodes
from metaderm.errors import check_range
from metaderm.results.record import Record, listing_path, predictions_path, write_record
from metaderm.scoring.calibration import best_temperature
from metaderm.scoring.predictions import prediction_table
from metaderm.scoring.score import score_episodes
from metaderm.store.files import atomic
from metaderm.store.keys import content_key

CSV_ROWS = 100_000


def rows_key(dataset: Dataset, rows: np.ndarray) -> str:
    """Of these images' contents, labels and grouping."""
    table = dataset.table.iloc[rows]
    return content_key(
        dataset.hashes[rows].tolist(), table["label"].tolist(), pd.factorize(table["group"])[0]
    )


def suite_length(wanted: int | None, length: int) -> int:
    """How many of a file's episodes to take: all of them, or the first so many."""
    if wanted is not None:
        check_range("episodes", wanted, 1, length)
    return wanted or length


@dataclass(frozen=True)
class Trial:
    dataset: Dataset
    sampling: Sampling
    count: int
    given: Episodes | None = None  # from a file, where they are not the ones that `sampling` draws

    def episodes(self) -> Episodes:
        if self.given is not None:
            return self.given[: self.count]
        return sample_episodes(self.dataset, self.sampling, self.count)

    @cached_property
    def outline(self) -> Episodes:
        """The first episode, with the suite's classes and folds. A long sweep keeps no more than this."""
        return self.episodes()[np.arange(1)]

    @property
    def queries(self) -> int | str:
        return self.sampling.queries or find_protocol(self.sampling.protocol).queries

    @cached_property
    def suite(self) -> str:
        """Equal for trials with the same episodes, however many of them they take."""
        table = self.dataset.table.iloc[self.outline.tested]
        sampling = vars(self.sampling) | {"queries": self.queries}
        columns = [table[name].tolist() for name in ("id", "label", "part")]
        key = content_key(
            columns, pd.factorize(table["group"])[0], [f.rare for f in self.outline.folds], sampling
        )
        if self.given is None:
            return key
        return content_key(
            key,
            *(np.searchsorted(self.outline.tested, own) for own in (self.given.support, self.given.query)),
            self.given.target,
        )

    @cached_property
    def listing(self) -> str:
        """The key of the episodes' table, which also spells out this copy's paths and groups."""
        names = self.dataset.table[["image", "group"]].iloc[self.outline.tested].to_numpy()
        return content_key(self.suite, self.count, names)

    @cached_property
    def key(self) -> str:
        dataset = self.dataset
        described = dataset.name, dataset.caveats, dataset.head, *self.calibration.values()
        return content_key(self.listing, rows_key(dataset, self.outline.tested), described)

    @cached_property
    def calibration(self) -> dict[str, str]:
        """For validation classes, the field of the record that says which test runs it calibrates."""
        if self.sampling.split != "validation":
            return {}
        folds = make_folds(self.dataset, "test", 2, self.sampling.with_head, self.sampling.episode_seed)
        return {"calibrates": content_key([rows_key(self.dataset, fold.train) for fold in folds])}

    @property
    def pixel_keys(self) -> dict[str, str]:
        """Of the images that are tested, and of those that may be trained on."""
        return {
            "pixels": content_key(self.dataset.hashes[self.outline.tested].tolist()),
            "head_pixels": content_key([rows_key(self.dataset, fold.train) for fold in self.outline.folds]),
        }

    def record_path(self, out: Path, learner: str, backbone: str, key: str) -> Path:
        name = "-".join(re.sub(r"[^\w.]+", "_", word)[:40] for word in (self.dataset.name, learner, backbone))
        return out / "records" / f"{name}-{self.outline.ways}way-{self.sampling.shots}shot-{key[:12]}.json"

    def arguments(self) -> list[str]:
        """The options of a recorded command that choose these episodes."""
        own, words = self.sampling, ["--suite", "SUITE"] * (self.given is not None)
        words += ["--ways", str(own.ways), "--shots", str(own.shots)]
        usual = vars(Sampling()) | {"queries": find_protocol(own.protocol).queries}
        for name in ("protocol", "split", "queries", "episode_seed"):
            if getattr(own, name) not in (None, usual[name]):
                words += [f"--{name.replace('_', '-')}", str(getattr(own, name))]
        return words + ["--with-head"] * own.with_head + ["--episodes", str(self.count)]

    def _facts(self) -> dict[str, Any]:
        dataset, sampling, outline = self.dataset, self.sampling, self.outline
        sizes = dataset.table["label"].value_counts()
        return {
            "version": metaderm.__version__,
            "dataset": dataset.name,
            "dataset_revision": dataset.revision,
            "caveats": dataset.caveats,
            "split_rule": dataset.split_rule,
            "head": dataset.head,
            "tail": dataset.tail,
            "class_sizes": {name: int(sizes[name]) for name in (*dataset.head, *dataset.tail)},
            **self.pixel_keys,
            **self.calibration,
            **{
                name: getattr(sampling, name)
                for name in ("protocol", "split", "with_head", "shots", "episode_seed")
            },
            "ways": outline.ways,
            "all_ways": sampling.ways == "all",
            "queries": self.queries,
            "episodes": self.count,
            "own_suite": self.given is not None,
            "suite": self.suite,
            "listing": self.listing,
            "classes": outline.names,
            "left_out": outline.left_out,
        }

    def save(
        self, episodes: Episodes, probabilities: np.ndarray, facts: dict[str, Any], path: Path
    ) -> Record:
        """Score probabilities [E, Q, W] of the method that `facts` describe. The record is written last."""
        dataset, balanced = self.dataset, find_protocol(self.sampling.protocol).balanced
        scores = score_episodes(episodes, probabilities, group_numbers(dataset), balanced)
        if self.sampling.split == "validation":
            facts = facts | {"temperature": best_temperature(probabilities, episodes.target)}
        record = Record(**dict(scores), **self._facts(), **facts)
        listing = listing_path(path.parents[1], self.listing)
        _write_csv(listing, probabilities.shape, lambda part: episodes[part].table(dataset))
        _write_csv(
            predictions_path(path),
            probabilities.shape,
            lambda part: prediction_table(dataset, episodes[part], probabilities[part]),
        )
        write_record(record, path)
        return record


def _write_csv(path: Path, shape: tuple[int, ...], table_of: Callable[[slice], pd.DataFrame]) -> None:
    """A stretch of episodes at a time, since the text takes far more memory than the arrays."""
    step = max(1, CSV_ROWS // math.prod(shape[1:]))
    with atomic(path) as partial, gzip.open(partial, "wt", 1, encoding="utf-8", newline="") as file:
        for start in range(0, shape[0], step):
            table = table_of(slice(start, start + step))
            text = csv_text(table.assign(episode=table["episode"] + start))
            file.write(text.partition("\n")[2] if start else text)
