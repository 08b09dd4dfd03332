"""Embeddings that were computed elsewhere, such as a dermatology foundation model's."""

import re
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from metaderm.backbones.base import Lookup
from metaderm.backbones.foreign_columns import foreign_columns
from metaderm.data.dataset import Dataset
from metaderm.data.folders import stem
from metaderm.data.tables.columns import USUAL_NAMES
from metaderm.data.tables.files import column_key, find_column, numbers, read_table
from metaderm.episodes.split import Fold
from metaderm.errors import MetadermError
from metaderm.store.hashes import file_hash
from metaderm.text import counted, some

_DECIMAL_COMMA = re.compile(r"^[+-]?0?,|,(?!\d{3}(,|$))")


@dataclass(frozen=True)
class EmbeddingTable(Lookup):
    """table:FILE is a table of embeddings computed elsewhere: CSV, xlsx, Parquet, npz and the like."""

    family: ClassVar[str] = "table"

    table: Path = Path()
    pretraining: str = "undeclared"

    @classmethod
    def named(cls, argument: str) -> Self:
        if not Path(argument).is_file():
            raise MetadermError(
                f"There is no table of embeddings at {argument}. Write --backbone table:FILE."
            )
        return cls(table=Path(argument))

    def content(self) -> str:
        if self.tune or self.lora or self.views > 1 or self.zooms != (1.0,):
            raise MetadermError(
                f"{self.table} holds finished embeddings: tune, lora, views and zooms cannot apply."
            )
        return file_hash(self.table)

    def lookup(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        images, embeddings = dataset.table["image"].iloc[rows], self._embeddings(dataset)
        values, rows = embeddings.values, self._places(embeddings.images, images)
        if (rows < 0).any():
            lacking = images[rows < 0]
            raise MetadermError(
                f"{self.table} has no embedding for {counted(len(lacking), 'image')}: {some(lacking)}."
            )
        if not (finite := np.isfinite(values[rows]).all(1)).all():
            raise MetadermError(f"{self.table}: the embedding of {some(images[~finite])} is not finite.")
        return values[rows]

    def check_unseen(self, dataset: Dataset, fold: Fold) -> None:
        """A column of row numbers, ids or labels would give the classes away."""
        embeddings = self._embeddings(dataset)
        labels, places = (
            np.full(len(embeddings.images), "", object),
            self._places(embeddings.images, dataset.table["image"].iloc[fold.test]),
        )
        labels[places[places >= 0]] = dataset.table["label"].to_numpy(object)[fold.test[places >= 0]]
        for column, cause in foreign_columns(embeddings.values, embeddings.headings, labels):
            shown = repr(embeddings.headings[column]) if embeddings.headings else f"{column} of embedding"
            raise MetadermError(
                f"{self.table}: column {shown} {cause}, so it is no part of an embedding. Remove it."
            )

    def _embeddings(self, dataset: Dataset) -> "_Embeddings":
        return _read(self.table, file_hash(self.table), dataset.encoding)

    def _places(self, listed: pd.Index, images: pd.Series) -> np.ndarray:
        """Each image's row in the table, or -1. The table may name images by paths, or by unique stems."""
        wanted = pd.Index(images)
        if not wanted.isin(listed).all() and wanted.map(stem).is_unique:
            listed, wanted = listed.map(stem), wanted.map(stem)
        if not listed.is_unique:
            raise MetadermError(f"{self.table} lists an image twice: {some(listed[listed.duplicated()])}.")
        return listed.get_indexer(wanted)


@dataclass(frozen=True)
class _Embeddings:
    images: pd.Index
    values: np.ndarray  # [images, D]
    headings: list[str]  # of the D columns; arrays have none


@lru_cache(1)
def _read(path: Path, content: str, encoding: str | None) -> _Embeddings:
    names, values, headings = (
        _read_arrays(path) if path.suffix.lower() == ".npz" else _read_cells(path, encoding)
    )
    return _Embeddings(pd.Index([name.replace("\\", "/") for name in names]), values, headings)


def _read_arrays(path: Path) -> tuple[list[str], np.ndarray, list[str]]:
    try:
        with np.load(path) as arrays:
            names, values = arrays["image"].astype(str).tolist(), arrays["embedding"].astype(np.float32)
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise MetadermError(
            f"{path} must hold the arrays image (text) and embedding (numbers): {error}."
        ) from error
    if values.ndim != 2 or len(values) != len(names):
        raise MetadermError(f"{path}: embedding has shape {list(values.shape)}, not [{len(names)}, width].")
    return names, values, []


def _read_cells(path: Path, encoding: str | None) -> tuple[list[str], np.ndarray, list[str]]:
    table = read_table(path, ["image"], encoding=encoding)
    names = table.pop(find_column(table, "image"))
    known = {column_key(name) for ranks in USUAL_NAMES.values() for rank in ranks for name in rank} | {""}
    if reserved := [name for name in table.columns if column_key(name) in known]:  # a label must not leak
        raise MetadermError(f"{path}: column {reserved[0]!r} is no part of an embedding. Remove it.")
    if table.empty:
        raise MetadermError(f"{path} has no numbers beside its images.")
    if table.shape[1] == 1 and table.iat[0, 0].startswith("["):  # as JSON Lines and Parquet hold a vector
        table = (
            table.iloc[:, 0]
            .str.strip("[]")
            .str.split(r"\s*,\s*|\s+", expand=True)
            .fillna("")
            .rename(columns=str)
        )
    convert = numbers if _has_decimal_commas(table) else lambda cells: pd.to_numeric(cells, errors="coerce")
    values = table.apply(convert).to_numpy(np.float32)
    for row, column in np.argwhere(np.isnan(values))[:1]:
        raise MetadermError(
            f"{path}, row {table.index[row]}, column {table.columns[column]!r}: "
            f"{table.iat[row, column]!r} is not a number. Every column but image must hold numbers, "
            "with the same decimal mark and no separator of thousands."
        )
    return names.tolist(), values, list(table.columns)


def _has_decimal_commas(table: pd.DataFrame) -> bool:
    """Whether no cell has a point, and some comma cannot be one that separates thousands."""
    cells = table.to_numpy().ravel()
    return not any("." in cell for cell in cells) and any(map(_DECIMAL_COMMA.search, cells))
