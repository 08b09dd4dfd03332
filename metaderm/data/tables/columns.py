"""Which column of a user's table is which, by its heading."""

import re
import shlex
from collections.abc import Iterable, Sequence

import pandas as pd

from metaderm.data.options import DataOptions, is_off
from metaderm.data.parts import part_named
from metaderm.data.tables.files import column_key
from metaderm.errors import MetadermError, unknown
from metaderm.text import comma_list, comma_text, name_words


def _with(stems: str, endings: str) -> tuple[str, ...]:
    return tuple(f"{stem} {ending}".strip() for stem in stems.split() for ending in ("", *endings.split()))


_PICTURES = "image images img photo photos picture"
FOLDER_NAMES = (*(f"{picture} folder" for picture in _PICTURES.split()), "folder", "directory")

# For each role, its usual names in ranks. The first rank with a match wins; two in one rank are ambiguous.
USUAL_NAMES: dict[str, list[tuple[str, ...]]] = {
    "image": [
        (*_with(_PICTURES, "path file filename name"), *_with("file", "path name"), "path"),
        (*_with(_PICTURES + " file", "id"), "isic id", "md5hash"),
        FOLDER_NAMES,
    ],
    "label": [
        (
            *_with("label class diagnosis disease", "name"),
            *("labels", "dx", "diagnostic", "condition", "category", "target"),
        ),
        ("choice",),  # Label Studio's
    ],
    "part": [("part", "split", "set", "subset", "partition")],
    "mask": [_with("mask segmentation", "path file filename name")],
}


def header_names(options: DataOptions) -> list[str]:
    """Names by which the header row is recognised."""
    named = [name for role in (*USUAL_NAMES, "group") for name in _named(role, options)]
    usual = [name for ranks in USUAL_NAMES.values() for rank in ranks for name in rank]
    return [*usual, *_with("patient subject case lesion", "id"), *named]


def named_columns(headings: Iterable[str], names: str | Sequence[str]) -> list[str]:
    """The headings that an option names: a single one, which may hold a comma, or several with commas."""
    spelled = {column_key(heading): heading for heading in headings}
    if isinstance(names, str) and column_key(names) in spelled:
        return [spelled[column_key(names)]]
    return [spelled[key] for key in dict.fromkeys(map(column_key, comma_list(names))) if key in spelled]


def check_named_columns(tables: Sequence[pd.DataFrame], options: DataOptions, notes: list[str]) -> None:
    """Refuse an option that names a column which none of the tables has. `notes` say what was passed over."""
    headings = {heading for table in tables for heading in table.columns}
    for role in (*USUAL_NAMES, "group"):
        named = getattr(options, f"{role}_column")
        if not named or (is_off(named) and role not in ("image", "label")):
            continue
        if not tables:
            raise MetadermError(" ".join([f"--{role}-column needs a table, and none was found.", *notes]))
        if column_key(str(named)) not in map(column_key, headings):
            for name in comma_list(named):
                if not named_columns(headings, [name]):
                    raise unknown("column", name, headings)


def candidates(table: pd.DataFrame, role: str, options: DataOptions) -> list[str]:
    """The columns that an option names for the role, or else those with the most usual name for it.

    Args:
        table: a user's table.
        role: a key of `USUAL_NAMES`.
        options: a column that they name for one role has no other.
    """
    if named := getattr(options, f"{role}_column"):
        return named_columns(table.columns, named)
    taken = {column_key(name) for other in (*USUAL_NAMES, "group") for name in _named(other, options)}
    for rank in USUAL_NAMES[role]:
        keys = set(map(column_key, rank)) - taken
        found = [column for column in table.columns if column_key(column) in keys]
        if role == "part":  # 'part' may be a part of the body
            found = [name for name in found if any(map(part_named, set(table[name])))]
        if found:
            return found
    return []


def says_diagnosis(heading: str) -> bool:
    """Whether it is plainly a diagnosis, where 'category' or 'disease group' may be a family of classes."""
    return bool(
        re.fullmatch(r"(.* )?(diagnos\w*|dx|disease|condition|histolog\w*)( name)?", name_words(heading))
    )


def one_column(table: pd.DataFrame, role: str, options: DataOptions, where: str) -> str | None:
    """As `candidates`, for a role that only one column can play. `where` names the table in the error."""
    if len(found := candidates(table, role, options)) > 1:
        raise undecided(found, role, where)
    return found[0] if found else None


def undecided(columns: Sequence[str], role: str, where: str, advice: str = "") -> MetadermError:
    """The error for several columns that could play one role."""
    listed = " and ".join(map(repr, columns))
    return MetadermError(
        f"{where}: {listed} could each be the {role}. Choose one with --{role}-column{advice}."
    )


def typed(columns: Iterable[str]) -> str:
    """Columns as the value of an option, to be pasted into a shell."""
    return shlex.quote(comma_text(columns))


def _named(role: str, options: DataOptions) -> list[str]:
    named = getattr(options, f"{role}_column") or ()
    return [*comma_list(named), named] if isinstance(named, str) else comma_list(named)
