"""The labelled examples that a few-shot classifier is fitted to."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from metaderm.data.folders import is_image, list_files
from metaderm.data.labels import one_spelling
from metaderm.data.load import labelled_images
from metaderm.data.sources.columns import PARTS
from metaderm.data.tables.files import TABLE_SUFFIXES
from metaderm.errors import MetadermError
from metaderm.predict.unlike import Reference, same_images
from metaderm.progress import note
from metaderm.text import file_text, folded, some

MAX_SUPPORT = 5000


@dataclass(frozen=True)
class Support:
    images: list[str]  # their names
    labels: list[str]
    reference: Reference  # their embeddings and groups

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> Self:
        """Groups are numbered afresh, so that a saved file holds no patient ids."""
        embeddings, groups = self.reference.embeddings[rows], self.reference.groups[rows]
        reference = Reference(embeddings, pd.factorize(groups)[0], self.reference.plain)
        return type(self)([self.images[at] for at in rows], [self.labels[at] for at in rows], reference)

    def after(self, saved: Self) -> Self:
        """These examples, followed by the saved ones that are not among them, in the saved spelling."""
        spelling = one_spelling([*saved.labels, *self.labels])
        saved_spelling = {spelling[label]: label for label in saved.labels}
        labels = [saved_spelling.get(spelling[label], spelling[label]) for label in self.labels]
        same = same_images(saved.reference.embeddings, self.reference.embeddings)
        agree = np.equal.outer(np.array(saved.labels, object), np.array(labels, object))
        repeated = (same & agree).any(1)
        if len(conflicts := np.flatnonzero((same & ~agree).any(1) & ~repeated)):
            names = some(saved.images[at] for at in conflicts)
            note(f"Given again under another label, so now examples of both classes: {names}.")
        if repeated.all():
            return type(self)(self.images, labels, self.reference)
        kept = saved.take(np.flatnonzero(~repeated))
        ours, theirs, share = self.reference, kept.reference, len(self) / (len(self) + len(kept))
        reference = Reference(
            torch.cat([ours.embeddings, theirs.embeddings]),
            np.append(ours.groups, ours.groups.max() + 1 + theirs.groups),
            {kind: share * ours.plain[kind] + (1 - share) * theirs.plain[kind] for kind in ours.plain},
        )
        return type(self)(self.images + kept.images, labels + kept.labels, reference)


def check_support(labels: Sequence[str]) -> None:
    if len(set(labels)) < 2 or len(labels) > MAX_SUPPORT:
        raise MetadermError(
            f"A support set needs at least 2 classes and at most {MAX_SUPPORT:,} images; "
            f"this one has {len(set(labels))} and {len(labels):,}."
        )


def read_support(places: Sequence[Path], classes: Collection[str], options: dict[str, Any]) -> pd.DataFrame:
    """The `path`, `image`, `label` and `group` of the images in tables, or in folders of class folders.

    Where there are other examples, of `classes` or in another place, a folder may hold a single class.
    """
    tables = []
    for place in places:
        table = _single_class(place, classes) if classes or len(places) > 1 else None
        tables.append(labelled_images(place, **{"group_column": None} | options) if table is None else table)
    table = pd.concat(tables, keys=range(len(tables)), names=["place"]).reset_index("place")
    # An image without a group goes by its own name, which an image in another place may share.
    groups = table["place"].astype(str) + "/" + table["group"]
    return table.assign(label=table["label"].map(one_spelling(table["label"])), group=groups)


def _single_class(place: Path, classes: Collection[str]) -> pd.DataFrame | None:
    """CLASS/IMAGE, or CLASS/GROUP/IMAGE for a known class. Else the one folder is a wrapper of classes."""
    files = list_files(place) if place.is_dir() else []
    images = [file for file in files if is_image(file)]
    parts = [file_text(image).split("/") for image in images]
    if len({path[0] for path in parts}) != 1 or any(file.lower().endswith(TABLE_SUFFIXES) for file in files):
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
    return pd.DataFrame(rows, columns=["path", "image", "label", "group"])
