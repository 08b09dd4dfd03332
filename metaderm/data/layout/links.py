"""Tables that name no image, and reach the images through the id of a lesion, a case or a patient."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import PurePosixPath

import pandas as pd

from metaderm.data.folders import is_image, stem
from metaderm.data.grouping.id_columns import id_kind, id_name, shared_key
from metaderm.data.grouping.ids import shared_ids
from metaderm.data.layout.find_files import find_files, with_parts
from metaderm.data.layout.folder_columns import folder_columns, names_people
from metaderm.data.layout.listing import Listing
from metaderm.data.layout.locator import Locator
from metaderm.data.options import DataOptions
from metaderm.data.parts import part_of_path
from metaderm.data.tables.columns import candidates, says_diagnosis, typed
from metaderm.errors import MetadermError
from metaderm.text import counted, some

MAX_VARYING = 0.1  # the share of ids for which a column may hold several values, and still describe the id
NAMED_AFTER = "file named after the id"  # the heading of a column that is added


def linked(
    tables: list[Listing], others: list[Listing], locator: Locator, options: DataOptions, notes: list[str]
) -> list[Listing]:
    """`tables`, followed by those of `others` that can be given a row for each image too.

    Args:
        tables: those whose files have been found.
        others: those that name no file. They may share ids with a table, or their ids may name folders
            or begin the names of files.
        locator: of the folder that holds the images.
        options: the column of parts.
        notes: gets a line on what is left out.
    """
    ids = {id_name(column) for table in (*tables, *others) for column in table.cells} - {"", "id"}
    tables, waiting = list(tables), [_with_named_id(table, ids) for table in others]
    for attempt in (_through_ids, _through_folders, _through_names, _through_ids):
        # A table of patients may have to wait for the table of lesions that names them.
        while reached := {
            table: found for table in waiting if (found := attempt(table, tables, locator, options, notes))
        }:
            tables += reached.values()
            waiting = [table for table in waiting if table not in reached]
    if waiting:
        notes.append(
            f"Not used, for sharing no ids with the images: {some(table.name for table in waiting)}. "
            "If one has images, name its column with --image-column."
        )
    return tables


def _with_named_id(table: Listing, ids: set[str]) -> Listing:
    """As a database exports it, the `id` of lesions.csv is the `lesion_id` of the other tables."""
    heading = f"{PurePosixPath(table.path).stem.lower().removesuffix('s')}_id"
    columns = {id_name(column): column for column in table.cells}
    if "id" not in columns or id_name(heading) not in ids - columns.keys():
        return table
    return replace(table, cells=table.cells.rename(columns={columns["id"]: heading}))


def _through_ids(
    table: Listing, known: list[Listing], locator: Locator, options: DataOptions, notes: list[str]
) -> Listing | None:
    # Each part and each clinic's folder may count its lesions from 1.
    part = part_of_path(table.path)
    partners = [other for other in known if not part or part_of_path(other.path) in ("", part)]
    matches = {other: found for other in partners if (found := _matches(table, other))}
    matches = {other: found for other, found in matches.items() if other.folder == table.folder} or matches
    if not matches:
        return None
    link = max((columns for columns, _ in matches.values()), key=len)
    table = with_parts(replace(table, link=link), options)
    table, kept = _one_value_each(table, notes)
    pairs = pd.concat(
        other.found.iloc[rows["theirs"]].assign(ours=rows["ours"].to_numpy())
        for other, (columns, rows) in matches.items()
        if columns == link
    )
    pairs = pairs[pairs["ours"].isin(kept)].drop_duplicates(["key", "ours"]).reset_index(drop=True)
    if unmatched := len(kept) - pairs["ours"].nunique():
        notes.append(f"{table.name} has {counted(unmatched, 'row')} whose {link[-1]} belongs to no image.")
    files = pairs.drop(columns=["ours", "row", "part", "named_part"])
    return table.take(pairs["ours"].tolist()).having({}, **files)


def _matches(table: Listing, other: Listing) -> tuple[tuple[str, ...], pd.DataFrame] | None:
    """The table's id columns that the other has too, and the pairs of rows that agree in all of them."""
    theirs = {id_name(column): column for column in other.cells if id_name(column)}
    link = {column: theirs[id_name(column)] for column in table.cells if id_name(column) in theirs}
    # A bare `id` may count patients in one table and images in the other.
    link = {
        column: twin
        for column, twin in link.items()
        if id_name(column) != "id" or set(table.cells[column]) == set(other.cells[twin])
    }
    if not link and any(map(id_name, table.cells)):
        link = shared_key(table.cells, other.cells.drop(columns=other.taken))
    if not link:
        return None
    ids = pd.DataFrame(
        {column: shared_ids(table.cells[column], other.cells[twin]) for column, twin in link.items()}
    )
    codes = ids.groupby(list(link)).ngroup().where((ids != "").any(axis=1)).to_numpy()
    ours = pd.DataFrame({"code": codes[: len(table)], "ours": range(len(table))}).dropna()
    pairs = ours[~table.cells.duplicated()[ours.index]].merge(
        pd.DataFrame({"code": codes[len(table) :], "theirs": range(len(other))})
    )
    return (tuple(link), pairs) if len(pairs) else None


