"""A user's own images: tables of images, labels and ids, or class folders. The steps are in `layout`."""

import os
from dataclasses import replace
from pathlib import Path

import pandas as pd

from metaderm.data.layout.class_folders import read_class_folders
from metaderm.data.layout.find_files import find_files, with_any_file
from metaderm.data.layout.find_labels import find_labels
from metaderm.data.layout.find_parts import with_named_parts
from metaderm.data.layout.find_tables import find_tables, read_listings, require_one_sheet
from metaderm.data.layout.image_columns import image_columns, numbering_columns
from metaderm.data.layout.join_tables import join_tables
from metaderm.data.layout.links import linked
from metaderm.data.layout.listing import Listing
from metaderm.data.layout.locator import Locator
from metaderm.data.layout.objects import with_fields
from metaderm.data.layout.outcome import source_of, understood
from metaderm.data.options import DataOptions
from metaderm.data.source import Source
from metaderm.data.sources.arrays import as_text
from metaderm.data.sources.published import not_found
from metaderm.data.tables.columns import check_named_columns
from metaderm.errors import MetadermError
from metaderm.text import some


def read(place: Path, options: DataOptions) -> Source:
    """Read the table `place` alone, or everything in the folder `place`."""
    if not place.exists():
        raise not_found("custom", place, "")
    locator, notes = _locator(place if place.is_dir() else place.parent, options), list[str]()
    if not place.is_dir():
        return _one_file("custom", read_listings(place, locator, options, notes), locator, options, notes)
    tables = find_tables(Path(os.path.normpath(place)), locator, options, notes)
    return _read("custom", tables, locator, options, notes, whole_folder=True)


def read_unlabelled(place: Path, options: DataOptions) -> Source:
    """Read a table of images that need no labels. They all get the same one."""
    locator, column = _locator(place.parent, options), "_unlabelled"
    tables = read_listings(place, locator, options, [])
    listed = [table for table in tables if not table.aside and image_columns(table, locator, options)]
    require_one_sheet(listed)
    tables = [
        replace(table, cells=table.cells.assign(**{column: "new"})) if table in (listed or tables) else table
        for table in tables
    ]
    return replace(_one_file("custom", tables, locator, replace(options, label_column=column), []), notes=())


def from_frame(name: str, frame: pd.DataFrame, root: Path, options: DataOptions) -> Source:
    """Read a DataFrame as a table in the folder `root`, for a dataset called `name`."""
    if frame.columns.has_duplicates:
        raise MetadermError(
            f"The DataFrame repeats a column: {some(frame.columns[frame.columns.duplicated()])}."
        )
    cells = pd.DataFrame({str(column): as_text(frame[column]) for column in frame.columns}, dtype=object)
    return _one_file(name, [Listing.of("The DataFrame", cells)], _locator(root, options), options, [])


def _locator(folder: Path, options: DataOptions) -> Locator:
    root = Path(os.path.normpath(Path(options.image_root or folder).expanduser().absolute()))
    if not root.is_dir():
        raise MetadermError(f"The image root {root} is not a folder.")
    return Locator(root)


def _one_file(
    name: str, tables: list[Listing], locator: Locator, options: DataOptions, notes: list[str]
) -> Source:
    tables = sorted(tables, key=lambda table: (table.aside, -len(table)))  # errors speak of the first
    if not (tables and len(tables[0])):
        raise MetadermError(
            " ".join([f"{tables[0].where if tables else 'The workbook'} has no rows.", *notes])
        )
    return _read(name, list(filter(len, tables)), locator, options, notes, whole_folder=False)


def _read(
    name: str,
    given: list[Listing],
    locator: Locator,
    options: DataOptions,
    notes: list[str],
    whole_folder: bool,
) -> Source:
    given = [with_fields(table, options) for table in given]
    check_named_columns([table.cells for table in given], options, notes)
    columns = {table: image_columns(table, locator, options) for table in given}
    if not any(columns.values()):
        columns = {table: numbering_columns(table, locator) for table in given}
    tables = [find_files(table, columns[table], locator, options) for table in given if columns[table]]
    tables = linked(tables, [table for table in given if not columns[table]], locator, options, notes)
    if not tables and given and (options.label_column or not whole_folder):
        raise MetadermError(
            f"{given[0].where}: none of {some(map(repr, given[0].cells), 30)} is a usual name for the image, "
            f"or names files under {locator.root}. Name the column with --image-column."
        )

    def class_folders() -> Listing:
        if not (whole_folder or options.class_level):
            raise MetadermError(
                "If other tables or the folders hold the labels, give their folder as --data."
            )
        return read_class_folders(locator, tables, options, notes)

    aside = [table for table in tables if table.aside]
    if aside:
        notes.append(f"These sheets give ids and attributes, but no labels: {some(t.name for t in aside)}.")
    tables = find_labels([table for table in tables if not table.aside], class_folders, options, notes)
    tables = with_any_file(tables + aside, locator, notes)
    require_one_sheet((table for table in tables if "label" in table.roles), "Choose one with --sheet.")
    notes += understood(tables)
    used = {table.path for table in tables}
    others = [file for file in locator.files if file not in used] if whole_folder and locator.listed else []
    joined = with_named_parts(join_tables(tables, notes), locator, others, options, notes)
    return source_of(name, joined, locator, options, notes)
