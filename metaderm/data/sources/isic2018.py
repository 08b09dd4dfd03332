"""ISIC 2018 Task 3 (HAM10000), in the challenge's layout or in Kaggle's and Dataverse's."""

from pathlib import Path

import pandas as pd

from metaderm.data.folders import nearest, only, stem
from metaderm.data.options import DataOptions
from metaderm.data.source import LESION, MASK, NO_GROUP_IDS, Source
from metaderm.data.sources.published import (
    files_under,
    images_by_stem,
    known_values,
    missing_files,
    not_found,
    require_filled,
    with_files,
)
from metaderm.data.tables.files import read_table
from metaderm.errors import MetadermError

HEAD, TAIL = ("NV", "MEL", "BKL", "BCC"), ("AKIEC", "VASC", "DF")
TRUTH = "ISIC2018_Task3_Training_GroundTruth.csv"
GROUPINGS = "ISIC2018_Task3_Training_LesionGroupings.csv"
METADATA = ("HAM10000_metadata.csv", "HAM10000_metadata", "HAM10000_metadata.tab")
_ATTRIBUTES = ("dx_type", "age", "sex", "localization", "dataset")


def read(place: Path, options: DataOptions) -> Source:
    marks = {name.lower() for name in (TRUTH, TRUTH.removesuffix(".csv"), *METADATA)}
    if not (found := nearest(place, marks.__contains__)):
        raise not_found("isic2018", place, f"{TRUTH} or {METADATA[0]}")
    files = files_under(only([path.parent for path in found], "ISIC 2018"), place)
    others = {file.rpartition("/")[2].lower(): file for file in files if not file.endswith((".jpg", ".png"))}

    def find(*names: str) -> Path | None:
        return next((place / others[name.lower()] for name in names if name.lower() in others), None)

    truth, groupings, metadata = find(TRUTH), find(GROUPINGS), find(*METADATA)
    encoding = options.encoding
    if truth:
        path, table = truth, _ground_truth(truth, encoding)
        if metadata:
            table = table.join(_metadata(metadata, encoding).drop(columns="label").set_index("id"), on="id")
    elif metadata:
        path, table = metadata, _metadata(metadata, encoding)
    else:
        raise not_found("isic2018", place, TRUTH)
    if groupings:
        lesions = _by_image(groupings, encoding, "image", ("lesion_id",)).set_index("id")["lesion_id"]
        table["group"] = table["id"].map(lesions[lesions != ""]).fillna(table.get("group", ""))
    table = table.assign(group=table.get("group", "")).fillna("")

    images = images_by_stem(files)
    names = [image.lower() for image in table["id"]]
    table = with_files(table, [images.pop(name, None) for name in names], place)
    masks = [images.pop(f"{name}_segmentation", None) for name in names]
    table[MASK] = pd.Series([mask and f"{place}/{mask}" for mask in masks], table.index, dtype=object)
    ungrouped = int((table["group"] == "").sum())
    return Source(
        "isic2018",
        table.assign(**{LESION: table["group"]}),
        head=HEAD,
        tail=TAIL,
        split_rule="Mahajan et al. (2020): the 4 largest classes are the head and the 3 smallest the tail",
        missing_groups=(
            f"{ungrouped:,} ISIC images have no lesion id, so a lesion could be support and query. "
            f"Put the complete {GROUPINGS} or {METADATA[0]} in the data folder, or use --protocol imagewise."
            if ungrouped
            else ""
        ),
        caveats=(NO_GROUP_IDS,) if ungrouped else (),
        missing=missing_files("isic2018", table, path, place),
        unlisted=tuple(sorted(images.values())),
        full_count=10_015,
        full_side=450,
    )


def _by_image(
    path: Path, encoding: str | None, image: str, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> pd.DataFrame:
    table = read_table(path, (image, *required), optional, encoding=encoding)
    table[image] = [stem(name).upper() for name in table[image]]
    require_filled(table, image, path, unique=True)
    return table.rename(columns={image: "id"})


def _ground_truth(path: Path, encoding: str | None) -> pd.DataFrame:
    classes = [*HEAD, *TAIL]
    table = _by_image(path, encoding, "image", tuple(classes))
    cells = table[classes].to_numpy()
    codes, spellings = pd.factorize(cells.ravel())
    numbers = pd.to_numeric([text.replace(",", ".") for text in spellings], errors="coerce")
    marks = numbers[codes].reshape(cells.shape)
    for row in table.index[((marks == 1).sum(1) != 1) | ((marks == 0).sum(1) != len(classes) - 1)]:
        raise MetadermError(f"{path}, row {row}: expected 1 for one class and 0 for the others.")
    return table[["id"]].assign(label=[classes[index] for index in marks.argmax(1)])


def _metadata(path: Path, encoding: str | None) -> pd.DataFrame:
    table = _by_image(path, encoding, "image_id", ("dx",), ("lesion_id", *_ATTRIBUTES))
    table = table.assign(label=known_values(table, "dx", HEAD + TAIL, path), group=table.get("lesion_id", ""))
    columns = ["id", "label", "group", *(name for name in _ATTRIBUTES if name in table)]
    return table[columns].rename(columns={"dataset": "source"})
