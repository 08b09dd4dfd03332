"""Which columns of a table name a folder for each patient or lesion. A list of classes names folders too."""

import re
from collections.abc import Sequence

import pandas as pd

from metaderm.data.grouping.id_columns import id_name, is_measurement
from metaderm.data.grouping.ids import shared_ids
from metaderm.data.layout.listing import Listing
from metaderm.data.layout.locator import Locator
from metaderm.text import name_words

_PERSONAL = re.compile(r"(patient )?(age|sex|gender|dob|(date of |year of )?birth\w*)\b")  # in `name_words`


def folder_columns(table: Listing, locator: Locator, labels: Sequence[str] = ()) -> dict[str, pd.Series]:
    """Each such column, with its cells spelled as the folders are.

    Args:
        table: a user's table.
        locator: of the folder that holds the images.
        labels: columns that make patients of the folders, if they give several of them one value.
    """
    cells, folders, found = table.cells, locator.spellings.folders, {}
    names = pd.Series(sorted({folder.rpartition("/")[2] for folder in folders}), dtype=object)
    for column in cells.columns.difference(labels, sort=False) if folders else ():
        if not (names_people(cells, column) or any(_share(cells, column, label) for label in labels)):
            continue
        spelled = _spelled_as(cells[column], names)
        given = spelled[spelled != ""].unique().tolist()
        named = sum(
            not folders.keys().isdisjoint(fits) for fits in locator.spellings.matches(given, table.folder)
        )
        # The table may list more patients than have photographs. Plain numbers may be classes by chance.
        if 2 * named > len(given) or (2 * named > len(names) and not all(map(str.isdecimal, cells[column]))):
            found[column] = spelled
    return found


def names_people(cells: pd.DataFrame, column: str) -> bool:
    """Whether the `column` of these `cells` holds ids, or names that each have one age or sex."""
    personal = (other for other in cells if _PERSONAL.match(name_words(other)))
    return bool(id_name(column)) or any(len(_values(cells, column, other)) for other in personal)


def _share(cells: pd.DataFrame, column: str, label: str) -> bool:
    return not _values(cells, column, label).is_unique


def _values(cells: pd.DataFrame, column: str, other: str) -> pd.Series:
    """The one value of `other` for each name in `column`. There are none unless most names have just one."""
    if not is_measurement(column) and any(re.search(r"[^\W\d]", cell) for cell in cells[column][:100]):
        pairs = cells[[column, other]][cells[other] != ""].drop_duplicates()
        if column != other and pairs[column].is_unique and 2 * len(pairs) > cells[column].nunique():
            return pairs[other]
    return cells[other][:0]


def _spelled_as(cells: pd.Series, names: pd.Series) -> pd.Series:
    """Each cell as the one name that is the same id, if there is one. 'Smith, Ann' is 'Ann_Smith'."""

    def in_order(name: str) -> str:
        words = name_words(name).split()
        return " ".join(sorted(words)) if all(map(str.isalpha, words)) else name

    texts = cells.drop_duplicates()
    ids = shared_ids(texts.map(in_order), names.map(in_order))
    by_id = names.set_axis(ids[len(texts) :]).drop("", errors="ignore")
    spelling = by_id[~by_id.index.duplicated(keep=False)].to_dict()
    return cells.map({text: spelling.get(key, text) for text, key in zip(texts, ids, strict=False)})
