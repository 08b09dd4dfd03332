"""Cases: which photos show one lesion, and what kind of photo each is."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from metaderm.data.grouping.groups import equal_pairs, joined
from metaderm.data.grouping.ids import matched_ids
from metaderm.data.options import DataOptions
from metaderm.data.source import COLUMNS, LESION, Source
from metaderm.data.tables.files import column_key, find_column
from metaderm.text import UNKNOWN, folded

# These match a `column_key`. A lesion is narrower than a case, so its column is taken first.
_LESION_HEADINGS = [re.compile(rf"{noun}(id|uid|no|nr|num|number|#)?") for noun in ("lesion", "case")]
_KIND_HEADING = re.compile(r"(image|img|photo)?(modality|type|kind|view)")
_DERMOSCOPIC = re.compile(r"derm(at)?os[ck]op|^derm$|^dsc$", re.IGNORECASE)
_WIDER_IDS = ("patient", "record", "case")


def with_lesions(source: Source, options: DataOptions) -> Source:
    """The source with the column LESION, which is empty for an image whose lesion is not known."""
    table, cells = source.table.assign(**{LESION: source.table.get(LESION, "")}), _as_written(source)
    column = find_column(cells, options.case_column) if options.case_column else _lesion_column(cells)
    if column is None:
        return replace(source, table=table)
    lesions = matched_ids(cells[column])
    # Lesions are often counted within a patient, so lesion 1 of one patient is not that of another.
    wider = source.ids[source.ids["kind"].isin(_WIDER_IDS)].drop_duplicates(["id", "kind"])
    owners = wider.pivot(index="id", columns="kind", values="value").reindex(table["id"]).fillna("")
    keys = zip(lesions, table["label"].map(folded), *owners.to_numpy().T, strict=True)
    table[LESION] = np.where(lesions == "", table[LESION], np.array(list(map(repr, keys)), object))
    if options.case_column and "group" in table:
        table["group"] = joined(
            table["group"].where(table["group"] != "", table["id"]), equal_pairs(table[LESION])
        )
    return replace(source, table=table)


def _as_written(source: Source) -> pd.DataFrame:
    """The user's columns, and those of ours that they lack."""
    ours = source.table.reset_index(drop=True)
    written = ours[[]] if source.cells is None else source.cells.reset_index(drop=True)
    return written.join(ours[[name for name in ours if name not in written and not name.startswith("_")]])


def _lesion_column(cells: pd.DataFrame) -> str | None:
    found = (name for heading in _LESION_HEADINGS for name in cells if heading.fullmatch(column_key(name)))
    return next(found, None)


def photo_kinds(table: pd.DataFrame) -> pd.Series:
    """Each image's kind of photo, from a column such as `modality` that calls some dermoscopic. Else ''."""
    for column in table.columns.difference(COLUMNS, sort=False):
        if _KIND_HEADING.fullmatch(column_key(column)):
            kinds = table[column].map({cell: _kind(cell) for cell in table[column].unique()})
            if (kinds == "dermoscopic").any() or column == "modality":
                return kinds
    return pd.Series("", table.index)


def _kind(cell: str) -> str:
    if _DERMOSCOPIC.search(cell):
        return "dermoscopic"
    return "unknown" if cell.lower() in UNKNOWN else " ".join(cell.lower().split())


def case_leaders(*keys: np.ndarray | pd.Series) -> np.ndarray:
    """For each photo, the place of its case's first photo [N].

    Args:
        *keys: Arrays [N] on all of which the photos of a case agree. Where the first is empty, a photo
            is a case by itself.
    """
    table = pd.DataFrame({place: np.asarray(key) for place, key in enumerate(keys)})
    places = pd.Series(np.arange(len(table)))
    first = places.groupby([table[column] for column in table], sort=False).transform("min")
    return np.asarray(np.where(table[0] == "", places, first))
