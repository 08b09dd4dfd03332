"""A user's images in one folder for each class."""

import unicodedata
from pathlib import Path

import pandas as pd

from metaderm.data.folders import entries, is_image, list_files
from metaderm.data.grouping.evidence import FEW_IMAGES, Clue, grouped
from metaderm.data.options import DataOptions
from metaderm.data.source import NO_GROUP_IDS, ORIGIN, PATIENT, Source
from metaderm.data.sources.columns import PARTS
from metaderm.data.sources.id_names import name_clues
from metaderm.data.sources.published import not_found
from metaderm.errors import MetadermError
from metaderm.text import file_text, folded, some


def read_class_folders(place: Path, options: DataOptions, notes: list[str]) -> Source:
    """Read [PART/]CLASS/[GROUP/]IMAGE, perhaps inside the single folder that an archive unpacks to."""
    files = list_files(place)
    loose = tuple(file for file in files if is_image(file) and "/" not in file)
    images = [file for file in files if is_image(file) and "/" in file]
    if not images:
        raise not_found(
            "custom", place, " ".join(["class folders with images, and no table of labels.", *notes])[:-1]
        )
    names = [file_text(image) for image in images]
    folders = [
        [part.strip() for part in unicodedata.normalize("NFC", name).split("/")[:-1]] for name in names
    ]
    parts = [""] * len(images)
    while all(len(path) > 1 for path in folders):
        top = {path[0] for path in folders}
        if all(PARTS.get(folded(name)) for name in top):
            parts = [PARTS[folded(path[0])] for path in folders]
        elif len(top) > 1:
            break
        folders = [path[1:] for path in folders]
    labels = [path[0] for path in folders]
    if len(set(labels)) < 2 or all(PARTS.get(folded(label)) for label in set(labels)):
        needed = f"{place} needs a table of labels, or a folder for each of 2 or more classes."
        raise MetadermError(" ".join([needed, f"It has: {some(sorted(set(labels)))}.", *notes]))

    inner = [path[1] if len(path) > 1 else "" for path in folders]
    if all(folded(name) in PARTS for name in set(inner)):
        parts = [PARTS[folded(name)] or part for name, part in zip(inner, parts, strict=True)]
        inner = [path[2] if len(path) > 2 else "" for path in folders]
    # One folder that every class has, such as 'images', is no patient.
    if len(set(inner)) == 1 or (options.group_column or "").lower() == "none":
        inner = [""] * len(images)
    if others := [file for file in files if "/" in file and not is_image(file)]:
        notes.append(f"Not images, by their names: {some(others)}.")
    tops = {image.partition("/")[0] for image in images}
    if empty := sorted(entry.name for entry in entries(place) if entry.is_dir() and entry.name not in tops):
        notes.append(f"Folders without images: {some(empty)}.")
    groups, ids = grouped(names, _clues(names, labels, inner, options, notes), notes)
    columns = {"id": names, "image": names, "label": labels, "group": groups, "part": parts}
    table = pd.DataFrame(columns | {ORIGIN: [f"{place}/{image}" for image in images]}, dtype=object)
    return Source(
        "custom",
        table,
        ids=ids,
        caveats=(NO_GROUP_IDS,),
        notes=tuple(notes),
        unlisted=loose,
        fixed_groups=False,
    )


def _clues(
    names: list[str], labels: list[str], folders: list[str], options: DataOptions, notes: list[str]
) -> list[Clue]:
    """The folders inside the classes, and the names. Folders of views give way to ids in the names."""
    views = _are_views(folders, labels)
    clues = [Clue("the folders", folders, "" if views else PATIENT)] if any(folders) else []
    in_names = name_clues(names, labels, options, [] if views else clues, notes)
    if not clues or (views and any((clue.ids != "").all() for clue in in_names)):
        return in_names
    notes.append(
        f"Folders inside the classes are read as groups, by name: {some(sorted(set(folders) - {''}), 3)}. "
        "If they are not patients or visits, add --group-column none."
    )
    return clues + in_names


def _are_views(folders: list[str], labels: list[str]) -> bool:
    """Whether a few large folders recur in all classes, as visits or views do. They are no real ids."""
    count = len(set(folders))
    everywhere = len(set(zip(folders, labels, strict=True))) == count * len(set(labels))
    return everywhere and len(folders) > FEW_IMAGES * count
