"""A user's labelled examples: reading them, adding them to saved ones, and finding the nearest."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metaderm.data.folders import is_image, list_files
from metaderm.data.labels import one_spelling
from metaderm.data.layout.locator import Locator
from metaderm.data.load import labelled_images
from metaderm.data.parts import PARTS
from metaderm.data.tables.files import TABLE_SUFFIXES
from metaderm.errors import MetadermError
from metaderm.learners.few_shot import FittedModel
from metaderm.learners.support import Support
from metaderm.learners.task import cosines
from metaderm.models.model import Model
from metaderm.predict.prediction import Neighbour
from metaderm.predict.unlike import same_images
from metaderm.progress import note
from metaderm.text import file_text, folded, some

MAX_SUPPORT = 5000
NEAREST = 3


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
    share = len(new) / (len(new) + len(kept))
    return Support(
        new.names + kept.names,
        labels + kept.labels,
        np.append(new.groups, new.groups.max() + 1 + kept.groups),
        {name: torch.cat([values, kept.features[name]]) for name, values in new.features.items()},
        {kind: share * new.plain[kind] + (1 - share) * kept.plain[kind] for kind in new.plain},
    )


def nearest_examples(model: Model, embeddings: Tensor) -> list[list[Neighbour]]:
    """For each of the encoder's embeddings [N, D], the most similar support images, if the model has any."""
    if not isinstance(model, FittedModel):
        return [[] for _ in embeddings]
    names, labels = model.info.support_names, model.info.support_labels
    similarities, places = cosines(model.space(embeddings), model.space(model.reference)).topk(
        min(NEAREST, len(names))
    )
    return [
        [Neighbour(names[at], labels[at], round(value, 4)) for at, value in zip(near, values, strict=True)]
        for near, values in zip(places.tolist(), similarities.tolist(), strict=True)
    ]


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
    images = Locator(place).photographs(filter(is_image, files)) if files else []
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
