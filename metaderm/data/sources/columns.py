"""Which column of a user's table is which."""

from dataclasses import dataclass

import pandas as pd

from metaderm.data.options import DataOptions
from metaderm.data.tables.files import column_key, find_column
from metaderm.errors import MetadermError
from metaderm.text import comma_list, folded


def _with(stems: str, endings: str) -> tuple[str, ...]:
    return tuple(f"{stem} {ending}".strip() for stem in stems.split() for ending in ("", *endings.split()))


_PICTURES = "image images img photo photos picture"

# For each role, its usual names in ranks. The first rank with a match wins; two in one rank are ambiguous.
USUAL_NAMES: dict[str, list[tuple[str, ...]]] = {
    "image": [
        (*_with(_PICTURES, "path file filename name"), *_with("file", "path name"), "path"),
        (*_with(_PICTURES + " file", "id"), "isic id", "md5hash"),
        (*_with(_PICTURES, "folder"), "folder", "directory"),
    ],
    "label": [
        (
            *_with("label class diagnosis disease", "name"),
            "labels",
            "dx",
            "diagnostic",
            "condition",
            "category",
            "target",
        )
    ],
    "part": [("part", "split", "set", "subset", "partition")],
    "mask": [_with("mask segmentation", "path file filename name")],
}
PARTS = {
    "": "",
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Columns:
    image: str
    label: str
    part: str | None
    mask: str | None


def header_names(options: DataOptions) -> list[str]:
    """Names by which the header row is recognised."""
    named = [name for role in USUAL_NAMES if (name := getattr(options, f"{role}_column"))]
    usual = [name for ranks in USUAL_NAMES.values() for rank in ranks for name in rank]
    return [
        *usual,
        *_with("patient subject case lesion", "id"),
        *named,
        *comma_list(options.group_column or ()),
    ]


def candidates(table: pd.DataFrame, role: str, options: DataOptions) -> list[str]:
    """The columns that could play the role."""
    named = getattr(options, f"{role}_column")
    taken = {column_key(getattr(options, f"{other}_column") or "") for other in USUAL_NAMES if other != role}
    taken |= set(map(column_key, comma_list(options.group_column or ())))
    for rank in [(named,)] if named else USUAL_NAMES[role]:
        keys = {column_key(name) for name in rank} - (set() if named else taken)
        found = [column for column in table.columns if column_key(column) in keys]
        if role == "part" and not named:  # 'part' may be a part of the body
            found = [name for name in found if any(PARTS.get(folded(cell)) for cell in set(table[name]))]
        if found:
            return found
    return []


def choose_columns(table: pd.DataFrame, options: DataOptions, where: str) -> Columns:
    def choose(role: str) -> str | None:
        named, found = getattr(options, f"{role}_column"), candidates(table, role, options)
        if len(found) > 1:
            listed = " and ".join(map(repr, found))
            raise MetadermError(
                f"{where}: {listed} could each be the {role}. Choose one with --{role}-column."
            )
        if named and not found and named.lower() != "none":
            find_column(table, named)
        return found[0] if found else None

    def require(role: str) -> str:
        if column := choose(role):
            return column
        listed = ", ".join(map(repr, table.columns[:30]))
        raise MetadermError(
            f"{where}: none of {listed} is a usual name for the {role}. Name it with --{role}-column."
        )

    return Columns(require("image"), require("label"), choose("part"), choose("mask"))
