"""What a source hands over: a table, and what is known about it before any image is opened."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np
import pandas as pd

COLUMNS = ("id", "image", "label", "group", "part")  # of every dataset's table; the rest are attributes
# Columns that are not kept in the dataset's table. Each holds an absolute path or an array.
ORIGIN, MASK = "_origin", "_mask"
LESION = "_lesion"  # not kept either: a name that the photos of one lesion share
NO_GROUP_IDS = "no group ids"  # assembly lifts it once most images turn out to have one
PATIENT = "patient"


def id_table(images: Sequence[str] = (), kinds: Sequence[tuple[str, np.ndarray]] = ()) -> pd.DataFrame:
    """A row for each id that an image has: the image's `id`, a `kind` such as patient, and the `value`."""
    rows = [
        (image, kind, value)
        for kind, values in kinds
        for image, value in zip(images, values, strict=True)
        if value
    ]
    return pd.DataFrame(rows, columns=["id", "kind", "value"], dtype=object)


def identified(ids: pd.DataFrame) -> set[str]:
    """The images that have a real id. One without a `kind` was only guessed from a name."""
    return set(ids["id"][ids["kind"] != ""])


@dataclass(frozen=True, eq=False)
class Source:
    """`table` has `id`, `image`, `label` and ORIGIN, and may have `group`, `part`, MASK, LESION and more.

    A row whose image was not found keeps its place, with ORIGIN None and the cause in `missing`.
    The index holds row numbers for messages, and may repeat.
    """

    name: str
    table: pd.DataFrame
    _: KW_ONLY
    cells: pd.DataFrame | None = None  # each row as the user wrote it, so that filters use their columns
    ids: pd.DataFrame = field(default_factory=id_table)  # that the user gave
    head: tuple[str, ...] = ()  # with `tail`, the published split; else the rarest classes are the tail
    tail: tuple[str, ...] = ()
    split_rule: str = ""
    validation: tuple[str, ...] = ()
    unseen: tuple[
        str, ...
    ] = ()  # classes of the test part that train lacks, though it has most of the others
    families: dict[str, str] = field(default_factory=dict)
    test_share: float = 0.25
    revision: int = 1
    missing_groups: str = ""
    caveats: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    missing: dict[str, str] = field(default_factory=dict)  # by id; other rows without a file are expected
    unlisted: tuple[str, ...] = ()  # images in the folder that no row names
    full_count: int = 0  # images in a complete copy
    full_side: int = 0  # a copy whose images' short sides are mostly below this has been reduced
    border: float = 0  # to cut off each image, as a share of its short side
    fixed_groups: bool = True  # in a complete copy, groups never depend on pixels
