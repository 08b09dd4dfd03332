"""The row filter of `--where`. It is parsed, never evaluated."""

import operator
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from metaderm.data.tables.files import find_column
from metaderm.errors import MetadermError
from metaderm.text import UNKNOWN, comma_list, folded, some

_CONDITION = re.compile(r"(.+?)\s*(!=|<=|>=|==|=|<|>)\s*(.*)")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def matching_rows(table: pd.DataFrame, where: str | Sequence[str]) -> np.ndarray:
    """Whether each row meets all the conditions [N]."""
    keep = np.ones(len(table), bool)
    for condition in comma_list(where):
        if not (match := _CONDITION.fullmatch(condition)):
            raise MetadermError(f"--where: {condition!r} is not a condition such as site=arm|leg or age>=18.")
        name, sign, value = match.groups()
        cells = table[find_column(table, name)]
        if sign in _ORDERS:
            if np.isnan(bound := pd.to_numeric(value, errors="coerce")):
                raise MetadermError(f"--where {condition}: {value!r} is not a number such as 18 or 2.5.")
            keep &= _ORDERS[sign](_numbers(cells.where(keep, ""), condition), bound)
        else:
            keep &= _among(cells, value.split("|"), condition) != (sign == "!=")
    if not keep.any():
        raise MetadermError(f"--where {where!r} keeps no row.")
    return keep


def _among(cells: pd.Series, values: list[str], condition: str) -> np.ndarray:
    keys = cells.map({cell: folded(cell) for cell in cells.unique()})
    for value in values:
        # A misspelt value would otherwise keep or drop the wrong rows unnoticed.
        if value and folded(value) not in set(keys):
            held = some(sorted(set(cells) - {""}), 20)
            raise MetadermError(
                f"--where {condition}: no row has {value.strip()!r}. The column holds: {held}."
            )
    return keys.isin([folded(value) for value in values]).to_numpy()


def _numbers(cells: pd.Series, condition: str) -> np.ndarray:
    """An empty or unknown cell is NaN, which meets no comparison."""
    numbers = pd.to_numeric(cells, errors="coerce")
    for cell in cells[numbers.isna() & ~cells.str.lower().isin(UNKNOWN)]:
        raise MetadermError(
            f"--where {condition}: the cell {cell!r} is not a number such as 18 or 2.5. "
            f"To leave it out, put {cells.name}!={cell} first."
        )
    return numbers.to_numpy(float)
