"""The last step: one row for each labelled image, with the cells of every table that names it."""

from dataclasses import replace

import pandas as pd

from metaderm.data.grouping.id_columns import id_name
from metaderm.data.layout.listing import Listing
from metaderm.data.source import MASK
from metaderm.data.tables.files import column_key
from metaderm.errors import MetadermError
from metaderm.text import folded, some

MAX_DISAGREEMENT = 0.1  # below this share, the images are listed; above it, the tables mean different things


def join_tables(tables: list[Listing], notes: list[str]) -> Listing:
    """Tables with labels are put one below the other, and all others beside them.

    Args:
        tables: each has a row for each of its images, and at least one has the role `label`.
        notes: gets a line on each table that fits no labelled image, and on columns that disagree.
    """
    labelled = sorted((table for table in tables if "label" in table.roles), key=len, reverse=True)
    if len(tables) == 1:
        return labelled[0]
    _require_one_kind_of_label(labelled)
    stack: list[Listing] = []
    beside = [table for table in tables if "label" not in table.roles]
    for table in labelled:
        repeats = table.found["key"].isin({key for other in stack for key in other.found["key"]})
        if repeats.mean() > 0.5:
            beside.append(table)
            table = _news(table, stack)
        stack += [table] if len(table) else []
    joined, unused = _stacked(stack), []
    for table in beside:
        if table.found["key"].isin(joined.found["key"]).any():
            joined = _beside(joined, table, notes)
        else:
            unused.append(table.name)
    if unused:
        notes.append(f"Not used, for naming no image that has a label: {some(unused)}.")
    return joined


def _require_one_kind_of_label(tables: list[Listing]) -> None:
    """A test part may say 0 and 1 where the train part says benign and malignant."""
    numbered = {
        all(folded(label).replace("+", "").isdecimal() for label in labels): table
        for table in tables
        if (labels := set(table.found["label"]) - {""})
    }
    if len(numbered) > 1:
        raise MetadermError(
            f"{numbered[True].where} gives the labels as numbers, and {numbered[False].name} as names. "
            "Write them alike, choose with --label-column, or name one table with --data."
        )


def _news(table: Listing, earlier: list[Listing]) -> Listing:
    """The rows of a second table of the same images that add an image, or that disagree about a label."""
    found = table.found
    repeats = pd.Series(False, found.index)
    for other in earlier:
        theirs = found["key"].map(other.found.drop_duplicates("key").set_index("key")["label"]).dropna()
        ours = found["label"][theirs.index]
        differs = (ours.map(folded) != theirs.map(folded)) & (ours != "")
        if differs.mean() > MAX_DISAGREEMENT:
            raise MetadermError(
                f"{other.where} and {table.name} give different labels to {differs.sum():,} images, "
                f"in {some(map(repr, other.roles['label']))} and in {some(map(repr, table.roles['label']))}. "
                "Choose with --label-column, or name one table with --data."
            )
        alike = (
            set(table.cells) == set(other.cells) and found["named_part"][0] == other.found["named_part"][0]
        )
        if alike and len(theirs) and set(found["key"]) != set(other.found["key"]):
            raise MetadermError(
                f"{other.where} and {table.name} look like two versions of one table. Name one with --data."
            )
        repeats[theirs.index[~differs]] = True
    return table.take(found.index[~repeats].tolist())


def _stacked(tables: list[Listing]) -> Listing:
    """Columns whose headings differ only in spelling are one column."""
    spelled: dict[str, str] = {}
    cells, roles = [], dict[str, list[str]]()
    for table in tables:
        names = {column: spelled.setdefault(_meaning(column), column) for column in table.cells}
        if len(set(names.values())) < len(names):  # this table itself has two such columns
            names = {column: column for column in names}
        cells.append(table.cells.rename(columns=names))
        for role, columns in table.roles.items():
            roles[role] = list(
                dict.fromkeys([*roles.get(role, ()), *(names.get(name, name) for name in columns)])
            )
    found = [
        table.found.assign(row=table.found["row"] + (f" of {table.path}" if table.path else ""))
        for table in tables
    ]
    return Listing(
        tables[0].where,
        pd.concat(cells, ignore_index=True).fillna("").astype(object),
        pd.concat(found, ignore_index=True).fillna({"inner": ""}),
        roles=roles,
    )


def _beside(joined: Listing, table: Listing, notes: list[str]) -> Listing:
    """An image that the table lists with several ids is repeated, so that each of them joins its group."""
    cells = table.cells.drop(
        columns=[name for name in table.taken if not id_name(name) or name in joined.cells]
    )
    ids = cells[[column for column in cells if id_name(column)]].assign(**{" key": table.found["key"]})
    rows = pd.DataFrame({"key": table.found["key"], "theirs": table.found.index})[~ids.duplicated()]
    pairs = joined.found[["key"]].reset_index(names="ours").merge(rows, how="left")
    joined, theirs = joined.take(pairs["ours"].tolist()), pairs["theirs"].fillna(-1).astype(int)
    cells, found = (frame.reindex(theirs).reset_index(drop=True) for frame in (cells, table.found))
    columns = dict(joined.cells.items())
    for column, values in cells.fillna("").items():
        twin = next((name for name in columns if _meaning(name) == _meaning(column)), None)
        if twin is None:
            columns[column] = values
        elif _agree(columns[twin], values):
            columns[twin] = columns[twin].where(columns[twin] != "", values)
        else:
            name = next(name for n in range(2, len(columns) + 2) if (name := f"{column} {n}") not in columns)
            notes.append(f"{column!r} of {table.name} differs from another table's, and is kept as {name!r}.")
            columns[name] = values
    filled = {
        name: [
            ours or (given if isinstance(given, str) else ours)
            for ours, given in zip(joined.found[name], found[name], strict=True)
        ]
        for name in ("part", "named_part", MASK)
    }
    return replace(joined, cells=pd.DataFrame(columns, joined.found.index, dtype=object)).having({}, **filled)


def _meaning(heading: str) -> str:
    return id_name(heading) or column_key(heading)


def _agree(ours: pd.Series, theirs: pd.Series) -> bool:
    differ = (ours != theirs) & (ours != "") & (theirs != "")
    return all(folded(one) == folded(other) for one, other in zip(ours[differ], theirs[differ], strict=True))
