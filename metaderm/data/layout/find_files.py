"""The second step: the files of each row of a table."""

import re
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from metaderm.data.folders import stem
from metaderm.data.grouping.id_columns import id_name
from metaderm.data.layout.image_columns import SAMPLE
from metaderm.data.layout.listing import NO_FILE, Listing
from metaderm.data.layout.locator import SEVERAL, Located, Locator
from metaderm.data.options import DataOptions
from metaderm.data.parts import part_named, part_of_path
from metaderm.data.source import MASK, ORIGIN
from metaderm.data.spellings import ABSOLUTE, clean, upload_prefix
from metaderm.data.tables.columns import FOLDER_NAMES, named_columns, one_column, typed, undecided
from metaderm.errors import MetadermError
from metaderm.text import counted, file_text, folded

_FOUND = ["at", "id", "key", "together", ORIGIN, MASK, "no_file", "column"]


def find_files(
    table: Listing, columns: list[str], locator: Locator, options: DataOptions, wanted: str = "image"
) -> Listing:
    """The table with one row for each file that it names, and for each cell that names none.

    Args:
        table: as it was read.
        columns: those that name images, or folders of them.
        locator: of the folder that holds the images.
        options: the columns of parts and masks.
        wanted: `image` or `folder`, for a cell that fits both.
    """
    table = with_parts(table, options)
    masks = [column] if (column := one_column(table.cells, "mask", options, table.where)) else []
    wanted = "folder" if named_columns(columns, FOLDER_NAMES) else wanted
    found = pd.DataFrame(list(_records(table, columns, masks, locator, wanted)), columns=_FOUND, dtype=object)
    table = table.take(found.pop("at").tolist()).having({"image": columns, "mask": masks}, **found)
    # Numbered columns, such as image_1 and image_2, are all meant.
    if options.image_column or len({re.sub(r"\d", "", column) for column in columns}) == 1:
        return table
    advice = f", or take all as photographs of one case with --image-column {typed(columns)}"
    return replace(table, doubt=undecided(columns, "image", table.where, advice))


def _records(
    table: Listing, columns: list[str], mask_columns: list[str], locator: Locator, wanted: str
) -> Iterator[tuple[int, str, str, str, str | None, str | None, str, str]]:
    written, parts = table.cells.to_numpy(), table.found[["part", "named_part"]].to_numpy()

    def hints(row: int) -> set[str]:
        return {
            *filter(None, parts[row]),
            *(folded(cell) for cell in written[row] if re.search(r"[^\d.,]", cell)),
        }

    def located(column: str, kind: str) -> list[tuple[str, Located]]:
        cells = table.cells[column].tolist()
        return list(zip(cells, locator.find(cells, table.folder, kind, hints), strict=True))

    images = zip(*(located(column, wanted) for column in columns), strict=True)
    masks = located(mask_columns[0], "mask") if mask_columns else [("", Located())] * len(table)
    for row, (number, named, (mask_cell, mask)) in enumerate(
        zip(table.found["row"], images, masks, strict=True)
    ):
        cells = [(column, cell, hit) for column, (cell, hit) in zip(columns, named, strict=True)]
        filled = [entry for entry in cells if entry[1]]  # of several columns, some may be empty
        for column, cell, hit in filled or cells[:1]:
            keys = list(map(file_text, hit.files))
            if problem := _problem(cell, hit, mask_cell, mask, len(filled)):
                lost = NO_FILE + (folded(stem(clean(cell))) if cell else f"{table.name} {number}")
                yield (
                    row,
                    f"{cell} (row {number})",
                    keys[0] if keys else lost,
                    "",
                    None,
                    None,
                    problem,
                    column,
                )
                continue
            together = (
                f"row {number} of {table.name}" if len(columns) > 1 else hit.folder and f"{hit.folder}/"
            )
            for key, file in zip(keys, hit.files, strict=True):
                origin = file if ABSOLUTE.match(file) else f"{locator.root}/{file}"
                yield (
                    row,
                    key,
                    key,
                    together,
                    origin,
                    str(locator.root / mask.files[0]) if mask_cell else None,
                    "",
                    column,
                )


def _problem(cell: str, hit: Located, mask_cell: str, mask: Located, images: int) -> str:
    if hit.problem:
        return f"{cell or 'an empty cell'}: {hit.problem}"
    if mask_cell and (mask.problem or mask.folder or hit.folder or images > 1):
        cause = mask.problem or "a mask and its image must each be one file"
        return f"{mask_cell}, the mask of {cell}: {cause}"
    return ""


def with_parts(table: Listing, options: DataOptions) -> Listing:
    """The table with each row's part: from the column that `options` choose, and from the table's name."""
    named = part_of_path(table.path)
    if not (column := one_column(table.cells, "part", options, table.where)):
        return table.having({}, part="", named_part=named)
    cells = table.cells[column]
    for row, cell in cells.drop_duplicates().items():
        if folded(cell) and not part_named(cell):
            raise MetadermError(
                f"{table.where}, row {table.found['row'][row]}: {column} is {cell!r}, not train, validation "
                "or test. If the column is something else, add --part-column none."
            )
    parts = cells.map({cell: part_named(cell) for cell in cells.unique()})
    return table.having({"part": [column]}, part=parts, named_part=named)


def with_any_file(tables: list[Listing], locator: Locator, notes: list[str]) -> list[Listing]:
    """The tables without those of other datasets, of which no image is here.

    Args:
        tables: at least one has labels. One for a part stays, so that its images are reported as missing.
        locator: of the folder that holds the images.
        notes: gets a line on the tables that are left out, and on rows whose ids reach no image.
    """
    labelled = [table for table in tables if "label" in table.roles]
    if not any(table.found[ORIGIN].notna().any() for table in labelled):
        table, first = labelled[0], labelled[0].found.iloc[0]
        raise MetadermError(
            f"{table.where}: none of its images can be used from {locator.root}, such as {first['no_file']} "
            f"(row {first['row']}). "
            + " ".join([*upload_note(table), "Name their one folder with --image-root."])
        )
    kept = [
        table
        for table in tables
        if table.has_file.any() or (table in labelled and table.found["named_part"][0])
    ]
    for table in kept:
        if table.doubt and (table in labelled or any(other.link for other in labelled)):
            raise table.doubt
    for table in tables:
        lost = table.found["no_file"][~table.has_file]
        if len(lost) and not table.link and not (table in labelled and table in kept):
            _require_clear_ids(table, lost)
            notes.append(
                f"Not used in {table.name}: {counted(len(lost), 'row')} without a file, "
                f"such as {lost.iloc[0]}."
            )
    return kept


def _require_clear_ids(table: Listing, causes: pd.Series) -> None:
    """To go on without the ids of images that are there would put one patient in support and queries."""
    if any(id_name(column) for column in table.cells if column not in table.taken):
        for row, cause in causes[causes.str.contains(SEVERAL)].items():
            raise MetadermError(
                f"{table.where}, row {table.found['row'][row]}: {cause}. Write the folder before each name."
            )


def upload_note(table: Listing) -> list[str]:
    """An explanation of the codes before the names of uploaded files, if only the table has them."""
    code = upload_prefix(cell for name in table.roles.get("image", ()) for cell in table.cells[name][:SAMPLE])
    if not code or any(code in name for name in table.found["key"][table.has_file][:SAMPLE]):
        return []
    return [
        f"The names in {table.name} begin with an upload prefix such as {code}-, which a labelling tool "
        "adds. Files are looked for with and without it."
    ]
