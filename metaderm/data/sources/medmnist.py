"""Any 2D single-label file in MedMNIST's layout (Yang et al., 2023)."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from metaderm.data.folders import nearest, only
from metaderm.data.options import DataOptions
from metaderm.data.source import NO_GROUP_IDS, Source
from metaderm.data.sources.arrays import array_table
from metaderm.data.sources.published import not_found
from metaderm.errors import MetadermError

MAX_BYTES = 4 << 30
_PARTS = {"train": "train", "val": "validation", "test": "test"}


def read(place: Path, options: DataOptions) -> Source:
    found = [place] if place.is_file() else nearest(place, lambda name: name.endswith(".npz"))
    if not found:
        raise not_found("medmnist", place, ".npz file")
    path = only(found, "a .npz file")
    arrays = _arrays(path)
    tables = []
    for key, part in _PARTS.items():
        images, labels = arrays[f"{key}_images"], arrays[f"{key}_labels"]
        if images.ndim < 3 or images.shape[3:] not in ((), (1,), (3,)):
            raise MetadermError(
                f"{path}: {key}_images has the shape {images.shape}. Only 2D images are read."
            )
        if labels.shape not in ((len(images),), (len(images), 1)):
            raise MetadermError(
                f"{path}: {key}_labels has the shape {labels.shape}. Each of the {len(images):,} images "
                "needs exactly one label; multi-label files are not read."
            )
        tables.append(array_table(images, labels.ravel(), prefix=f"{key}/").assign(part=part))
    table = pd.concat(tables, ignore_index=True)
    train, validation, test = (tuple(sorted(set(part["label"]))) for part in tables)
    if not (train and test) or len(train + validation + test) > table["label"].nunique():
        return Source("medmnist", table, caveats=(NO_GROUP_IDS,))
    # The parts divide the classes here, so they cannot also divide each class's images.
    rule = "the file's train classes are the head and its test classes the tail"
    return Source(
        "medmnist",
        table.assign(part=""),
        head=train,
        tail=test,
        split_rule=rule,
        validation=validation,
        caveats=(NO_GROUP_IDS,),
    )


def _arrays(path: Path) -> dict[str, np.ndarray]:
    names = [f"{part}_{kind}" for part in _PARTS for kind in ("images", "labels")]
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise MetadermError(
                    f"{path} unpacks to more than {MAX_BYTES >> 30} GB, the limit for arrays."
                )
        with np.load(path, allow_pickle=False) as arrays:
            if absent := [name for name in names if name not in arrays]:
                raise MetadermError(f"{path} is not in MedMNIST's layout: it lacks {', '.join(absent)}.")
            return {name: arrays[name] for name in names}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise MetadermError(f"{path} is not a readable .npz file of plain arrays: {error}.") from error
