"""Which columns of a table name images: by an option, by their headings, or by what their cells hold."""

import re
from dataclasses import replace

import pandas as pd

from metaderm.data.folders import is_image, stem
from metaderm.data.grouping.id_columns import id_name
from metaderm.data.layout.listing import Listing
from metaderm.data.layout.locator import Locator
from metaderm.data.options import DataOptions
from metaderm.data.spellings import clean
from metaderm.data.tables.columns import candidates
from metaderm.errors import MetadermError

SAMPLE = 200  # cells of a column that are looked up to judge it


def image_columns(table: Listing, locator: Locator, options: DataOptions) -> list[str]:
    """The columns, in the table's order. There are none if the table is about something else.

    Args:
        table: as it was read.
        locator: of the folder that holds the images.
        options: --image-column decides in each table that has that column.
    """
    cells = table.cells
    if options.image_column and (named := candidates(cells, "image", options)):
        return named
    usual = candidates(cells, "image", replace(options, image_column=None))
    others = [column for role in ("label", "mask") for column in candidates(cells, role, options)]
    samples = {column: _sample(cells[column]) for column in cells if column in usual or column not in others}
    found = (
        [name for name in usual if any(hit.files for hit in locator.find(samples[name], table.folder))]
        or [name for name, sample in samples.items() if _names_files(sample, table.folder, locator)]
        # The images are elsewhere, which the error for this column will say.
        or usual
        or [name for name, sample in samples.items() if sample and all(map(is_image, sample))]
    )
    if found and not usual and not id_name(found[0]) and _is_an_image(found[0], table.folder, locator):
        raise MetadermError(
            f"{table.where} has no header: its first row names the image {found[0]}. "
            "Add a row of headings above it, such as image,label."
        )
    # An id and a file name of the same image are no choice. The longer says more.
    found.sort(key=lambda column: sum(map(len, samples[column])))
    distinct = {tuple(stem(clean(cell)) for cell in samples[column]): column for column in found}
    return [column for column in cells if column in distinct.values()]


def _is_an_image(heading: str, folder: str, locator: Locator) -> bool:
    return is_image(heading) or _names_files([heading], folder, locator)


def _sample(cells: pd.Series) -> list[str]:
    filled = cells[cells != ""]
    return filled.iloc[:: len(filled) // SAMPLE + 1].tolist()


def _names_files(cells: list[str], folder: str, locator: Locator) -> bool:
    """Plain numbers do not count: ages and row numbers would fit the files 1.jpg, 2.jpg and so on."""
    names = [cell for cell in dict.fromkeys(cells) if re.search(r"[^\d.,-]", cell)]
    if len(names) <= len(cells) / 4:
        return False
    not_photographs = (locator.spellings.folders, locator.masks)
    hits = [
        any(all(path not in others for others in not_photographs) for path in fits)
        for fits in locator.spellings.matches(names, folder)
    ]
    return sum(hits) > len(hits) / 10
