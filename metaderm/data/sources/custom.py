"""A user's own images: a table of images and labels, or class folders."""

import os
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from metaderm.data.folders import entries
from metaderm.data.grouping.evidence import Clue, grouped
from metaderm.data.locator import Locator, NotLocated
from metaderm.data.options import DataOptions
from metaderm.data.source import COLUMNS, MASK, NO_GROUP_IDS, ORIGIN, Source
from metaderm.data.sources.arrays import as_text
from metaderm.data.sources.class_folders import read_class_folders
from metaderm.data.sources.columns import PARTS, candidates, choose_columns, header_names
from metaderm.data.sources.id_columns import id_columns, passed_over, question
from metaderm.data.sources.id_names import name_clues
from metaderm.data.sources.published import not_found
from metaderm.data.tables.files import TABLE_SUFFIXES, attribute_name, read_table
from metaderm.errors import MetadermError
from metaderm.text import file_text, folded, some


def read(place: Path, options: DataOptions) -> Source:
    if place.is_file():
        return _from_cells("custom", _read(place, options), place.parent, options, str(place))
    if not place.is_dir():
        raise not_found("custom", place, "")
    tables, notes = {}, []
    for path in sorted(
        Path(entry.path) for entry in entries(place) if entry.name.lower().endswith(TABLE_SUFFIXES)
    ):
        cells = _read(path, options)
        if all(candidates(cells, role, options) for role in ("image", "label")):
            tables[path] = cells
        else:
            notes.append(f"{path.name} is not used: name its columns with --image-column and --label-column.")
    if len(tables) > 1:
        raise MetadermError(
            f"{place} holds several tables: {some(path.name for path in tables)}. Name one with --data."
        )
    for path, cells in tables.items():
        return _from_cells("custom", cells, place, options, str(path))
    for role in ("image", "label", "group", "part", "mask"):
        if (getattr(options, f"{role}_column") or "none").lower() != "none":
            raise MetadermError(
                " ".join([f"--{role}-column needs a table, and {place} holds no usable one.", *notes])
            )
    return read_class_folders(place, options, notes)


def from_frame(name: str, frame: pd.DataFrame, root: Path, options: DataOptions) -> Source:
    if frame.columns.has_duplicates:
        raise MetadermError(
            f"The DataFrame repeats a column: {some(frame.columns[frame.columns.duplicated()])}."
        )
    cells = pd.DataFrame({str(column): as_text(frame[column]) for column in frame.columns}, dtype=object)
    return _from_cells(name, cells, root, options, "The DataFrame")


def _read(path: Path, options: DataOptions) -> pd.DataFrame:
    return read_table(path, sheet=options.sheet, hints=header_names(options))


def _from_cells(name: str, cells: pd.DataFrame, root: Path, options: DataOptions, where: str) -> Source:
    columns = choose_columns(cells, options, where)
    if cells.empty:
        raise MetadermError(f"{where} has no rows.")
    root = Path(os.path.normpath(Path(options.image_root or root).expanduser().absolute()))
    if not root.is_dir():
        raise MetadermError(f"The image root {root} is not a folder.")
    locator = Locator(root, [*cells[columns.image], *(cells[columns.mask] if columns.mask else ())])
    files, missing = _files(cells, columns.image, columns.mask, locator)
    if files[ORIGIN].isna().all():
        raise MetadermError(
            f"{where}: no image of column {columns.image!r} was found under {root}, such as "
            f"{next(iter(missing.values()))}. Name their folder with --image-root."
        )
    cells = cells.loc[files.index]

    roles = {role: column for role, column in asdict(columns).items() if column}
    notes = [f"{where}: " + ", ".join(f"the {role} is {column!r}" for role, column in roles.items()) + "."]
    table = files.assign(label=cells[columns.label])
    by_column, clues = _clues(cells, table, roles.values(), options, where, notes)
    table["group"], ids = grouped(table["id"].tolist(), clues, notes)
    if not clues and not (options.group_column or options.groups):
        notes.append(
            "If a column or the names hold patient ids, say so with --group-column or --group-pattern."
        )
    if columns.part:
        table["part"] = _parts(cells[columns.part], where)
    for column in cells.columns.difference([*roles.values(), *by_column[:1]], sort=False):
        attribute = attribute_name(column)
        while attribute in COLUMNS or attribute in table:
            attribute += "_"
        table[attribute] = cells[column]
    return Source(
        name,
        table,
        cells=cells,
        ids=ids,
        caveats=(NO_GROUP_IDS,),
        notes=tuple(notes),
        missing=missing,
        unlisted=locator.unlisted(
            [*files["image"], *(os.path.relpath(mask, root) for mask in files[MASK] if mask)]
        ),
        fixed_groups=False,
    )


def _files(
    cells: pd.DataFrame, images: str, masks: str | None, locator: Locator
) -> tuple[pd.DataFrame, dict[str, str]]:
    """One row for each file that the table names, and the problem of each row that names none."""
    records: list[tuple[int, str, str, str | None, str | None]] = []
    missing = {}
    for row, cell, mask_cell in zip(
        cells.index, cells[images], cells[masks] if masks else [""] * len(cells), strict=True
    ):
        subject, mask = cell, None
        try:
            target, files = locator.find(cell)
            if mask_cell:
                subject = f"{mask_cell}, the mask of {cell}"
                mask_target, mask_files = locator.find(mask_cell, mask=True)
                if files != [target] or mask_files != [mask_target]:
                    raise NotLocated("a mask and its image must each be one file")
                mask = str(locator.root / mask_target)
        except NotLocated as cause:
            name = f"{cell} (row {row})"
            missing[name] = f"{subject or 'an empty cell'}: {cause} (row {row})"
            records.append((row, name, "", None, None))
            continue
        visit = "" if files == [target] else f"{target}/"
        records += [(row, file_text(file), visit, str(locator.root / file), mask) for file in files]
    table = pd.DataFrame(records, columns=["row", "id", "group", ORIGIN, MASK], dtype=object).set_index("row")
    return table.assign(image=table["id"]), missing


def _clues(
    cells: pd.DataFrame,
    table: pd.DataFrame,
    taken: Collection[str],
    options: DataOptions,
    where: str,
    notes: list[str],
) -> tuple[list[str], list[Clue]]:
    """The columns that join groups, and all the clues: those, the folders that cells name, and file names."""
    by_column = id_columns(cells, taken, options.group_column, notes)
    clues = list(by_column.values())
    if clues:
        notes.append(f"Groups are joined by {' and '.join(map(repr, by_column))}.")
    if table["group"].any():
        clues.append(Clue("the folders", table["group"].tolist(), "visit"))
    clues += name_clues(table["id"].tolist(), table["label"].tolist(), options, clues, notes)
    if doubtful := passed_over(cells.drop(columns=[*taken, *by_column]), table["label"], clues):
        if not options.group_column:
            raise question(doubtful, by_column, where)
        if by_column:
            notes.append(f"Not in --group-column, though it may hold ids: {some(map(repr, doubtful))}.")
    return list(by_column), clues


def _parts(cells: pd.Series, where: str) -> pd.Series:
    for row, cell in cells.drop_duplicates().items():
        if folded(cell) not in PARTS:
            raise MetadermError(
                f"{where}, row {row}: {cells.name} is {cell!r}, not train, validation or test. "
                "If the column is something else, add --part-column none."
            )
    return cells.map({cell: PARTS[folded(cell)] for cell in cells.unique()})
