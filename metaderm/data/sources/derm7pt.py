"""Derm7pt (Kawahara et al., 2019): a clinical and a dermoscopic image of each case."""

from pathlib import Path

import pandas as pd

from metaderm.data.folders import is_image, nearest, only
from metaderm.data.options import DataOptions
from metaderm.data.source import LESION, Source
from metaderm.data.sources.published import (
    files_under,
    known_values,
    missing_files,
    not_found,
    require_filled,
    with_files,
)
from metaderm.data.tables.files import read_table, whole_numbers
from metaderm.errors import MetadermError
from metaderm.text import some

HEAD = (
    "clark nevus",
    "melanoma (less than 0.76 mm)",
    "reed or spitz nevus",
    "melanoma (in situ)",
    "melanoma (0.76 to 1.5 mm)",
    "seborrheic keratosis",
    "basal cell carcinoma",
    "dermal nevus",
    "vascular lesion",
    "blue nevus",
    "melanoma (more than 1.5 mm)",
    "lentigo",
    "dermatofibroma",
)
TAIL = ("congenital nevus", "melanosis", "combined nevus", "recurrent nevus", "melanoma metastasis")
UNUSED = ("miscellaneous", "melanoma")
CASES = 1011
FILES = {"both": 2013, "clinical": CASES, "dermoscopic": CASES}
BORDER = 25 / 512  # the black frame that the authors' loader cuts off
_COLUMNS = {"dermoscopic": "derm", "clinical": "clinic"}
_PARTS = {"train": "train_indexes.csv", "validation": "valid_indexes.csv", "test": "test_indexes.csv"}
_ATTRIBUTES = (
    "seven_point_score",
    "pigment_network",
    "streaks",
    "pigmentation",
    "regression_structures",
    "dots_and_globules",
    "blue_whitish_veil",
    "vascular_structures",
    "level_of_diagnostic_difficulty",
    "elevation",
    "location",
    "sex",
    "management",
)


def read(place: Path, options: DataOptions) -> Source:
    if not (found := nearest(place, "meta.csv".__eq__)):
        raise not_found("derm7pt", place, "meta/meta.csv")
    path = only(found, "Derm7pt's meta.csv")
    meta = read_table(
        path, ("case_num", "diagnosis", *_COLUMNS.values()), _ATTRIBUTES, encoding=options.encoding
    )
    require_filled(meta, "case_num", path, unique=True)
    numbers = pd.Series(whole_numbers(meta, "case_num", path), meta.index)
    cases = meta[[name for name in _ATTRIBUTES if name in meta]].assign(
        label=known_values(meta, "diagnosis", HEAD + TAIL + UNUSED, path),
        group=numbers.map("case-{:04d}".format),
        # The index files count rows from 0. Case numbers say the same, and survive sorting.
        part=_parts(path.parent, numbers - 1, options.encoding),
    )
    modality = options.modality or "both"
    views = [
        cases.assign(
            id=cases["group"] + f"-{kind}",
            modality=kind,
            file=meta[column].str.replace("\\", "/").str.lower(),
        )
        for kind, column in _COLUMNS.items()
        if modality in ("both", kind)
    ]
    # Nine cases have no clinical image, and name the dermoscopic one twice.
    table = pd.concat(views).drop_duplicates(["group", "file"])

    # The table and the folders disagree on case: it says FCl/ for FCL/.
    files = files_under(place if path.parent == place else path.parent.parent, place)
    images = {"/".join(file.lower().split("/")[-2:]): file for file in files if is_image(file)}
    names = table.pop("file")
    table = with_files(table, [images.get(name) for name in names], place)
    named = {*meta["derm"].str.lower(), *meta["clinic"].str.lower(), *names}
    return Source(
        "derm7pt",
        table.assign(**{LESION: table["group"]}),
        head=HEAD,
        tail=TAIL,
        split_rule="Mahajan et al. (2020): the 13 largest diagnoses are the head and 5 rare ones the tail",
        families={label: "melanoma" for label in HEAD if label.startswith("melanoma")},
        caveats=() if modality == "both" else (f"{modality} images only",),
        missing=missing_files("derm7pt", table, path, place, names),
        unlisted=tuple(file for name, file in images.items() if name not in named),
        full_count=FILES[modality],
        full_side=400,
        border=BORDER,
    )


def _parts(folder: Path, rows: pd.Series, encoding: str | None) -> pd.Series:
    """The official part of each of these rows of the original table, counted from 0."""
    parts: dict[int, str] = {}
    for part, name in _PARTS.items():
        path = folder / name
        listed = read_table(path, ("indexes",), encoding=encoding)
        require_filled(listed, "indexes", path)
        for line, index in zip(listed.index, whole_numbers(listed, "indexes", path).tolist(), strict=True):
            if parts.setdefault(index, part) != part:
                raise MetadermError(f"{path}, row {line}: {index} is also in the {parts[index]} part.")
    if absent := sorted(set(rows) - parts.keys()):
        raise MetadermError(f"{folder}: none of {', '.join(_PARTS.values())} lists {some(absent)}.")
    return rows.map(parts)
