"""From a source's table to a dataset: check the images, join groups, split the classes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from metaderm.data.dataset import COLUMNS, Dataset
from metaderm.data.images import stored_size
from metaderm.data.options import DataOptions
from metaderm.data.pictures import STANDARD_SIZE, Pictures
from metaderm.data.source import MASK, ORIGIN, Source
from metaderm.data.split import split_classes

SIZE_SAMPLE = 25


@dataclass(frozen=True)
class Assembly:
    dataset: Dataset  # of the usable images
    problems: list[str]  # one for each image that had to be left out
    unlisted: tuple[str, ...]


def assemble(source: Source, options: DataOptions) -> Assembly:
    table = source.table.sort_values("id", ignore_index=True)
    problems = [source.missing[name] for name in table["id"] if name in source.missing]
    table = table[table[ORIGIN].notna()]
    pictures = Pictures.of(table[ORIGIN].tolist(), source.border)
    _, unreadable = pictures.attempt(STANDARD_SIZE)
    usable = np.delete(np.arange(len(table)), list(unreadable))
    table, pictures = table.iloc[usable].reset_index(drop=True), pictures.take(usable)
    problems += unreadable.values()
    caveats = list(source.caveats)
    if problems or len(table) < source.full_count:
        caveats.append("partial copy")
    if _is_reduced(pictures, source.full_side):
        caveats.append("reduced copy")
    table["group"] = (
        table["group"].where(table["group"] != "", table["id"]) if "group" in table else table["id"]
    )
    if "part" not in table:
        table["part"] = ""
    split = split_classes(source, set(table["label"]), options)
    attributes = [column for column in table.columns if column not in (*COLUMNS, ORIGIN, MASK)]
    dataset = Dataset(
        name=source.name,
        table=table[[*COLUMNS, *attributes]].astype(str),
        head=split.head,
        tail=split.tail,
        split_rule=split.rule,
        validation=split.validation,
        families=source.families,
        test_share=source.test_share,
        revision=source.revision,
        missing_groups=source.missing_groups,
        caveats=tuple(caveats),
        notes=source.notes,
        pictures=pictures,
        mask_origins=[None if isinstance(m, float) else m for m in table[MASK]] if MASK in table else (),
    )
    return Assembly(dataset, problems, source.unlisted)


def _is_reduced(pictures: Pictures, full_side: int) -> bool:
    sample = pictures.origins[:: len(pictures.origins) // SIZE_SAMPLE + 1] if full_side else []
    sides = [min(stored_size(origin)) for origin in sample if isinstance(origin, str)]
    return bool(sides) and bool(np.median(sides) < full_side)
