"""Cells that hold a JSON object, in which labelling tools keep an image's diagnosis and patient."""

import json
from dataclasses import replace

import pandas as pd

from metaderm.data.grouping.id_columns import id_name
from metaderm.data.layout.listing import Listing
from metaderm.data.options import DataOptions
from metaderm.data.tables.columns import USUAL_NAMES, candidates
from metaderm.data.tables.files import column_key

MAX_FIELDS = 100  # more are no fields that the objects share


def with_fields(table: Listing, options: DataOptions) -> Listing:
    """The `table` with a column for each field of text or ids. `options` name labels, which stay whole."""
    cells = table.cells
    for column in cells.columns.difference(candidates(cells, "label", options), sort=False):
        if not next(filter(None, cells[column]), "").startswith("{"):
            continue
        objects = {cell: _fields(cell) for cell in cells[column].unique()}
        names = dict.fromkeys(name for fields in objects.values() for name in fields)
        for name in names if len(names) <= MAX_FIELDS else ():
            if column_key(name) not in map(column_key, cells):
                values = [objects[cell].get(name, "") for cell in cells[column]]
                cells = pd.concat([cells, pd.Series(values, cells.index, object, name)], axis=1)
    rivals = {  # of columns that the table has for a role
        name
        for role in USUAL_NAMES
        if candidates(table.cells, role, options)
        for name in candidates(cells.iloc[:, table.cells.shape[1] :], role, options)
    }
    return replace(table, cells=cells.drop(columns=list(rivals)))


def _fields(cell: str) -> dict[str, str]:
    try:
        value = json.loads(cell)
    except (ValueError, RecursionError):
        return {}
    return {
        name.strip(): str(field).strip()
        for name, field in (value.items() if isinstance(value, dict) else ())
        if isinstance(field, str) or (id_name(name) and isinstance(field, int | float))
    }
