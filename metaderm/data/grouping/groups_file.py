"""The table of `--groups`, which joins the groups of any dataset further."""

from pathlib import Path

import numpy as np
import pandas as pd

from metaderm.data.folders import stem
from metaderm.data.grouping.evidence import Clue, spelling_notes
from metaderm.data.grouping.groups import equal_pairs
from metaderm.data.source import PATIENT, id_table
from metaderm.data.tables.files import read_table
from metaderm.errors import MetadermError
from metaderm.text import counted, folded, some


def read_groups(path: Path, table: pd.DataFrame, notes: list[str]) -> tuple[np.ndarray, pd.DataFrame]:
    """The rows [P, 2] of a dataset's table that the file joins, and the ids that it gives them."""
    listed = read_table(path, ("image", "group"))
    found = _rows(listed["image"].str.replace("\\", "/").str.removeprefix("./"), table)
    if len(absent := listed["image"][found.isna()]) == len(listed):
        raise MetadermError(
            f"{path} names no image of this dataset, whose images are named like {table['image'].iloc[0]}."
        )
    rows, clue = found.dropna().to_numpy(int), Clue(str(path), listed["group"][found.notna()].tolist())
    note = f"{path} gives groups to {counted(len(set(rows[clue.ids != ''])), 'image')} of {len(table):,}."
    notes += [note + (f" Not in the dataset: {some(absent)}." if len(absent) else ""), *spelling_notes(clue)]
    # The audit of duplicates names a group after one of its images. That says nothing about the patient.
    ids = np.where(pd.Series(clue.cells).isin([*table["id"], *table["image"]]), "", clue.ids)
    return rows[equal_pairs(clue.ids)], id_table(table["id"].iloc[rows].tolist(), [(PATIENT, ids)])


def _rows(names: pd.Series, table: pd.DataFrame) -> pd.Series:
    """The row of each name, or NaN. Case, the extension and the folders may be left out if one image fits."""
    found = names.map({name: row for column in ("id", "image") for row, name in enumerate(table[column])})
    if found.notna().all():
        return found
    spellings = pd.Series(
        [
            folded(spelling)
            for image in table["image"]
            for spelling in (image, image.rpartition(".")[0], image.rpartition("/")[2], stem(image))
        ]
    )
    rows = pd.DataFrame({"name": spellings, "row": spellings.index // 4}).drop_duplicates()
    return found.fillna(
        names.map(folded).map(rows.drop_duplicates("name", keep=False).set_index("name")["row"])
    )
