"""The options that say how a dataset is read. Imports nothing heavy: `--help` reads them."""

# ruff: noqa: RUF009 - `_option` returns a dataclass field

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from metaderm.errors import MetadermError, unknown

CHOICES = {"copies": ("auto", "join", "ignore"), "modality": ("both", "clinical", "dermoscopic")}
# Options that only one dataset reads.
READ_BY = {
    "modality": "derm7pt",
    **dict.fromkeys(("image_column", "label_column", "group_column", "part_column", "mask_column"), "custom"),
    **dict.fromkeys(("sheet", "image_root"), "custom"),
}


def _option(text: str, default: Any = None) -> Any:
    return field(default=default, metadata={"help": text, "rich_help_panel": "Dataset"})


@dataclass(frozen=True)
class DataOptions:
    """Keywords of `load_dataset`. From Python, `head`, `tail` and `where` also take sequences."""

    head: str | None = _option("Classes to train on, with commas, or 'rest' for all outside the tail.")
    tail: str | None = _option("Classes to test on, with commas, or 'rest' for all outside the head.")
    where: str | None = _option("Keep only some rows: 'site=arm|leg,age>=18'.")
    label_map: Path | None = _option("A table with columns 'from' and 'to' that merges or drops labels.")
    groups: Path | None = _option("A table with columns 'image' and 'group' that joins more groups.")
    copies: str = _option(
        "Whether copies of a photograph become one group: join, ignore, or auto "
        "(join, except in a complete built-in dataset).",
        "auto",
    )
    skip_bad_images: bool = _option("Go on without missing or unreadable images, as a partial copy.", False)
    train_on: str | None = _option("Take the head from this dataset instead.")
    train_data: Path | None = _option("Where the dataset of --train-on is.")
    modality: str = _option("derm7pt: both, clinical or dermoscopic images.", "both")
    image_column: str | None = _option("custom: the column of image files or folders.")
    label_column: str | None = _option("custom: the column of diagnoses.")
    group_column: str | None = _option("custom: the column of patients, cases or lesions, or 'none'.")
    part_column: str | None = _option("custom: the column that says train, validation or test, or 'none'.")
    mask_column: str | None = _option("custom: the column of lesion masks, or 'none'.")
    sheet: str | None = _option("custom: the sheet of an xlsx file.")
    image_root: Path | None = _option("custom: the folder of images, if not the table's.")

    def __post_init__(self) -> None:
        if self.train_data and not self.train_on:
            raise MetadermError("--train-data needs --train-on, the name of that dataset.")
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise unknown(f"--{name}", getattr(self, name), choices)
