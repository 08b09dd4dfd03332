"""What a source hands over: a table, and what is known about it before any image is opened."""

from dataclasses import KW_ONLY, dataclass, field

import pandas as pd

# Columns that are not kept in the dataset's table. Each holds an absolute path or an array.
ORIGIN, MASK = "_origin", "_mask"
NO_GROUP_IDS = "no group ids"


@dataclass(frozen=True, eq=False)
class Source:
    """`table` has `id`, `image`, `label` and ORIGIN, and may have `group`, `part`, MASK and attributes.

    A row whose image was not found keeps its place, with ORIGIN None and the cause in `missing`.
    The index holds row numbers for messages, and may repeat.
    """

    name: str
    table: pd.DataFrame
    _: KW_ONLY
    cells: pd.DataFrame | None = None  # each row as the user wrote it, so that filters use their columns
    head: tuple[str, ...] = ()  # with `tail`, the published split; else the rarest classes are the tail
    tail: tuple[str, ...] = ()
    split_rule: str = ""
    validation: tuple[str, ...] = ()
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
