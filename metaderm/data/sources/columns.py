"""Which column of a user's table is which."""

import re
from dataclasses import dataclass

import pandas as pd

from metaderm.data.names import folded
from metaderm.data.options import DataOptions
from metaderm.data.tables import column_key, find_column
from metaderm.errors import MetadermError


def _with(stems: str, endings: str) -> tuple[str, ...]:
    return tuple(f"{stem} {ending}".strip() for stem in stems.split() for ending in ("", *endings.split()))


_PICTURES = "image images img photo photos picture"
_NUMBERED = "id no nr num number code #"
_LIKE_AN_ID = re.compile(r"((?<![a-z])(?i:id|no|nr|num|number)|#|(?<=[a-z])I[dD])\W*$")
MAX_GROUP_ROWS = 50  # a column whose values have more rows each, on average, is not taken for patients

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
    "group": [
        (*_with("patient subject participant person", _NUMBERED), "pat id", "pt id", "pid", "mrn"),
        ("patient name",),
        _with("group", "id"),
        _with("case", _NUMBERED),
        _with("visit", _NUMBERED),
        _with("lesion", _NUMBERED),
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
    group: str | None
    part: str | None
    mask: str | None


def header_names(options: DataOptions) -> list[str]:
    """Names by which the header row is recognised."""
    named = [name for role in USUAL_NAMES if (name := getattr(options, f"{role}_column"))]
    return [*(name for ranks in USUAL_NAMES.values() for rank in ranks for name in rank), *named]


def candidates(table: pd.DataFrame, role: str, options: DataOptions) -> list[str]:
    """The columns that could play the role."""
    named = getattr(options, f"{role}_column")
    taken = {column_key(getattr(options, f"{other}_column") or "") for other in USUAL_NAMES if other != role}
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

    columns = Columns(require("image"), require("label"), choose("group"), choose("part"), choose("mask"))
    if not (columns.group or options.group_column or options.groups):
        _refuse_possible_groups(table, columns, where)
    return columns


def _refuse_possible_groups(table: pd.DataFrame, columns: Columns, where: str) -> None:
    """To pass over patient ids with an unusual heading would put one patient in support and queries."""
    least = max(table[columns.label].nunique(), len(table) / MAX_GROUP_ROWS)
    for name in table.columns.difference([columns.image, columns.label], sort=False):
        cells = table[name][table[name] != ""]
        if _LIKE_AN_ID.search(name) and least < cells.nunique() < len(cells):
            raise MetadermError(
                f"{where}: {name!r} may tell patients or lesions apart. If so, name it with --group-column. "
                "If not, add --group-column none."
            )
