"""The options that say how a dataset is read. Imports nothing heavy: `--help` reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from metaderm.config.option import option
from metaderm.errors import MetadermError, check_range, unknown
from metaderm.text import flag

CHOICES = {
    "copies": ("auto", "join", "ignore"),
    "modality": ("both", "clinical", "dermoscopic"),
    "several_labels": ("heaviest", "combined"),
}
# Options that only some datasets read.
READ_BY = {
    "modality": ("derm7pt", "milk10k", "custom"),
    **dict.fromkeys(("image_column", "label_column", "group_column", "part_column"), ("custom",)),
    **dict.fromkeys(("group_pattern", "mask_column", "sheet", "image_root"), ("custom",)),
    **dict.fromkeys(("class_level", "unmarked", "several_labels", "case_column"), ("custom",)),
}


@dataclass(frozen=True)
class DataOptions:
    """Keywords of `load_dataset`. From Python, `head`, `tail` and `where` also take sequences."""

    head: str | None = option("Classes to train on, with commas, or 'rest' for all outside the tail.")
    tail: str | None = option("Classes to test on, with commas, or 'rest' for all outside the head.")
    where: str | None = option("Keep only some rows: 'site=arm|leg,age>=18'.")
    label_map: Path | None = option("A table with columns 'from' and 'to' that merges or drops labels.")
    groups: Path | None = option("A table of images with a 'group' or a patient id, which joins more groups.")
    encoding: str | None = option(
        "The encoding of those tables that are not UTF-8, such as cp1252 or utf-16."
    )
    copies: str = option(
        "Whether copies of a photograph become one group: join, ignore, or auto "
        "(join, except in a complete built-in dataset).",
        "auto",
    )
    skip_bad_images: bool = option("Go on without missing or unreadable images, as a partial copy.", False)
    train_on: str | None = option("Take the head from this dataset instead.")
    train_data: Path | None = option("Where the dataset of --train-on is.")
    modality: str | None = option(
        "derm7pt, milk10k, custom: only clinical or dermoscopic photos, or both, which lets them meet in an "
        "episode. Default: every kind, one in each strict episode; for milk10k's single photos, dermoscopic."
    )
    image_column: str | None = option("custom: the column of image files or folders, or several with commas.")
    label_column: str | None = option(
        "custom: the column of diagnoses, or one column for each class, with commas."
    )
    class_level: int | None = option(
        "custom: take the classes from the folders at this depth, counted from 1."
    )
    unmarked: str | None = option("custom: with one column for each class, the class of rows without a mark.")
    several_labels: str | None = option(
        "custom: for an image with several diagnoses, take the 'heaviest', or make a 'combined' class. "
        "Default: list it as a problem."
    )
    group_column: str | None = option(
        "custom: the columns of patients, cases or lesions, with commas, or 'none'."
    )
    group_pattern: str | None = option(
        r"custom: a regular expression that finds the patient in an image's path, as in '(\d+)_', or 'none'."
    )
    case_column: str | None = option(
        "custom: the column of lesions for --unit case, or 'group' if each group is one lesion."
    )
    part_column: str | None = option("custom: the column that says train, validation or test, or 'none'.")
    mask_column: str | None = option("custom: the column of lesion masks, or 'none'.")
    sheet: str | None = option("custom: the sheet of an xlsx file.")
    image_root: Path | None = option("custom: the folder of images, if not the table's.")

    def __post_init__(self) -> None:
        if self.train_data and not self.train_on:
            raise MetadermError("--train-data needs --train-on, the name of that dataset.")
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (*choices, getattr(DataOptions, name)):
                raise unknown(flag(name), getattr(self, name), choices)
        if self.class_level is not None:
            check_range("class_level", self.class_level, 1, 100)
            if self.label_column:
                raise MetadermError("Give only one of --class-level and --label-column.")
        check_encoding(self.encoding)


def check_encoding(encoding: str | None) -> None:
    try:
        b" ".decode(encoding or "utf-8", "ignore")
    except (LookupError, ValueError) as error:
        raise MetadermError(f"--encoding {encoding} is not known. Try cp1252, latin-1 or utf-16.") from error


def is_off(column: str | Sequence[str] | None) -> bool:
    """Whether the value of an option such as --part-column is 'none'."""
    return isinstance(column, str) and column.lower() == "none"


def changed(options: Mapping[str, Any], defaults: type = DataOptions) -> dict[str, Any]:
    """Those that are not at their defaults."""
    return {name: value for name, value in options.items() if value != getattr(defaults, name, None)}
