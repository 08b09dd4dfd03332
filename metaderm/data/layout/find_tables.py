"""The first step: the tables in a data folder. One that says nothing about its images blocks nothing."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from metaderm.data.folders import least_deep, list_files
from metaderm.data.grouping.id_columns import id_name
from metaderm.data.layout.folder_columns import folder_columns
from metaderm.data.layout.image_columns import image_columns, names_an_image
from metaderm.data.layout.listing import Listing
from metaderm.data.layout.locator import Locator
from metaderm.data.options import DataOptions
from metaderm.data.parts import part_named
from metaderm.data.tables.columns import candidates, header_names
from metaderm.data.tables.files import (
    DELIMITED,
    TABLE_SUFFIXES,
    WORKBOOKS,
    column_key,
    first_cells,
    read_table,
    several_sheets,
    sheet_table,
)
from metaderm.data.tables.workbooks import read_sheets
from metaderm.errors import MetadermError, unknown
from metaderm.text import file_text, folded, some

MAX_TABLES = 200
# Such files are mostly something else. They are tried if there is no other table, and not one for each image.
TEXT_SUFFIXES, MAX_TEXTS = (".txt", ".json"), 12
LARGE_BYTES, SAMPLE_ROWS = 4 << 20, 500  # a larger CSV file is first judged by so many rows
_OUT_FOLDER = re.compile(r"(.+/)(records|studies)/[^/]+\.json")
_FRACTION = re.compile(r"-?\d*[.,]\d+(e[+-]?\d+)?|-?\d(e[+-]?\d+)?", re.IGNORECASE)


def read_listings(
    path: Path,
    locator: Locator,
    options: DataOptions,
    notes: list[str],
    name: str = "",
    rows: int | None = None,
) -> list[Listing]:
    """The table in a file, or one for each sheet of a workbook.

    Args:
        path: the file.
        locator: of the folder that holds the images. A first row that names one is no header.
        options: its sheet and encoding, and the columns by which to know its header.
        notes: gets a line on each sheet that is no table.
        name: its path inside the data folder, if it was found there.
        rows: read no more than about so many of a CSV file.
    """
    where, hints = file_text(str(path)), header_names(options)
    folder = "" if options.image_root else name.rpartition("/")[0]

    def is_data(cells: Sequence[str]) -> bool:
        return names_an_image(cells, folder, locator)

    if path.suffix.lower() not in WORKBOOKS:
        if options.sheet and not name:
            raise MetadermError(f"--sheet needs an xlsx file, and {path} is not one.")
        cells = read_table(path, hints=hints, encoding=options.encoding, rows=rows, is_data=is_data)
        return [Listing.of(where, cells, file_text(name), folder)]
    if not (sheets := read_sheets(path)):
        raise MetadermError(f"{path} is empty.")
    chosen = [sheet.title for sheet in sheets if folded(sheet.title) == folded(options.sheet or "")]
    if options.sheet and not chosen and (len(sheets) > 1 or not name):
        raise unknown("sheet", options.sheet, [sheet.title for sheet in sheets])
    if len(sheets) == 1:
        return [Listing.of(where, sheet_table(where, sheets[0], hints, is_data), file_text(name), folder)]
    tables = []
    for sheet in sheets:
        place = f"{where}, sheet {sheet.title!r}"
        try:
            cells = sheet_table(place, sheet, hints, is_data)
        except MetadermError as error:
            if sheet.title in chosen or _mentions_images(sheet.first_cells, locator, options):
                raise
            notes.append(f"A sheet is not used: {error}")
            continue
        table = Listing.of(place, cells, file_text(f"{name or path.name}/{sheet.title}"), folder)
        aside = sheet.title not in chosen if chosen else sheet.hidden
        tables.append(replace(table, workbook=where, aside=aside))
    return tables


def require_one_sheet(tables: Iterable[Listing], advice: str = "") -> None:
    """Of each workbook, unless each sheet is a part. Another may hold an old version, or excluded rows."""
    sheets = defaultdict(list)
    for table in tables:
        sheets[table.workbook].append(table.path.rpartition("/")[2])
    for workbook, titles in sheets.items():
        if workbook and len(titles) > max(1, len(set(map(part_named, titles)) - {""})):
            raise several_sheets(workbook, titles, advice)


def find_tables(place: Path, locator: Locator, options: DataOptions, notes: list[str]) -> list[Listing]:
    """The tables anywhere under `place` that name images or hold ids. `notes` gets a line on the others."""
    files = locator.files if place == locator.root else list_files(place, [])
    tables, unrelated = list[Listing](), []
    for name in _table_files(files, notes):
        path, sure = place / name, name.lower().endswith(TABLE_SUFFIXES)
        if not sure and any(
            table.workbook or table.path.lower().endswith(TABLE_SUFFIXES) for table in tables
        ):
            break
        try:
            sampled = name.lower().endswith((*DELIMITED, ".txt")) and path.stat().st_size > LARGE_BYTES
            found = read_listings(path, locator, options, notes, name, SAMPLE_ROWS if sampled else None)
            related = [
                table
                for table in found
                if _is_related(table, locator, options) and (sure or _has_files(table, locator, options))
            ]
            tables += read_listings(path, locator, options, notes, name) if sampled and related else related
        except (MetadermError, OSError) as error:
            mentions = _mentions_images(first_cells(path), locator, options)
            if mentions and sure:
                raise
            if mentions or sure:
                notes.append(f"{file_text(name)} is not used: {str(error).replace(str(path), 'it')}")
            continue
        unrelated += [table.name for table in found if sure and table not in related]
    if unrelated:
        notes.append(
            f"Not used, since no rows of images or ids were found in them: {some(unrelated)}. "
            "If one has images, name its column with --image-column."
        )
    return tables


def _table_files(files: list[str], notes: list[str]) -> list[str]:
    """The least deep first, and last those that may be no tables. metaderm's own results are not data."""
    results = tuple(
        {match[1] for file in files if file.endswith(".json") and (match := _OUT_FOLDER.fullmatch(file))}
    )
    names, texts = (
        [file for file in files if file.lower().endswith(suffixes) and not file.startswith(results)]
        for suffixes in (TABLE_SUFFIXES, TEXT_SUFFIXES)
    )
    kept = least_deep(names, MAX_TABLES)
    if left_out := sorted(set(names).difference(kept)):
        notes.append(
            f"Not used, since the limit is {MAX_TABLES} tables: the {len(left_out):,} "
            f"that lie deepest, such as {file_text(left_out[-1])}."
        )
    return kept + least_deep(texts, MAX_TEXTS)


