"""The dataset: one table row per image, and access to the pixels."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from metaderm.data.images.pictures import STANDARD_SIZE, Origin, Pictures
from metaderm.data.source import COLUMNS, id_table
from metaderm.errors import MetadermError
from metaderm.store.rows import Rows
from metaderm.text import counted, some, with_caveats

if TYPE_CHECKING:
    import torch

    from metaderm.data.images.torch_view import TorchView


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

    It is a torch dataset too: an item is (float [3, 64, 64] in 0..1, index into `classes`).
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

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, row: int) -> "tuple[torch.Tensor, int]":
        return self._standard_view[row]

    def __reduce__(self) -> tuple[type, tuple]:
        return Dataset, tuple(getattr(self, item.name) for item in fields(self))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Passes `isinstance(dataset, torch.utils.data.Dataset)`, which learn2learn insists on.

        Inheriting would import torch, and that takes several times as long as loading a dataset.
        """
        own: type = type(self)
        return _torch_subclass(own) if "torch.utils.data" in sys.modules else own

    @cached_property
    def _standard_view(self) -> "TorchView":
        return self.torch()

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

    @property
    def has_mask(self) -> np.ndarray:
        """Whether each image has a lesion mask [N]."""
        if not self.mask_origins:
            return np.zeros(len(self), bool)
        return np.array([origin is not None for origin in self.mask_origins])

    def take(self, rows: np.ndarray) -> "Dataset":
        """The dataset of these sorted rows alone."""
        table = self.table.iloc[rows].reset_index(drop=True)
        kept = set(table["label"])
        sides: dict[str, Any] = {
            side: tuple(name for name in getattr(self, side) if name in kept)
            for side in ("head", "tail", "validation")
        }
        masks = [self.mask_origins[row] for row in rows] if self.mask_origins else ()
        return replace(self, table=table, pictures=self.pictures.take(rows), mask_origins=masks, **sides)

    def pixels(self, size: int, rows: np.ndarray | None = None) -> Rows:
        """These rows' images (all by default), squeezed to squares: uint8 [len(rows), size, size, 3]."""
        return (self.pictures if rows is None else self.pictures.take(np.arange(len(self))[rows])).decoded(
            size
        )

    def masks(self, size: int, rows: np.ndarray) -> Rows:
        """These rows' lesion masks, 255 inside the lesion: uint8 [len(rows), size, size]."""
        rows = np.arange(len(self))[rows]
        if len(lacking := rows[~self.has_mask[rows]]):
            images = some(self.table["image"].iloc[lacking])
            raise MetadermError(
                f"{self.name} has no lesion mask for {counted(len(lacking), 'image')}: {images}."
            )
        origins = [origin for row in rows if (origin := self.mask_origins[row]) is not None]
        return Pictures.of(origins).decoded(size, mask=True)

    def torch(self, size: int = STANDARD_SIZE) -> "TorchView":
        """The torch dataset of the images at another size."""
        from metaderm.data.images.torch_view import TorchView

        return TorchView(self.pictures, self.table["label"].factorize(sort=True)[0], size)

    @staticmethod
    def from_arrays(
        images: np.ndarray | Sequence[np.ndarray],
        labels: Sequence[Any] | np.ndarray,
        groups: Sequence[Any] | np.ndarray | None = None,
        *,
        name: str = "arrays",
        head: str | Sequence[str] | None = None,
        tail: str | Sequence[str] | None = None,
        masks: np.ndarray | Sequence[np.ndarray] | None = None,
        **options: Any,
    ) -> "Dataset":
        """A dataset of images [N, H, W] or [N, H, W, 3], as uint8 or as floats in 0..1.

        Labels and groups become text, and are read as in a table. `copies="join"` also looks for copies.
        """
        from metaderm.data.load import data_options, dataset_from
        from metaderm.data.sources.arrays import from_arrays

        chosen = data_options(head=head, tail=tail, **options)
        return dataset_from(from_arrays(name, images, labels, groups, masks), chosen)

    @staticmethod
    def from_frame(
        frame: pd.DataFrame, image_root: str | Path = ".", *, name: str = "custom", **options: Any
    ) -> "Dataset":
        """A dataset from a table of image files and labels, read as `--dataset custom` reads a file."""
        from metaderm.data.load import data_options, dataset_from
        from metaderm.data.sources.custom import from_frame

        chosen = data_options(**options)
        return dataset_from(from_frame(name, frame, Path(image_root), chosen), chosen)


@cache
def _torch_subclass(base: type) -> type:
    from torch.utils.data import Dataset as TorchDataset

    return base if issubclass(base, TorchDataset) else type(base.__name__, (base, TorchDataset), {})
