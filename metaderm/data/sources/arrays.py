"""Images that are already in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from metaderm.data.grouping.evidence import Clue, grouped
from metaderm.data.source import MASK, NO_GROUP_IDS, ORIGIN, Source
from metaderm.errors import MetadermError

Arrays = np.ndarray | Sequence[np.ndarray]
Values = np.ndarray | Sequence[Any]


def as_text(values: Values | pd.Series) -> list[str]:
    """Values as a table shows them: nothing for a missing one, and 7 for 7.0."""
    plain = values.tolist() if hasattr(values, "tolist") else values
    return [
        ""
        if pd.isna(value)
        else str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
        for value in plain
    ]


def array_table(
    images: Arrays, labels: Values, masks: Arrays | None = None, prefix: str = ""
) -> pd.DataFrame:
    """A source's table for these images, with ids in their order."""
    ids = [f"{prefix}{row:07d}" for row in range(len(images))]
    table = pd.DataFrame({"id": ids, "image": ids, "label": as_text(labels)}, dtype=object)
    table[ORIGIN] = _column([_picture(np.asarray(image)) for image in images])
    if masks is not None:
        table[MASK] = _column([np.asarray(mask) for mask in masks])
    return table


def from_arrays(
    name: str, images: Arrays, labels: Values, groups: Values | None, masks: Arrays | None
) -> Source:
    for kind, values, rank in (("labels", labels, 0), ("groups", groups, 0), ("masks", masks, 2)):
        if values is not None and len(values) != len(images):
            raise MetadermError(f"There are {len(images)} images but {len(values)} {kind}.")
        if values is not None and any(np.ndim(value) != rank for value in values):
            raise MetadermError(f"The {kind} must have the shape {'[N, H, W]' if rank else '[N]'}.")
    table = array_table(images, labels, masks)
    for row in table.index[table["label"] == ""]:
        raise MetadermError(f"Image {row} has no label.")
    notes: list[str] = []
    clues = [] if groups is None else [Clue("the groups", as_text(groups))]
    table["group"], ids = grouped(table["id"].tolist(), clues, notes)
    return Source(name, table, ids=ids, caveats=(NO_GROUP_IDS,), notes=tuple(notes))


def _column(arrays: list[np.ndarray]) -> np.ndarray:
    return np.fromiter(arrays, dtype=object, count=len(arrays))


def _picture(image: np.ndarray) -> np.ndarray:
    if image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,)) or not image.size:
        raise MetadermError(f"An image must have the shape [H, W] or [H, W, 3], not {list(image.shape)}.")
    if image.dtype != np.uint8:
        white = 255 if image.dtype.kind in "iu" else 1
        if image.dtype.kind not in "biuf" or not 0 <= image.min() <= image.max() <= white:
            raise MetadermError("Images must be integers from 0 to 255, or floats from 0 to 1.")
        image = (image * (255 / white)).round().astype(np.uint8)
    return image[..., 0] if image.shape[2:] == (1,) else image
