"""The part of each image, where no column gives it: by the names of tables and folders, or by lists."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import pandas as pd

from metaderm.data.folders import least_deep
from metaderm.data.layout.listing import Listing
from metaderm.data.layout.locator import Locator
from metaderm.data.options import DataOptions, is_off
from metaderm.data.parts import PARTS, part_named, part_of_path
from metaderm.data.source import ORIGIN
from metaderm.data.tables.files import DELIMITERS, read_text
from metaderm.errors import MetadermError
from metaderm.text import file_text, folded, some

MAX_LISTS, MAX_LIST_BYTES = 12, 50 << 20
_BETWEEN_NAMES = re.compile(rf"""[{DELIMITERS}"\[{{}}]|: |(?<=\.[A-Za-z]{{3}}) +(?=\d)""")


def with_named_parts(
    joined: Listing, locator: Locator, others: list[str], options: DataOptions, notes: list[str]
) -> Listing:
    """The images with their final `part`.

    Args:
        joined: a row for each image, with its label.
        locator: of the folder that holds the images.
        others: the files in that folder that may be lists, since they were not read as tables.
        options: whether parts are turned off, and the encoding of lists.
        notes: gets a line on where the parts come from.
    """
    if is_off(options.part_column):
        return joined.having({}, part="")
    if not joined.found["part"].any():
        for parts, origin in _readings(joined.found, locator, others, options, notes):
            if len(sizes := Counter(filter(None, parts))) > 1:
                listed = ", ".join(f"{part} ({size:,})" for part, size in sorted(sizes.items()))
                notes.append(f"{origin} give the parts: {listed}.")
                joined = replace(joined, found=joined.found.assign(part=parts))
                break
    if not options.label_column:
        _require_one_numbering(joined)
    return joined


def _readings(
    found: pd.DataFrame, locator: Locator, others: list[str], options: DataOptions, notes: list[str]
) -> Iterator[tuple[pd.Series, str]]:
    yield found["named_part"], "The names of the tables"
    folders = _folders(found)
    in_paths = folders.map({folder: part_of_path(folder) for folder in folders.unique()})
    if (in_paths != "")[found[ORIGIN].notna()].all() and "inner" not in found:
        yield in_paths, "The names of the folders"
    if lists := _list_files(others):
        listed = _listed(found, lists, locator, options)
        if (listed.map(len) > 1).any():
            notes.append(f"Not used, for putting one image or class in several parts: {some(lists)}.")
        elif (listed.map(len) == 1).mean() > 0.5:
            yield listed.map("".join), f"The lists in {some(map(file_text, lists))}"


def _folders(found: pd.DataFrame) -> pd.Series:
    return found["id"].map(lambda image: image.rpartition("/")[0])


def _list_files(files: list[str]) -> list[str]:
    """Text files that are named for a part, or for the split."""
    texts = (file for file in files if file.lower().endswith((".txt", ".json", ".csv", ".tsv")))
    named = [file for file in texts if "split" in file.lower() or part_named(file.rpartition("/")[2])]
    return least_deep(named, MAX_LISTS)


def _listed(found: pd.DataFrame, lists: list[str], locator: Locator, options: DataOptions) -> pd.Series:
    """For each image, the parts whose lists name it. A list without images may name its class."""
    of_image, of_class = defaultdict(set), defaultdict(set)
    for file in lists:
        for part, names in _names_by_part(file, locator, options).items():
            # A plain number may be a row, a class or a file.
            names = [name for name in names if not folded(name).isdecimal()]
            fits = locator.spellings.matches(names, file.rpartition("/")[0])
            images = [
                paths[0] for paths in fits if len(paths) == 1 and paths[0] not in locator.spellings.folders
            ]
            for image in images:
                of_image[file_text(image)].add(part)
            for name in () if images else names:
                of_class[folded(name)].add(part)
    by_label = {label: of_class[folded(label)] for label in found["label"].unique()}
    rows = zip(found["id"], found["label"], strict=True)
    return pd.Series([of_image[image] | by_label[label] for image, label in rows], found.index, object)


def _names_by_part(file: str, locator: Locator, options: DataOptions) -> dict[str, list[str]]:
    """A line belongs to the part that it names, or else to the one named last, or else to the file's."""
    names: dict[str, list[str]] = defaultdict(list)
    part, path = part_of_path(file), locator.root / file
    with suppress(MetadermError, OSError):  # it is no list, and blocks nothing
        text = read_text(path, options.encoding) if path.stat().st_size <= MAX_LIST_BYTES else ""
        for line in re.split(r"[\r\n\]]", text):
            cells = [cell.strip() for cell in (*_BETWEEN_NAMES.split(line), line) if cell.strip()]
            if named := {PARTS.get(folded(cell), "") for cell in cells} - {""}:
                part = named.pop() if len(named) == 1 else ""
            names[part] += cells
    return {part: list(dict.fromkeys(cells)) for part, cells in names.items() if part}


def _require_one_numbering(joined: Listing) -> None:
    """Each part may count its classes from 0, which would merge test classes with train classes."""
    found = joined.found[joined.found[ORIGIN].notna()]
    if not (found["part"].any() and all(folded(label).isdecimal() for label in found["label"].unique())):
        return
    folders = _folders(found)
    classes = found[["part", "label"]].assign(name=folders.str.rpartition("/")[2]).drop_duplicates()
    if (
        classes["name"].is_unique
        and not classes.duplicated(["part", "label"]).any()
        and not classes["label"].is_unique
    ):
        raise MetadermError(
            f"{joined.where}: each part seems to number its own classes, since one number stands for folders "
            f"of different names. Add --class-level {folders.iloc[0].count('/') + 1} to take the classes "
            "from the folders, or name the numbers with --label-column."
        )
