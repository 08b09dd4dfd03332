"""The skin types that a dataset records, and the order of types and tones."""

import re
from collections.abc import Iterable

import numpy as np

from metaderm.data.dataset import Dataset
from metaderm.text import UNKNOWN, folded

TONES = ("very_lt", "lt2", "lt1", "int2", "int1", "tan2", "tan1", "dark")  # estimated from the pixels
TYPES = ("I", "II", "III", "IV", "V", "VI")  # Fitzpatrick's
_FITZPATRICK = re.compile(r"fit[zs]patrick|skintype|phototype|^fst$")
_OTHER_SCALE = re.compile(r"skintone|^monk")
# What a reader must be told of a column's numbers, by its folded name.
SCALE_NOTES = {"skintoneclass": "In MILK10k, 0 is the darkest and 5 the lightest."}
_SPELLINGS = {text: name for number, name in enumerate(TYPES, 1) for text in (f"{number}", name.lower())}


def column_types(dataset: Dataset, column: str) -> np.ndarray:
    """[N] a column of skin types, with "" for none. Fitzpatrick's become I to VI, however spelled."""
    cells, fitzpatrick = dataset.table[column], _FITZPATRICK.search(folded(column))
    # Fitzpatrick's scale and Monk's start at 1. On others, such as MILK10k's, 0 is a tone.
    blanks = UNKNOWN | {"-1"} | ({"0"} if fitzpatrick or "monk" in folded(column) else set())

    def name(cell: str) -> str:
        plain = folded(re.sub(r"^(fitzpatrick|fst)?(skin)?(type)?", "", folded(cell)))
        if plain in blanks:
            return ""
        if fitzpatrick:
            return _SPELLINGS.get(plain, cell)
        return plain if plain.isdecimal() else cell

    return np.array(cells.map({cell: name(cell) for cell in cells.unique()}), str)


def type_columns(dataset: Dataset) -> list[str]:
    """The attributes that record skin types. The first is the one to use."""
    names = sorted(dataset.attributes, key=lambda name: name != "fitzpatrick_scale")
    found = [name for scale in (_FITZPATRICK, _OTHER_SCALE) for name in names if scale.search(folded(name))]
    return [name for name in dict.fromkeys(found) if (column_types(dataset, name) != "").any()]


def tone_order(tones: Iterable[str]) -> list[str]:
    """The distinct names, without "": tones and types from light to dark, numbers rising, then other text."""
    known = (*TYPES, *TONES)

    def place(name: str) -> tuple[int, float, str]:
        if name in known:
            return 0, known.index(name), name
        return (1, float(number[0]), name) if (number := re.match(r"-?\d+(\.\d+)?", name)) else (2, 0, name)

    return sorted({str(name) for name in tones} - {""}, key=place)
