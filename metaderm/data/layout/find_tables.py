"""The first step: the tables in a data folder. One that says nothing about its images blocks nothing."""

import re
from collections import Counter
from pathlib import Path

import pandas as pd

from metaderm.data.folders import least_deep, list_files
from metaderm.data.grouping.id_columns import id_name
from metaderm.data.layout.image_columns import image_columns, names_an_image
from metaderm.data.layout.listing import Listing
from metaderm.data.layout.locator import Locator
from metaderm.data.options import DataOptions
from metaderm.data.tables.columns import candidates, header_names
from metaderm.data.tables.files import TABLE_SUFFIXES, WORKBOOKS, column_key, first_cells, read_table
from metaderm.errors import MetadermError
from metaderm.text import file_text, some

MAX_TABLES = 200
# Such files are mostly something else. They are tried if there is no other table, and not one for each image.
TEXT_SUFFIXES, MAX_TEXTS = (".txt", ".json"), 12
LARGE_BYTES, SAMPLE_ROWS = 4 << 20, 500  # a larger table is first judged by so many rows
_OUT_FOLDER = re.compile(r"(.+/)(records|studies)/[^/]+\.json")
_FRACTION = re.compile(r"-?\d*[.,]\d+(e[+-]?\d+)?|-?\d(e[+-]?\d+)?", re.IGNORECASE)


def read_listing(
    path: Path, locator: Locator, options: DataOptions, name: str = "", rows: int | None = None
) -> Listing:
    """One table.

    Args:
        path: its file.
        locator: of the folder that holds the images. A first row that names one is no header.
        options: its sheet and encoding, and the columns by which to know its header.
        name: its path inside the data folder, if it was found there.
        rows: read no more than about so many.
    """
    sheet = options.sheet if not name or path.suffix.lower() in WORKBOOKS else None
    folder = "" if options.image_root else name.rpartition("/")[0]
    cells = read_table(
        path,
        sheet=sheet,
        hints=header_names(options),
        encoding=options.encoding,
        rows=rows,
        is_data=lambda cells: names_an_image(cells, folder, locator),
    )
    return Listing.of(file_text(str(path)), cells, file_text(name), folder)


def find_tables(place: Path, locator: Locator, options: DataOptions, notes: list[str]) -> list[Listing]:
    """The tables anywhere under `place` that name images or hold ids. `notes` gets a line on the others."""
    files = locator.files if place == locator.root else list_files(place, [])
    tables, unrelated = list[Listing](), []
    for name in _table_files(files, notes):
        path, sure = place / name, name.lower().endswith(TABLE_SUFFIXES)
        if not sure and any(table.path.lower().endswith(TABLE_SUFFIXES) for table in tables):
            break
        try:
            large = path.stat().st_size > LARGE_BYTES
            table = read_listing(path, locator, options, name, SAMPLE_ROWS if large else None)
            related = _is_related(table, locator, options) and (sure or _has_files(table, locator, options))
            if related:
                tables.append(read_listing(path, locator, options, name) if large else table)
        except (MetadermError, OSError) as error:
            mentions = _mentions_images(first_cells(path), locator, options)
            if mentions and sure:
                raise
            if mentions or sure:
                notes.append(f"{file_text(name)} is not used: {str(error).replace(str(path), 'it')}")
            continue
        unrelated += [file_text(name)] if sure and not related else []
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
    return any(map(id_name, cells.columns)) or bool(image_columns(table, locator, options))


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
