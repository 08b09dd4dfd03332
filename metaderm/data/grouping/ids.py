"""Ids as people and spreadsheets write them: which cells name one patient, and which name none."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import ROUND_HALF_UP, Context, Decimal

import numpy as np
import pandas as pd

from metaderm.data.grouping.groups import components, equal_pairs
from metaderm.text import folded

# Matched against a cell's letters and digits, without case or punctuation.
_PLACEHOLDER = re.compile(
    r"|na[nt]?|none|null|nil|unkn?|ukn|tb[acd]|x{3,}|pending|blank|empty|redacted|withheld"
    r"|unbekannt|inconnu|desconocido"
    r"|(unknown|missing|anon|anonymous|anonymi[sz]ed|unidentified)(id|patient)?|no(id|data|value|number)"
    r"|(not|un)(available|applicable|known|recorded|given|specified|provided|reported|assigned|defined|found)"
)
# Matched against the whole cell: -999, a spreadsheet's errors, a database's NULL, and "no MRN yet".
_NO_VALUE = re.compile(
    r"-(1|9{2,})(\.0+)?|#[a-z/0]+[!?]|#nv|#?[nk]/[adk]|err:\d+|\\n|(not|no|nicht|to be|unknown)[ _]\D+"
)
_NUMBER = re.compile(r"\+?\d{1,40}(?P<decimals>\.\d{1,40})?(?P<power>e[+-]?\d{1,2})?")
_PIECES = re.compile(r"\d+|[^\W\d_]+")
_TITLE = re.compile(r"(patient|subject|pat|pt|p|mrn)?(id|no|nr)?")
SPREADSHEET_DIGITS = 6  # that remain of a long number, as in 1.23457E+11
STORED_DIGITS = 15  # a spreadsheet turns any further ones into zeros


def matched_ids(cells: Iterable[str]) -> np.ndarray:
    """Each cell's id [N], in one spelling for all that may be the same, and '' for a placeholder.

    Where it is unclear whether two cells are one id, they are: joining too much cannot leak.
    """
    codes, spellings = pd.factorize(np.array(list(cells), dtype=object), sort=True)
    texts = [unicodedata.normalize("NFKD", cell).casefold().strip(" '\"=") for cell in spellings]
    zeroed = {text for text in texts if text == _zeroed(text)}
    readings = [_readings(_zeroed(text) if _zeroed(text) in zeroed else text) for text in texts]
    numbers = {
        at: match for at, text in enumerate(texts) if (match := _NUMBER.fullmatch(text.replace(",", ".")))
    }
    precisions = {_precision(match) for match in numbers.values() if match["power"]}
    owners = np.repeat(np.arange(len(texts)), [len(found) for found in readings])
    pairs = [owners[equal_pairs([reading for found in readings for reading in found])]]
    pairs += [_rounded_pairs(numbers, precision) for precision in precisions]
    names = np.where([bool(found) for found in readings], spellings, "")
    return names[components(len(texts), np.concatenate(pairs))][codes]


def shared_ids(ours: pd.Series, theirs: pd.Series) -> np.ndarray:
    """The cells of both in one spelling. Ids that `ours` keeps apart stay apart: labels hang on them."""
    cells = pd.concat([ours, theirs], ignore_index=True)
    ids, exact = matched_ids(cells), cells.map({cell: folded(cell) for cell in cells.unique()}).to_numpy()
    distinct = pd.Series(exact[: len(ours)]).groupby(ids[: len(ours)]).nunique()
    return np.where(pd.Series(ids).isin(distinct.index[distinct > 1]) & (ids != ""), "=" + exact, ids)


def respellings(cells: Iterable[str], ids: Iterable[str]) -> list[str]:
    """What `matched_ids` read as something else, in words."""
    return [
        f"{cell!r} as {name!r}"
        for cell, name in sorted(set(zip(cells, ids, strict=True)))
        if name not in ("", cell)
    ]


def _readings(text: str) -> set[str]:
    """What a cell may mean. Two cells with a reading in common are one id."""
    pieces = _PIECES.findall(text)
    if _PLACEHOLDER.fullmatch("".join(pieces)) or _NO_VALUE.fullmatch(text):
        return set()
    readings = set()
    if number := _NUMBER.fullmatch(text.replace(",", ".")):
        readings.add(_plain(Decimal(number[0])))
        if number["power"]:
            return readings
    if text.endswith((".0", ".00")) and len(pieces) > 2:  # 1,234.00
        pieces = pieces[:-1]
    if len(pieces) > 1 and pieces[-1].isdecimal() and _TITLE.fullmatch("".join(pieces[:-1])):
        pieces = pieces[-1:]  # P7 may be 7
    # 1-11 and 11-1 stay apart, but longer runs may be one number that was spaced out, as in 943 476 5919.
    readings.add(
        "".join(f"{piece.lstrip('0') or 0} " if piece.isdecimal() else piece for piece in pieces).strip()
    )
    fraction = number and len(pieces[-1]) != 3  # 7.00 is not 700, but 7.000 may be 7000
    if len(pieces) > 1 and not fraction and all(len(piece) > 1 for piece in pieces[1:]):
        readings.add("".join(pieces).lstrip("0") or "0")
    return readings


def _zeroed(text: str) -> str:
    return text[:STORED_DIGITS].ljust(len(text), "0") if text.isdecimal() else text


def _plain(number: Decimal) -> str:
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _precision(number: re.Match[str]) -> int:
    """The digits that a number with a power of ten has kept. 1E+05 has only lost its zeros."""
    shown = len(number["decimals"] or ".")
    return shown if shown > 2 else SPREADSHEET_DIGITS


def _rounded_pairs(numbers: dict[int, re.Match[str]], precision: int) -> np.ndarray:
    """Pairs [P, 2] of a number that was shortened to this precision, and one that it may have been."""
    rounded = Context(precision, ROUND_HALF_UP).create_decimal
    shortened = {
        rounded(match[0]): at
        for at, match in numbers.items()
        if match["power"] and _precision(match) == precision
    }
    pairs = [
        (shortened[value], at) for at, match in numbers.items() if (value := rounded(match[0])) in shortened
    ]
    return np.array(pairs, int).reshape(-1, 2)
