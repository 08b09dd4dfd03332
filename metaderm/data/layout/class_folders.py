"""Labels from a folder for each class, and how such folders are told from those of lesions or patients."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import pandas as pd

from metaderm.data.folders import entries, is_image
from metaderm.data.grouping.id_columns import id_kind, id_name
from metaderm.data.grouping.ids import matched_ids
from metaderm.data.layout.folder_columns import folder_columns
from metaderm.data.layout.label_cells import NOT_CLASSES
from metaderm.data.layout.listing import Listing
from metaderm.data.layout.locator import Locator
from metaderm.data.options import DataOptions
from metaderm.data.parts import PARTS, part_named, part_of_path
from metaderm.data.source import MASK, ORIGIN, PATIENT
from metaderm.data.tables.files import TABLE_SUFFIXES
from metaderm.errors import MetadermError
from metaderm.text import counted, file_text, folded, name_words, some

# This matches `name_words`.
_NO_CLASS = re.compile(
    r"\b(patient|subject|participant|person|case|lesion|visit|pat|pt|p|mrn|part|batch|fold|chunk|shard|task|job"
    r"|dataset|images?|imgs?|photos?)( id| no| nr)?( [a-z]{1,2})? \d+\b|^(19|20)\d\d \d\d \d\d\b"
)
_NUMBERED_CLASS = re.compile(
    r"n\d|(?i:class|label|category|kind|type|disease|character)"
)  # n: as in ImageNet
# No classes: folders with such names, if there are at least so many, with at most so many images on average.
_TOO_SMALL = ((r"\d{3}", 8, 19), (r"\d", 8, 4), (r"\d", 21, 19), ("", 21, 3))
FEWEST_CLASSES, FEW_IMAGES = 4, 4  # for a head and a tail; of one patient
_HOLDERS = {"train", "training", "images", "img", "imgs"}  # never classes
_UNREAD_LABELS = re.compile(r"(annotations?|labels?|instances|project-\d)[^/]*\.(xml|json)$", re.IGNORECASE)


def read_class_folders(
    locator: Locator, tables: Sequence[Listing], options: DataOptions, notes: list[str]
) -> Listing:
    """Read [PART/]CLASS/[GROUP/]IMAGE, perhaps inside the single folder that an archive unpacks to.

    The result's `found` also has `inner`, the folder inside the class, and the `level` of the classes.

    Args:
        locator: of the data folder.
        tables: those beside the folders. A folder that is named after one of their ids is no class.
        options: --class-level overrules the search for the classes.
        notes: gets lines on what was understood, and on what else the folders hold.
    """
    nested = [file for file in locator.files if "/" in file]
    for folder in locator.closed:
        entries(folder)  # which says why it cannot be read
    paths = {
        image: [name.strip() for name in unicodedata.normalize("NFC", file_text(image)).split("/")[:-1]]
        for image in locator.photographs(filter(is_image, nested))
    }
    level = options.class_level or _class_level(list(paths.values()))
    paths = {
        image: path
        for image, path in paths.items()
        if len(path) >= level and folded(path[level - 1]) not in NOT_CLASSES
    }
    labels, names = [path[level - 1] for path in paths.values()], list(map(file_text, paths))
    ids, folders = None, dict(zip(names, labels, strict=True))
    if not options.class_level:
        ids = {name for table in tables for name in (*_ids(table, locator), *_of_one_patient(table, folders))}
    _check(locator, labels, ids, level)

    above = ["/".join(path[: level - 1]) for path in paths.values()]
    parts = list(map({folder: part_of_path(folder) for folder in set(above)}.__getitem__, above))
    inner = [[*path[level:], "", ""] for path in paths.values()]
    if all(folded(name) in PARTS for name in {path[0] for path in inner}):
        parts = [PARTS[folded(path[0])] or part for path, part in zip(inner, parts, strict=True)]
        inner = [path[1:] for path in inner]
    if not (options.class_level or options.group_column) and _may_hold_classes(
        labels, [path[0] for path in inner]
    ):
        raise MetadermError(
            f"In {locator.root}, the classes may be the folders {some(sorted(set(labels)), 3)}, or those "
            f"inside them, such as {some(sorted({path[0] for path in inner}), 3)}. Add --class-level {level} "
            f"for the outer folders, or --class-level {level + 1} for the inner ones."
        )
    example, classes = f"{above[0]}/{labels[0]}/".lstrip("/"), sorted(set(labels))
    notes.append(
        f"The classes are the names of {len(classes):,} folders such as {example}: {some(classes, 8)}. "
        "If these are patients, add a table with the columns patient and diagnosis."
    )
    notes += _rest(locator, nested)
    found = pd.DataFrame(
        {
            **dict.fromkeys(("row", "together", "no_file", "no_label", "named_part"), ""),
            **{"id": names, "key": names, ORIGIN: [f"{locator.root}/{image}" for image in paths], MASK: None},
            **{"label": labels, "part": parts, "inner": [path[0] for path in inner], "level": level},
        },
        dtype=object,
    )
    return Listing(str(locator.root), found[[]], found, roles={"label": []})


def _rest(locator: Locator, nested: list[str]) -> Iterator[str]:
    if others := [file for file in nested if not (is_image(file) or file.lower().endswith(TABLE_SUFFIXES))]:
        yield f"Not images, by their names: {some(others)}."
    tops = {file.partition("/")[0] for file in nested if is_image(file)}
    if empty := sorted({entry.name for entry in entries(locator.root) if entry.is_dir()} - tops):
        yield f"Folders without images: {some(empty)}."


def _class_level(paths: list[list[str]]) -> int:
    """The first level, from 1, whose folders are neither parts nor one folder around everything."""
    level = 0
    while deeper := [path for path in paths if len(path) > level + 1]:
        names = {path[level] for path in paths}
        # A test part may have no labels, and so no folders.
        if not (all(map(part_named, names)) or (len(names) == 1 and len(deeper) == len(paths))):
            break
        paths, level = deeper, level + 1
    return level + 1


def _check(locator: Locator, labels: list[str], ids: set[str] | None, level: int) -> None:
    """Without the tables' `ids`, the user has vouched for the folders."""
    sizes = Counter(labels)
    names = set(map(folded, sizes))
    holders = all(map(part_named, sizes)) or len(names & PARTS.keys()) > 1 or names & _HOLDERS
    if len(sizes) < 2 or (ids is not None and holders):
        unread = [file for file in locator.files if _UNREAD_LABELS.search(file)]
        raise MetadermError(
            f"{locator.root} needs a table of labels, or class folders for 2 or more classes."
            + (f" It has: {some(sorted(sizes))}." if sizes else "")
            + (" If the classes lie deeper, give their depth with --class-level." if len(sizes) > 1 else "")
            + (f" {unread[0]} is not read: export CSV, or a folder for each class." if unread else "")
        )
    if ids is not None and _are_ids(sizes, ids):
        raise MetadermError(
            f"The {len(sizes):,} folders in {locator.root}, such as {some(sorted(sizes), 3)}, hold "
            f"{counted(len(labels), 'image')} and look like lesions, patients or batches, not classes. "
            f"Give a table of labels. If they are classes, add --class-level {level}; if the folders inside "
            f"them are, add --class-level {level + 1}."
        )


