"""What comes of the steps: the source, and the lines that say what was understood."""

import os
from collections import Counter, defaultdict

import pandas as pd

from metaderm.data.grouping.clues import find_clues
from metaderm.data.grouping.evidence import grouped
from metaderm.data.layout.find_files import upload_note
from metaderm.data.layout.listing import Listing
from metaderm.data.layout.locator import Locator
from metaderm.data.options import DataOptions, is_off
from metaderm.data.source import COLUMNS, LESION, MASK, NO_GROUP_IDS, ORIGIN, Source
from metaderm.data.split import divided_by_parts
from metaderm.data.tables.files import attribute_name
from metaderm.text import counted, file_text, some


def understood(tables: list[Listing]) -> list[str]:
    """A line on the columns of each table. Tables that are read alike share one."""
    names = defaultdict(list)
    for table in tables:
        if len(table.cells.columns):  # class folders have none
            told = [_role(role, table.roles.get(role, [])) for role in ("image", "label", "part", "mask")]
            joined = [f"joined by {' and '.join(map(repr, table.link))}"] if table.link else []
            names[", ".join(filter(None, joined + told))].append(table.name)
    lines = [f"{some(files)}: {told}." for told, files in names.items()]
    return lines + [line for table in tables for line in upload_note(table)][:1]


def _role(role: str, columns: list[str]) -> str:
    if len(columns) < 2:
        return f"the {role} is {columns[0]!r}" if columns else ""
    listed = some(map(repr, columns), 12)
    return f"the classes are marked in {listed}" if role == "label" else f"the {role}s are {listed}"


def source_of(name: str, joined: Listing, locator: Locator, options: DataOptions, notes: list[str]) -> Source:
    """The source, with its groups, masks and attributes.

    Args:
        name: of the dataset.
        joined: a row for each image, with its label, part and cells.
        locator: of the folder that holds the images.
        options: the columns of ids, and whether masks are turned off.
        notes: all that the steps had to say.
    """
    cells, found = joined.cells, joined.found
    table = found[["id", "label", ORIGIN, "part"]].assign(image=found["id"])
    used = [*found["id"], *(os.path.relpath(mask, locator.root) for mask in found[MASK] if mask)]
    notes += locator.spare_note(used)
    table[MASK] = _masks(joined, locator, options, notes)
    by_column, clues = find_clues(cells, found, joined.taken, options, joined.where, notes)
    table["group"], ids = grouped(found["id"].tolist(), clues, notes)
    if len(cells.columns) and not (clues or options.group_column or options.groups):
        notes.append(
            "If a column or the names hold patient ids, say so with --group-column or --group-pattern. "
            "If another table does, give the folder that holds both as --data."
        )
    attributes = {}
    for column in cells.columns.difference([*joined.taken, *by_column[:1]], sort=False):
        attribute = attribute_name(column)
        while attribute in COLUMNS or attribute in attributes:
            attribute += "_"
        attributes[attribute] = cells[column]
    # Several image columns are the photos of one case, and headings such as clinic and derm are their kinds.
    of_one_row = (found["together"] != "") & ~found["together"].str.endswith("/")
    table[LESION] = found["together"].where(of_one_row, "")
    if of_one_row.any() and (dermoscopic := found["column"].str.contains("derm", case=False)).any():
        attributes.setdefault("modality", found["column"].mask(dermoscopic, "dermoscopic"))
    table = pd.concat([table, pd.DataFrame(attributes, table.index)], axis=1).set_axis(
        found["row"].to_numpy()
    )
    source = Source(
        name,
        table,
        cells=cells,
        ids=ids,
        caveats=(NO_GROUP_IDS,),
        notes=tuple(notes),
        missing=_problems(found),
        unlisted=tuple(map(file_text, locator.unlisted(used))),
        fixed_groups=False,
    )
    return divided_by_parts(source)


def _problems(found: pd.DataFrame) -> dict[str, str]:
    bad = found[(found["no_file"] != "") | (found["no_label"] != "")]
    return {
        image: f"{no_file} (row {row})" if no_file else f"{image}: row {row} {no_label}"
        for image, row, no_file, no_label in bad[["id", "row", "no_file", "no_label"]].to_numpy()
    }


def _masks(joined: Listing, locator: Locator, options: DataOptions, notes: list[str]) -> pd.Series:
    """Those of a column, or else those that lie in the folder, where an image has exactly one."""
    found = joined.found
    if found[MASK].any() or not (locator.listed and locator.masks):
        return found[MASK]
    counts = Counter(locator.masks.values())
    masks = {
        file_text(image): f"{locator.root}/{mask}"
        for mask, image in locator.masks.items()
        if image and counts[image] == 1 and not is_off(options.mask_column)
    }
    origins = [masks.get(image) for image in found["id"]]
    notes.append(
        f"Read as masks, not as photographs: {counted(len(locator.masks), 'file')}, such as "
        f"{file_text(min(locator.masks))}. "
        f"They outline the lesion in {counted(sum(map(bool, origins)), 'image')}."
    )
    return pd.Series(origins, dtype=object)
