"""A suite of episodes, as integer arrays."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from metaderm.data.dataset import Dataset
from metaderm.episodes.split import Fold


@dataclass(frozen=True)
class Episodes:
    """E episodes of W ways and K shots. Images are rows of the dataset's table.

    Queries are sorted by a random draw, so their order says nothing of their classes.
    """

    names: tuple[str, ...]  # the classes that episodes are drawn from
    classes: np.ndarray  # [E, W] places in `names`
    support: np.ndarray  # [E, K, W]
    query: np.ndarray  # [E, Q], padded at the end with -1
    target: np.ndarray  # [E, Q] each query's way, padded with -1
    fold: np.ndarray  # [E] places in `folds`
    folds: tuple[Fold, ...]
    left_out: tuple[str, ...]  # classes too small for these shots
    # Where a shot and a query are a case, they are given by its first photo, and this is `Dataset.cases`.
    cases: np.ndarray | None = None
    kinds_apart: bool = False  # whether there are several kinds of photo, and each episode holds one

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def ways(self) -> int:
        return self.classes.shape[1]

    @property
    def shots(self) -> int:
        return self.support.shape[1]

    @property
    def tested(self) -> np.ndarray:
        """The rows that episodes are drawn from."""
        return np.unique(np.concatenate([fold.test for fold in self.folds]))

    @property
    def rows(self) -> np.ndarray:
        """The rows that these episodes hold, sorted."""
        return np.sort(self.photos(np.setdiff1d(np.append(self.support, self.query), [-1]))[1])

    @property
    def common(self) -> np.ndarray:
        """[E, W] whether a way is one of the classes trained on."""
        known = np.array([np.isin(self.names, fold.common) for fold in self.folds])
        return known[self.fold[:, None], self.classes]

    def __getitem__(self, chosen: slice | np.ndarray) -> Self:
        arrays = ("classes", "support", "query", "target", "fold")
        return replace(self, **{name: getattr(self, name)[chosen] for name in arrays})

    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each shot and query: its episode, its row in the dataset, and whether it is support."""
        images = np.concatenate([self.support.reshape(len(self), -1), self.query], 1)
        episode, place = np.nonzero(images >= 0)
        return episode, images[episode, place], place < self.ways * self.shots

    def photos(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every photo of some shots or queries: its owner's place in `rows`, and the dataset's row.

        Args:
            rows: [M] values of `support` or `query`, without padding.
        """
        if self.cases is None:
            return np.arange(len(rows)), rows
        order = np.argsort(self.cases, kind="stable")
        starts, stops = (np.searchsorted(self.cases[order], rows, side) for side in ("left", "right"))
        owners = np.arange(len(rows)).repeat(stops - starts)
        return owners, order[starts[owners] + np.arange(len(owners)) - np.searchsorted(owners, owners)]

    def table(self, dataset: Dataset) -> pd.DataFrame:
        """One row for each image of each episode: episode, role, image, label, group, any case.

        Args:
            dataset: The one that the episodes were drawn from.
        """
        episode, rows, support = self.entries()
        owners, photos = self.photos(rows)
        table = dataset.table[["image", "label", "group"]].take(photos).reset_index(drop=True)
        table.insert(0, "role", np.where(support[owners], "support", "query"))
        table.insert(0, "episode", episode[owners])
        if self.cases is not None:
            table["case"] = dataset.table["image"].to_numpy(object)[rows[owners]]
        return table