def _may_hold_classes(labels: list[str], inner: list[str]) -> bool:
    """Whether the outer folders may be patients, sources, kinds of photo or categories such as benign."""
    outer, names = set(labels), set(inner)
    wordy = sum(bool(_NUMBERED_CLASS.match(name) or not re.search(r"\d", name)) for name in names)
    if "" in names or wordy <= 0.75 * len(names):
        return False
    pairs = len(set(zip(labels, inner, strict=True)))
    if len(names) <= len(outer):  # a patient has one diagnosis or so, which several others have too
        return 1 < len(names) <= len(outer) / 2 and pairs <= 1.25 * len(outer)
    in_most = pairs > 0.75 * len(outer) * len(names)
    return in_most or (len(outer) < FEWEST_CLASSES and len(inner) > FEW_IMAGES * len(names))


def _are_ids(sizes: Counter[str], ids: set[str]) -> bool:
    def most(fits: Callable[[str], object]) -> bool:
        return sum(bool(fits(name)) for name in sizes) > 0.75 * len(sizes)

    if most(lambda name: _NO_CLASS.search(name_words(name)) or folded(name) in ids):
        return True
    return not most(_NUMBERED_CLASS.match) and any(
        len(sizes) >= folders and sizes.total() <= images * len(sizes) and most(re.compile(pattern).search)
        for pattern, folders, images in _TOO_SMALL
    )


def _ids(table: Listing, locator: Locator) -> Iterator[str]:
    """Plain numbers may be classes as well, unless the table reaches its images through them."""
    images, people = table.roles.get("image", ()), folder_columns(table, locator)
    for column in table.cells:
        # A class_id names folders too, and so may a group.
        named = (
            column in people and id_name(column) != "group" and bool(id_kind(column) or not id_name(column))
        )
        if any(roles := (column in images, named)):
            cells = people.get(column, table.cells[column]).unique()
            yield from (folded(cell) for cell in cells if all(roles) or not cell.isdecimal())


def _of_one_patient(table: Listing, folders: dict[str, str]) -> Iterator[str]:
    """The folders with several images that all have one patient's id. `folders` has each image's."""
    for column in table.cells:
        if id_kind(column) == PATIENT and id_name(column) != "group":
            rows = pd.DataFrame(
                {"folder": table.found["key"].map(folders), "id": matched_ids(table.cells[column])}
            )
            for folder, ids in rows.groupby("folder")["id"]:
                if len(ids) > 1 and ids.nunique() == 1 and ids.iloc[0]:
                    yield folded(str(folder))