def _is_related(table: Listing, locator: Locator, options: DataOptions) -> bool:
    cells = table.cells
    if cells.empty or "episode" in cells or _holds_embeddings(cells):  # episodes and predictions are ours too
        return False
    return any(map(id_name, cells.columns)) or bool(
        image_columns(table, locator, options)
        or folder_columns(table, locator, candidates(cells, "label", options))
    )


def _has_files(table: Listing, locator: Locator, options: DataOptions) -> bool:
    cells = table.cells[image_columns(table, locator, options)][:SAMPLE_ROWS].to_numpy().ravel()
    return any(hit.files for hit in locator.find(cells.tolist(), table.folder))


def _holds_embeddings(cells: pd.DataFrame) -> bool:
    stems = Counter(re.sub(r"\d+", "", heading) for heading in cells.columns)
    if cells.shape[1] < 8 or max(stems.values()) < cells.shape[1] - 2:
        return False
    sample = cells.iloc[:20, 2:-1].to_numpy().ravel()
    return len(set(sample)) > len(sample) / 4 and all(map(_FRACTION.fullmatch, sample))


def _mentions_images(cells: list[str], locator: Locator, options: DataOptions) -> bool:
    """Whether the beginning of an unreadable table suggests that labels or ids would be lost with it."""
    headings = pd.DataFrame(columns=list(dict.fromkeys(cells[:100])))
    ids = [heading for heading in headings if id_name(heading) and column_key(heading) != "id"]
    if ids or all(candidates(headings, role, options) for role in ("image", "label")):
        return True
    names = [cell for cell in cells if not cell.isdecimal()]
    fits = locator.spellings.matches(names)
    return any(path not in locator.spellings.folders for paths in fits for path in paths)
