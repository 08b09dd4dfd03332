"""The episodes that a result is tested on, and the keys that name them."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from metaderm.data.cases import photo_kinds
from metaderm.data.dataset import Dataset
from metaderm.episodes.protocols import find_protocol
from metaderm.episodes.sampler import Sampling, sample_episodes
from metaderm.episodes.split import make_folds
from metaderm.episodes.suite import Episodes
from metaderm.errors import check_range
from metaderm.store.keys import content_key
from metaderm.text import flag


def rows_key(dataset: Dataset, rows: np.ndarray) -> str:
    """Of these images' contents, labels and grouping."""
    labels, groups = (dataset.table[column].iloc[rows] for column in ("label", "group"))
    return content_key(dataset.hashes[rows].tolist(), labels.tolist(), pd.factorize(groups)[0])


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
        if sampling.pop("unit") == "case":
            sampling["cases"] = content_key(pd.factorize(self.dataset.cases[self.outline.tested])[0])
        if self.outline.kinds_apart:
            sampling["kinds"] = content_key(
                pd.factorize(photo_kinds(self.dataset.table)[table.index], sort=True)[0]
            )
        columns = [table[name].tolist() for name in ("id", "label", "part")]
        key = content_key(
            columns, pd.factorize(table["group"])[0], [f.rare for f in self.outline.folds], sampling
        )
        if self.given is None:
            return key
        return content_key(
            key,
            *(np.searchsorted(self.outline.tested, side) for side in (self.given.support, self.given.query)),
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
        sampling, words = self.sampling, ["--suite", "SUITE"] * (self.given is not None)
        words += ["--ways", str(sampling.ways), "--shots", str(sampling.shots)]
        usual = vars(Sampling()) | {"queries": find_protocol(sampling.protocol).queries}
        for name in ("protocol", "split", "queries", "episode_seed", "unit"):
            if getattr(sampling, name) not in (None, usual[name]):
                words += [flag(name), str(getattr(sampling, name))]
        return words + ["--with-head"] * sampling.with_head + ["--episodes", str(self.count)]
