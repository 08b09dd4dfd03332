"""The table of `--groups`, which joins the groups of any dataset further."""

from pathlib import Path

import numpy as np
import pandas as pd

from metaderm.data.grouping.evidence import Clue, spelling_notes
from metaderm.data.grouping.groups import equal_pairs
from metaderm.data.grouping.id_columns import id_columns
from metaderm.data.options import DataOptions
from metaderm.data.source import PATIENT, id_table
from metaderm.data.spellings import Spellings
from metaderm.data.tables.columns import candidates, header_names
from metaderm.data.tables.files import column_key, read_table
from metaderm.errors import MetadermError
from metaderm.text import counted, some


def read_groups(
    path: Path, table: pd.DataFrame, notes: list[str], encoding: str | None = None
) -> tuple[np.ndarray, pd.DataFrame]:
    """The rows [P, 2] of a dataset's table that the file joins, and the ids that it gives them.

    Args:
        path: a table of images, named as in a table of labels, and of `group` or other usual ids.
        table: the dataset's, with `id` and `image`.
        notes: gets lines on what the file gives, and on what it names in vain.
        encoding: of the file, if it is not UTF-8.
    """
    listed = read_table(path, hints=[*header_names(DataOptions()), "group"], encoding=encoding)
    readings = {
        column: _rows(listed[column].tolist(), table) for column in candidates(listed, "image", DataOptions())
    }
    if not readings:
        raise MetadermError(f"{path} has no column image, or image_id. It has: {some(listed.columns, 20)}.")
    column = max(readings, key=lambda column: sum(map(bool, readings[column])))
    found = readings[column]
    if not any(found):
        raise MetadermError(
            f"{path} names no image of this dataset, whose images are named like {table['image'].iloc[0]}."
        )
    rows = np.array([row for rows in found for row in rows], int)
    clues = _clues(path, listed.iloc[np.repeat(np.arange(len(listed)), list(map(len, found)))], notes)
    given = len(set(rows[np.any([clue.ids != "" for clue in clues], axis=0)]))
    absent = [name for name, rows in zip(listed[column], found, strict=True) if not rows]
    notes.append(
        f"{path} gives groups to {counted(given, 'image')} of {len(table):,}."
        + (f" Not in the dataset: {some(absent)}. A name must fit exactly one image." if absent else "")
    )
    notes += [line for clue in clues for line in spelling_notes(clue)]
    # The audit of duplicates names a group after one of its images. That says nothing about the patient.
    names = {*table["id"], *table["image"]}
    ids = [(clue.kind, np.where([cell in names for cell in clue.cells], "", clue.ids)) for clue in clues]
    pairs = np.concatenate([rows[equal_pairs(clue.ids)] for clue in clues])
    return pairs, id_table(table["id"].iloc[rows].tolist(), ids)


def _clues(path: Path, listed: pd.DataFrame, notes: list[str]) -> list[Clue]:
    """The column `group` counts whatever it holds. Without one, every column of ids does."""
    for column in listed.columns:
        if column_key(column) == "group":
            return [Clue(str(path), listed[column].tolist(), PATIENT)]
    if not (clues := id_columns(listed, (), None, notes)):
        raise MetadermError(
            f"{path} has no column group, patient_id or lesion_id. It has: {some(listed.columns, 20)}."
        )
    return list(clues.values())


def _rows(names: list[str], table: pd.DataFrame) -> list[list[int]]:
    """The rows of each name: one for an image, all for a folder, and none if it fits nothing or several."""
    exact = {name: row for column in ("id", "image") for row, name in enumerate(table[column])}
    if all(name in exact for name in names):
        return [[exact[name]] for name in names]
    spellings, rows = Spellings(table["image"].tolist()), []
    for name, fits in zip(names, spellings.matches(names, loose=True), strict=True):
        fits = [name] if name in exact else [path for path in fits if path in exact] or fits
        images = spellings.folders.get(fits[0], fits) if len(fits) == 1 else []
        rows.append([exact[image] for image in images])
    return rows
