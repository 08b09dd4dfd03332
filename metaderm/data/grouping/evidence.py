"""Groups from everything that tells a user's images apart: columns, folders and file names."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from metaderm.data.grouping.groups import components, equal_pairs, joined
from metaderm.data.grouping.ids import matched_ids, respellings
from metaderm.data.source import PATIENT, id_table, identified
from metaderm.text import counted, some

# A clue is no id if it would merge more than this share of the groups into one, and more than a few.
WIDE_SHARE, FEW_PATIENTS, FEW_IMAGES = 0.25, 3, 20


@dataclass(frozen=True, eq=False)
class Clue:
    """One text for each image. Images with the same one belong together."""

    origin: str  # for messages: "column 'MRN'"
    cells: Sequence[str]
    kind: str = PATIENT  # what the ids count, so that another table's can be compared; '' for a mere guess

    @cached_property
    def ids(self) -> np.ndarray:
        return matched_ids(self.cells)


def sets_of(clues: Sequence[Clue], count: int) -> np.ndarray:
    """A number [N] for each set of images that the clues connect."""
    return components(count, np.concatenate([equal_pairs([]), *(equal_pairs(clue.ids) for clue in clues)]))


def patient_rows(clues: Sequence[Clue], count: int) -> np.ndarray:
    """Whether some clue names each image's patient [N]."""
    return np.any(
        [np.zeros(count, bool), *(clue.ids != "" for clue in clues if clue.kind == PATIENT)], axis=0
    )


def joins_too_many(clue: Clue, trusted: Sequence[Clue]) -> bool:
    """Whether it would merge many patients, as categories, dates and counters like visit 1, 2, 3 do."""
    count, filled = len(clue.ids), clue.ids != ""
    if filled.all() and len(set(clue.ids)) == 1:
        return True
    few = FEW_PATIENTS if patient_rows(trusted, count)[filled].sum() > filled.sum() / 2 else FEW_IMAGES
    before = np.unique(sets_of(trusted, count))
    return np.bincount(sets_of([*trusted, clue], count)[before]).max() > max(few, WIDE_SHARE * len(before))


def grouped(
    images: Sequence[str], clues: Sequence[Clue], notes: list[str]
) -> tuple[np.ndarray, pd.DataFrame]:
    """Each image's group [N], which every clue joins, and the table of ids."""
    names = np.array(images, dtype=object)
    for position, clue in reversed(list(enumerate(clues))):
        if clue.kind:  # patient 7 and lesion 7 must not get one name
            names = np.where(clue.ids != "", (f"{clue.origin}: " if position else "") + clue.ids, names)
    for clue in clues:
        notes += spelling_notes(clue)
    ids = id_table(images, [(clue.kind, clue.ids) for clue in clues])
    if 0 < (lacking := len(set(images) - identified(ids))) < len(set(images)):
        notes.append(f"No id for {counted(lacking, 'image')}; each may be taken for a patient of its own.")
    sets = sets_of(clues, len(images))
    if len(clues) > 1 and (largest := np.bincount(sets).max()) > max(FEW_IMAGES, len(images) / 2):
        notes.append(
            f"Together, the ids put {largest:,} images in one group. If one of them is no id, "
            "name the others with --group-column, or add --group-pattern none."
        )
    return joined(names, np.column_stack([np.arange(len(sets)), sets])), ids


def spelling_notes(clue: Clue) -> list[str]:
    notes = []
    if clue.kind and (merged := respellings(clue.cells, clue.ids)):
        notes.append(f"Ids in {clue.origin} that may be spellings of one id are joined: read {some(merged)}.")
    if clue.kind and (blanks := sorted(set(np.array(clue.cells, dtype=object)[clue.ids == ""]) - {""})):
        notes.append(f"Placeholders in {clue.origin} are read as no id: {some(map(repr, blanks))}.")
    return notes
