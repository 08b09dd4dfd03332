"""A user's labelled examples: reading them, and adding them to saved ones."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from metaderm.data.folders import is_image, list_files
from metaderm.data.labels import one_spelling
from metaderm.data.layout.locator import Locator
from metaderm.data.load import labelled_images
from metaderm.data.parts import PARTS
from metaderm.data.tables.files import TABLE_SUFFIXES
from metaderm.errors import MetadermError
from metaderm.learners.support import Support
from metaderm.predict.photos import Images, folder_cases, named_cases, places_of
from metaderm.predict.unlike import same_images
from metaderm.progress import note
from metaderm.text import file_text, folded, some

MAX_SUPPORT = 5000


def joined_to_saved(new: Support, saved: Support) -> Support:
    """The new examples, followed by the saved ones that are not among them, in the saved spelling."""
    spelling = one_spelling([*saved.labels, *new.labels])
    saved_spelling = {spelling[label]: label for label in saved.labels}
    labels = [saved_spelling.get(spelling[label], spelling[label]) for label in new.labels]
    same = same_images(saved.features["embeddings"], new.features["embeddings"])
    agree = np.equal.outer(np.array(saved.labels, object), np.array(labels, object))
    repeated = (same & agree).any(1)
    if len(conflicts := np.flatnonzero((same & ~agree).any(1) & ~repeated)):
        names = some(saved.names[at] for at in conflicts)
        note(f"Given again under another label, so now examples of both classes: {names}.")
    if repeated.all():
        return replace(new, labels=labels)
    kept = saved.take(np.flatnonzero(~repeated))
    if "images" in new.features:
        raise MetadermError(
            "This learner trains its network on the support images, and a saved classifier holds no pixels. "
            f"To add to it, give its earlier images again ({some(kept.names)}), as in "
            "--support EARLIER --support MORE."
        )
    cases = np.append(new.case_numbers, len(new) + kept.case_numbers)
    share = len(new) / (len(new) + len(kept))
    return Support(
        new.names + kept.names,
        labels + kept.labels,
        np.append(new.groups, new.groups.max() + 1 + kept.groups),
        {name: torch.cat([values, kept.features[name]]) for name, values in new.features.items()},
        {kind: share * new.plain[kind] + (1 - share) * kept.plain[kind] for kind in new.plain},
        cases=None if new.cases is None and kept.cases is None else pd.factorize(cases)[0],
        files=[part.file(row) for part in (new, kept) for row in range(len(part))],
    )


def check_support(labels: Sequence[str]) -> None:
    if len(set(labels)) < 2 or len(labels) > MAX_SUPPORT:
        raise MetadermError(
            f"A support set needs at least 2 classes and at most {MAX_SUPPORT:,} images; "
            f"this one has {len(set(labels))} and {len(labels):,}."
        )


def texts(values: Sequence[Any] | None, count: int, kind: str = "label") -> list[str]:
    if values is None or len(values) != count:
        raise MetadermError(f"Give one {kind} for each of the {count} support images.")
    return [str(value) for value in values]


def support_table(
    images: Images,
    labels: Sequence[Any] | None,
    groups: Sequence[Any] | None,
    classes: Collection[str],
    unit: str,
    options: dict[str, Any],
) -> pd.DataFrame:
    """The `path`, `image`, `label` and `group` of each photo of `Classifier.fit`, and any `case`."""
    places = places_of(images)
    if labels is None and places and all(map(_holds_labels, places)):
        table = read_support([Path(place).expanduser() for place in places], classes, options)
        if groups is not None:
            table["group"] = texts(groups, len(table), "group")
        if unit == "case" and not table["case"].any():
            note(
                "Each example is a case of one photo. To join photos, give each lesion a folder in that of "
                "its class, or name a table's column of lesions with --case-column."
            )
        return table if unit == "case" else table.drop(columns="case")
    cases = named_cases(places)
    joins = [""] * len(cases) if groups is None else texts(groups, len(cases), "group")
    rows = [
        (file, file_text(str(file)), label, group, str(number))
        for number, (case, label, group) in enumerate(
            zip(cases, texts(labels, len(cases)), joins, strict=True)
        )
        for file in case
    ]
    table = pd.DataFrame(rows, columns=["path", "image", "label", "group", "case"])
    return table if unit == "case" or len(rows) > len(cases) else table.drop(columns="case")


def _holds_labels(place: object) -> bool:
    return isinstance(place, str | Path) and not is_image(Path(place).name)


def read_support(places: Sequence[Path], classes: Collection[str], options: dict[str, Any]) -> pd.DataFrame:
    """The `path`, `image`, `label`, `group` and `case` of the images in tables, or in class folders.

    Where there are other examples, of `classes` or in another place, a folder may hold a single class.
    """
    tables = []
    for place in places:
        table = _single_class(place, classes) if classes or len(places) > 1 else None
        table = labelled_images(place, **{"group_column": None} | options) if table is None else table
        tables.append(table if table["case"].any() else table.assign(case=_lesion_folders(place, table)))
    table = pd.concat(tables, keys=range(len(tables)), names=["place"]).reset_index("place")
    # An image without a group goes by its own name, which an image in another place may share.
    groups = table["place"].astype(str) + "/" + table["group"]
    cases = (table["place"].astype(str) + "/" + table["case"]).where(table["case"] != "", "")
    return table.assign(label=table["label"].map(one_spelling(table["label"])), group=groups, case=cases)


def _lesion_folders(place: Path, table: pd.DataFrame) -> list[str]:
    """In class folders, each image's own folder below that of its class, or ""."""
    if not place.is_dir() or _has_table(list_files(place)):
        return [""] * len(table)
    return [
        folder if folded(label) in map(folded, Path(image).parts[:-2]) else ""
        for folder, label, image in zip(
            folder_cases(list(table["path"])), table["label"], table["image"], strict=True
        )
    ]


def _has_table(files: Sequence[str]) -> bool:
    return any(file.lower().endswith(TABLE_SUFFIXES) for file in files)


def _single_class(place: Path, classes: Collection[str]) -> pd.DataFrame | None:
    """CLASS/IMAGE, or CLASS/GROUP/IMAGE for a known class. Else the one folder is a wrapper of classes."""
    files = list_files(place) if place.is_dir() else []
    images = Locator(place).photographs(filter(is_image, files)) if files else []
    parts = [file_text(image).split("/") for image in images]
    if len({path[0] for path in parts}) != 1 or _has_table(files):
        return None
    known, (top, *_) = set(map(folded, classes)), parts[0]
    if min(map(len, parts)) != 2 and folded(top) not in known:
        if known and folded(top) not in PARTS and known.isdisjoint(folded(path[1]) for path in parts):
            raise MetadermError(
                f"{place / top} may be one new class with a folder for each patient, or hold new classes. "
                f"For one class, list its images in a table. For several, give --support {place / top}."
            )
        return None
    rows = [
        (place / image, "/".join(path), path[0].strip(), path[1])
        for image, path in zip(images, parts, strict=True)
    ]
    return pd.DataFrame(rows, columns=["path", "image", "label", "group"]).assign(case="")
