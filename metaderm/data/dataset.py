"""The dataset: one table row per image, and access to the pixels."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from metaderm.store.rows import Rows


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

    def __len__(self) -> int:
        return len(self.table)

    @property
    def hashes(self) -> np.ndarray:
        """The content key of each image [N]."""
        raise NotImplementedError

    def pixels(self, size: int, rows: np.ndarray | None = None) -> Rows:
        """These rows' images (all by default), squeezed to squares: uint8 [len(rows), size, size, 3]."""
        raise NotImplementedError

    def masks(self, size: int, rows: np.ndarray) -> Rows:
        """These rows' lesion masks, 255 inside the lesion: uint8 [len(rows), size, size]."""
        raise NotImplementedError
