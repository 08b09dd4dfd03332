"""The dataset that Python users get, which is a torch dataset too.

Commands work on its base class, because importing torch takes longer than many of them do.
"""

from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metaderm.data import dataset, load
from metaderm.data.images.pictures import STANDARD_SIZE, Pictures
from metaderm.data.sources import arrays, custom
from metaderm.store.rows import Rows


class TorchView(torch.utils.data.Dataset):
    """Items are (float [3, size, size] in 0..1, class index)."""

    def __init__(self, pictures: Pictures, targets: np.ndarray, size: int) -> None:
        self.pictures, self.targets, self.size = pictures, targets, size

    @cached_property
    def _pixels(self) -> Rows:
        return self.pictures.decoded(self.size)

    def __getstate__(self) -> dict[str, Any]:
        # A worker maps the cache itself; pickling would copy it.
        return {name: value for name, value in vars(self).items() if name != "_pixels"}

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        image = torch.from_numpy(self._pixels[int(row)]).permute(2, 0, 1)
        return image.contiguous() / 255, int(self.targets[row])


class Dataset(dataset.Dataset, torch.utils.data.Dataset):
    """Labelled images. An item is (float [3, 64, 64] in 0..1, index into `classes`).

    `table` has a row for each image, with its `id`, `image`, `label`, `group`, `part` and attributes.
    `head` names the classes to train on, and `tail` those to test on.
    """

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self._standard_view[row]

    @cached_property
    def _standard_view(self) -> TorchView:
        return self.torch()

    def torch(self, size: int = STANDARD_SIZE) -> TorchView:
        """The torch dataset of the images at another size.

        Args:
            size: The side of each image in pixels, so that an item's image is [3, size, size].
        """
        return TorchView(self.pictures, self.table["label"].factorize(sort=True)[0], size)

    @classmethod
    def of(cls, loaded: dataset.Dataset) -> Self:
        """The same images as a torch dataset.

        Args:
            loaded: A dataset as a command holds it.
        """
        return cls(**{field.name: getattr(loaded, field.name) for field in fields(loaded)})

    @classmethod
    def from_arrays(
        cls,
        images: np.ndarray | Sequence[np.ndarray],
        labels: Sequence[Any] | np.ndarray,
        groups: Sequence[Any] | np.ndarray | None = None,
        *,
        name: str = "arrays",
        head: str | Sequence[str] | None = None,
        tail: str | Sequence[str] | None = None,
        masks: np.ndarray | Sequence[np.ndarray] | None = None,
        **options: Any,
    ) -> Self:
        """A dataset of images that are in memory.

        Args:
            images: [N, H, W] or [N, H, W, 3], as uint8 or as floats in 0..1. In a list, sizes may differ.
            labels: [N] diagnoses. They become text, and are read as in a table.
            groups: [N] ids of the lesion or patient. Images that share one are never on two sides of a split.
            name: The dataset's name in records and tables.
            head: The classes to train on, or "rest" for all outside the tail.
            tail: The classes to test on, or "rest" for all outside the head. By default, the rarest.
            masks: [N, H, W] lesion masks, bright inside the lesion.
            **options: The other keywords of `load_dataset`. Copies are only looked for with `copies="join"`.
                For `unit="case"`, say that each group is one lesion with `case_column="group"`.
        """
        chosen = load.data_options(head=head, tail=tail, **options)
        return cls.of(load.dataset_from(arrays.from_arrays(name, images, labels, groups, masks), chosen))

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, image_root: str | Path = ".", *, name: str = "custom", **options: Any
    ) -> Self:
        """A dataset from a table, read as `--dataset custom` reads a file.

        Args:
            frame: A row for each image, with its file, its label and any ids and attributes.
            image_root: The folder in which the image files are looked for.
            name: The dataset's name in records and tables.
            **options: The keywords of `load_dataset`, such as `label_column` or `tail`.
        """
        chosen = load.data_options(**options)
        return cls.of(load.dataset_from(custom.from_frame(name, frame, Path(image_root), chosen), chosen))


def load_dataset(name: str, data: str | Path | None = None, **options: Any) -> Dataset:
    """Read a dataset, check every image, and split its classes into head and tail.

    Args:
        name: A dataset that `metaderm list` shows, or "custom" for your own images.
        data: Its folder or table. By default, `$METADERM_DATA/NAME`.
        **options: The options of `metaderm data check`, with underscores, such as `tail`, `where` or
            `label_column`.
    """
    return Dataset.of(load.read_dataset(name, data, **options))
