"""What the sources of published datasets share: finding their files, and matching rows to images."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from metaderm.data.catalog import how_to_get
from metaderm.data.folders import is_image, list_files, stem
from metaderm.data.source import ORIGIN
from metaderm.data.tables.files import whole_numbers
from metaderm.errors import MetadermError
from metaderm.text import folded


def not_found(name: str, place: Path, what: str) -> MetadermError:
    state = (
        f"{place} holds no {what}"
        if place.is_dir()
        else f"{place} is not a folder"
        if place.exists()
        else f"{place} does not exist"
    )
    return MetadermError(f"Cannot find {name}: {state}. {how_to_get(name, place)}")


def files_under(folder: Path, place: Path) -> list[str]:
    """The files under `folder`, as paths relative to `place`."""
    prefix = "".join(f"{part}/" for part in folder.relative_to(place).parts)
    return [prefix + file for file in list_files(folder)]


def images_by_stem(files: list[str], bare: Collection[str] = ()) -> dict[str, str]:
    """Images by their lower-case stem. Where a copy holds an image twice, the fuller folder's is used.

    Args:
        files: Relative paths with `/`.
        bare: Lower-case names that mark a file as an image although it has no extension.
    """
    images = [
        (file.rpartition("/")[0], file) for file in files if is_image(file) or stem(file).lower() in bare
    ]
    sizes = Counter(folder for folder, _ in images)
    images.sort(key=lambda image: -sizes[image[0]])
    return {stem(file).lower(): file for _, file in reversed(images)}


def with_files(table: pd.DataFrame, files: list[str | None], place: Path) -> pd.DataFrame:
    """Add each row's file, given relative to `place`, or None."""
    origins = pd.Series([file and f"{place}/{file}" for file in files], table.index, dtype=object)
    return table.assign(image=[file or "" for file in files], **{ORIGIN: origins})


def missing_files(
    name: str, table: pd.DataFrame, path: Path, place: Path, shown: pd.Series | None = None
) -> dict[str, str]:
    """The problem of each row without a file, by id. No file at all is another kind of mistake."""
    absent = table.assign(shown=table["id"] if shown is None else shown)[table[ORIGIN].isna().to_numpy()]
    if len(absent) == len(table):
        raise not_found(name, place, f"image that {path.name} lists")
    return {
        image: f"{file}: the file is missing ({path.name}, row {row})"
        for row, image, file in absent[["id", "shown"]].itertuples()
    }


def require_filled(table: pd.DataFrame, column: str, path: Path, unique: bool = False) -> None:
    if table.empty:
        raise MetadermError(f"{path} has no rows.")
    for row in table.index[table[column] == ""]:
        raise MetadermError(f"{path}, row {row}: {column} is empty.")
    for row in table.index[table[column].duplicated()] if unique else ():
        raise MetadermError(f"{path}, row {row}: {column} {table.at[row, column]!r} is listed twice.")


def skin_types(table: pd.DataFrame, column: str, path: Path) -> pd.Series:
    """The column as plain digits, with -1 for unknown. Empty cells stay empty."""
    filled = table[table[column] != ""]
    digits = pd.Series(whole_numbers(filled, column, path, least=-1), filled.index).astype(str)
    return digits.reindex(table.index, fill_value="")


def known_values(table: pd.DataFrame, column: str, known: Collection[str], path: Path) -> pd.Series:
    """The column as the dataset's authors spell it. Any other value is an error."""
    spelled = {folded(value): value for value in known}
    for row, value in table[column].drop_duplicates().items():
        if folded(value) not in spelled:
            raise MetadermError(f"{path}, row {row}: {column} is {value!r}, not one of {', '.join(known)}.")
    return table[column].map({value: spelled[folded(value)] for value in table[column].unique()})
