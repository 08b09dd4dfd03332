"""Which columns of a table name images: by an option, by their headings, or by what their cells hold."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from metaderm.data.folders import is_image, stem
from metaderm.data.grouping.id_columns import id_name
from metaderm.data.layout.listing import Listing
from metaderm.data.layout.locator import Locator
from metaderm.data.options import DataOptions
from metaderm.data.spellings import clean
from metaderm.data.tables.columns import candidates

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
    # An id and a file name of the same image are no choice. The longer says more.
    found.sort(key=lambda column: sum(map(len, samples[column])))
    distinct = {tuple(stem(clean(cell)) for cell in samples[column]): column for column in found}
    return [column for column in cells if column in distinct.values()]


def numbering_columns(table: Listing, locator: Locator) -> list[str]:
    """The `table`'s bare `id`, if it names exactly the images in one of the `locator`'s folders."""
    names = defaultdict(set)
    for image in locator.photographs(filter(is_image, locator.files)):
        names[image.rpartition("/")[0]].add(stem(image))
    return [
        name for name, cells in table.cells.items() if id_name(name) == "id" and set(cells) in names.values()
    ]


def names_an_image(cells: Iterable[str], folder: str, locator: Locator) -> bool:
    """Whether one of a row's `cells` does. Paths start at `folder`, under the root of `locator`."""
    return any(is_image(cell) or _names_files([cell], folder, locator) for cell in cells if not id_name(cell))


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
