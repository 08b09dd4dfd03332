"""The dataset: one table row per image, and access to the pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from metaderm.data.cases import case_leaders
from metaderm.data.images.pictures import Origin, Pictures
from metaderm.data.source import COLUMNS, id_table
from metaderm.errors import MetadermError
from metaderm.store.rows import Rows
from metaderm.text import counted, some, with_caveats


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled images.

    `table` is sorted by `id`, with a plain 0..N-1 index. Its text columns are:

    - `id`: unique, and the same in every copy and layout of the dataset;
    - `image`: the path relative to the data folder, with `/`;
    - `label`;
    - `group`: the lesion, case, patient or duplicate cluster, never empty;
    - `part`: `train`, `validation`, `test`, or empty where the source has no parts.

    Any other column is an attribute.

    Python users get the subclass in `torch_dataset.py`.
    """

    name: str
    table: pd.DataFrame
    head: tuple[str, ...]
    tail: tuple[str, ...]
    split_rule: str  # how head and tail were chosen, in words
    validation: tuple[str, ...] = ()  # fixed validation classes, outside the head; else folds of the head
    families: dict[str, str] = field(default_factory=dict)  # overlapping labels, which stay together
    test_share: float = 0.25  # of each class, for seeded parts where `part` is empty
    revision: int = 1  # of the source's groups and split
    missing_groups: str = ""  # why `strict` must refuse, where the source's group ids were not found
    caveats: tuple[str, ...] = ()  # short labels shown with every result: "synthetic", "reduced copy"
    notes: tuple[str, ...] = ()  # what loading found; may name files, so never part of a record
    pictures: Pictures = field(default_factory=lambda: Pictures.of([]), repr=False)
    mask_origins: Sequence[Origin | None] = field(default=(), repr=False)  # one for each row, or none at all
    ids: pd.DataFrame = field(default_factory=id_table, repr=False)  # that the user gave; see `id_table`
    encoding: str | None = None  # of the user's further tables about these images, where they are not UTF-8
    lesions: dict[str, str] = field(default_factory=dict, repr=False)  # by image `id`, where it is known
    mixes_kinds: bool = False  # whether photos of different kinds were asked to meet in an episode

    def __len__(self) -> int:
        return len(self.table)

    @property
    def classes(self) -> tuple[str, ...]:
        """Every label in the table, sorted."""
        return tuple(sorted(set(self.table["label"])))

    @property
    def title(self) -> str:
        return with_caveats(self.name, self.caveats)

    @property
    def attributes(self) -> tuple[str, ...]:
        return tuple(column for column in self.table.columns if column not in COLUMNS)

    @property
    def hashes(self) -> np.ndarray:
        """The content key of each image [N]."""
        return self.pictures.keys

    @cached_property
    def cases(self) -> np.ndarray:
        """For each image, the row of the first photo of its lesion [N]. That row stands for the case."""
        lesions = [self.lesions.get(image, "") for image in self.table["id"]]
        return case_leaders(np.array(lesions, object), self.table["group"], self.table["label"])

    @property
    def has_mask(self) -> np.ndarray:
        """Whether each image has a lesion mask [N]."""
        if not self.mask_origins:
            return np.zeros(len(self), bool)
        return np.array([origin is not None for origin in self.mask_origins])

    def take(self, rows: np.ndarray) -> Self:
        """The dataset of some images alone.

        Args:
            rows: Their places in `table`, sorted.
        """
        table = self.table.iloc[rows].reset_index(drop=True)
        kept = set(table["label"])
        sides: dict[str, Any] = {
            side: tuple(name for name in getattr(self, side) if name in kept)
            for side in ("head", "tail", "validation")
        }
        masks = [self.mask_origins[row] for row in rows] if self.mask_origins else ()
        return replace(self, table=table, pictures=self.pictures.take(rows), mask_origins=masks, **sides)

    def pixels(self, size: int, rows: np.ndarray | None = None) -> Rows:
        """Images squeezed to squares: uint8 [len(rows), size, size, 3]. Index the result to get an array.

        Args:
            size: The side of each image in pixels.
            rows: The images' places in `table`. By default, all.
        """
        pictures = self.pictures if rows is None else self.pictures.take(np.arange(len(self))[rows])
        return pictures.decoded(size)

    def masks(self, size: int, rows: np.ndarray) -> Rows:
        """Lesion masks, 255 inside the lesion: uint8 [len(rows), size, size].

        Args:
            size: The side of each mask in pixels.
            rows: The images' places in `table`. Each must have a mask.
        """
        rows = np.arange(len(self))[rows]
        if len(lacking := rows[~self.has_mask[rows]]):
            images = some(self.table["image"].iloc[lacking])
            raise MetadermError(
                f"{self.name} has no lesion mask for {counted(len(lacking), 'image')}: {images}."
            )
        origins = [origin for row in rows if (origin := self.mask_origins[row]) is not None]
        return Pictures.of(origins).decoded(size, mask=True)