def _one_value_each(table: Listing, notes: list[str]) -> tuple[Listing, pd.Index]:
    """The table without the columns that differ between the rows of one id, and its distinct rows."""
    shares = (table.cells.groupby(list(table.link)).nunique() > 1).mean()
    if varying := shares.index[shares > MAX_VARYING].tolist():
        notes.append(
            f"Not used, for holding several values for one {table.link[-1]}: {some(map(repr, varying))} "
            f"of {table.name}."
        )
    cells = table.cells.drop(columns=varying)
    return replace(table, cells=cells), cells.index[~cells.duplicated()]


def _through_folders(
    table: Listing, known: list[Listing], locator: Locator, options: DataOptions, notes: list[str]
) -> Listing | None:
    labelled = options.class_level or any(candidates(other.cells, "label", options) for other in known)
    labels = [] if labelled else candidates(table.cells, "label", options)
    if not (columns := folder_columns(table, locator, labels)):
        return None
    column = max(reversed(columns), key=lambda name: bool(id_name(name)))
    if not (options.label_column or names_people(table.cells, column) or any(map(says_diagnosis, labels))):
        raise MetadermError(
            f"{table.where}: the folders that {column!r} names may be patients, with {labels[0]!r} as their "
            f"label, or be the classes. Add --label-column {typed(labels[:1])}, or give the folders' depth, "
            "as in --class-level 1."
        )
    table = replace(table, cells=table.cells.assign(**{column: columns[column]}))
    return find_files(table, [column], locator, options, "folder")


def _through_names(
    table: Listing, known: list[Listing], locator: Locator, options: DataOptions, notes: list[str]
) -> Listing | None:
    """The subject AA07 has the photographs AA07_1.jpg and AA07_2.jpg."""
    if not (columns := list(filter(id_kind, table.cells))):
        return None
    files = defaultdict(list)
    for image in locator.photographs(filter(is_image, locator.files)):
        for gap in re.finditer(r"[\W_]+", name := stem(image)):
            files[name[: gap.start()].casefold()].append(image)
    for column in reversed(columns):
        named = table.cells[column].map(lambda cell: files.get(cell.casefold(), []) if cell else []).explode()
        if 2 * len(rows := named.dropna().index.unique()) > len(table):
            if unmatched := len(table) - len(rows):
                notes.append(
                    f"{table.name} has {counted(unmatched, 'row')} whose {column} begins no file's name."
                )
            named = named.dropna()
            table = table.take(named.index.tolist())
            cells = table.cells.assign(**{NAMED_AFTER: named.to_numpy()})
            return find_files(replace(table, cells=cells, folder=""), [NAMED_AFTER], locator, options)
    return None
