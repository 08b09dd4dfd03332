"""Everything that says which of a user's images belong together: columns, folders and names."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from metaderm.data.grouping.evidence import FEW_IMAGES, Clue, patient_rows
from metaderm.data.grouping.id_columns import MAX_GROUP_ROWS, id_columns, id_name, passed_over, question
from metaderm.data.grouping.id_names import name_clues
from metaderm.data.options import DataOptions, is_off
from metaderm.data.source import PATIENT
from metaderm.text import some


def find_clues(
    cells: pd.DataFrame,
    images: pd.DataFrame,
    taken: Collection[str],
    options: DataOptions,
    where: str,
    notes: list[str],
) -> tuple[list[str], list[Clue]]:
    """The columns that join groups, and all the clues. Stops at a column that may hold ids.

    Args:
        cells: the user's columns, with a row for each image.
        images: each image's `id` and `label`; `together`, which those of one row or folder cell share; and
            for class folders `inner`, the folder inside the class.
        taken: the columns that have other roles.
        options: --group-column and --group-pattern.
        where: names the table in an error.
        notes: gets lines on what joins the groups.
    """
    by_column = id_columns(cells, [name for name in taken if not id_name(name)], options.group_column, notes)
    clues = list(by_column.values())
    if clues:
        notes.append(f"Groups are joined by {' and '.join(map(repr, by_column))}.")
    for column, clue in by_column.items():
        if blocks := _blocks(clue, images["label"], patient_rows(clues, len(images))):
            clues.append(Clue(f"the blocks of rows in {column!r}", blocks, kind=""))
            notes.append(
                f"{column!r} seems to be written only in the first row of each block, so a row without it is "
                "joined to the one above. If that is wrong, write 'unknown' in the empty cells."
            )
    if images["together"].any():
        clues.append(Clue("the rows and folders", images["together"].tolist(), "visit"))
    names, labels, folders = images["id"].tolist(), images["label"].tolist(), _inner_folders(images, options)
    views = _are_views(folders, labels)
    inner = [Clue("the folders", folders, "" if views else PATIENT)] if any(folders) else []
    in_names = name_clues(names, labels, options, clues if views else clues + inner, notes)
    if views and any((clue.ids != "").all() for clue in clues + in_names):  # they give way to real ids
        inner = []
    if inner:
        examples = some(sorted(set(folders) - {""}), 3)
        notes.append(
            f"Folders inside the classes are read as groups, by name: {examples}. "
            "If they are not patients or visits, add --group-column none. "
            "If they are the classes, add --class-level."
        )
    clues += inner + in_names
    others = cells.drop(columns=list({*taken, *by_column}))
    if len(others.columns) and (doubtful := passed_over(others, images["label"], clues)):
        if not options.group_column:
            raise question(doubtful, by_column, where)
        if by_column:
            notes.append(f"Not in --group-column, though it may hold ids: {some(map(repr, doubtful))}.")
    return list(by_column), clues


def _blocks(clue: Clue, labels: pd.Series, has_patient: np.ndarray) -> list[str]:
    """The ids filled downwards, if hardly any comes twice and the rows without one go on with its label."""
    cells = pd.Series(clue.cells, labels.index)
    empty = cells == ""
    if (
        empty.iloc[0]
        or (empty & ~has_patient).sum() <= max(1, empty.sum() / 2)
        or cells[~empty].duplicated().mean() > 0.1
    ):
        return []
    filled, goes_on = cells.mask(empty).ffill(), (labels == labels.shift()) | (labels == "")
    return (
        filled.tolist()
        if goes_on[empty].mean() > 0.5 and filled.value_counts().max() <= MAX_GROUP_ROWS
        else []
    )


def _inner_folders(images: pd.DataFrame, options: DataOptions) -> list[str]:
    """One folder that every class has, such as 'images', is no patient."""
    if "inner" not in images or images["inner"].nunique() == 1 or is_off(options.group_column):
        return [""] * len(images)
    return images["inner"].tolist()


def _are_views(folders: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether a few large folders recur in all classes, as visits or views do. They are no real ids."""
    count = len(set(folders))
    everywhere = len(set(zip(folders, labels, strict=True))) == count * len(set(labels))
    return everywhere and len(folders) > FEW_IMAGES * count
