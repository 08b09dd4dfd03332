"""From a row's cells to its one label, or to the reason why it has none."""

import ast
import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from metaderm.data.layout.marks import marks_of
from metaderm.data.options import DataOptions
from metaderm.text import folded, some

NOT_CLASSES = {"unlabeled", "unlabelled", "nolabel"}  # `folded`; Roboflow and CVAT file the rest under these
MAX_CELL = 10_000  # characters of a list that is parsed
_CERTAIN_SEPARATORS, _SEPARATORS = re.compile(r"[|;\n]"), re.compile(r"[|;\n,+/&]")
_WEIGHTED = re.compile(r"([^:=(]+)[:=(] ?(0?\.\d+|1\.0+|\d+(?= ?%)) ?%?\)?")  # 'acne: 0.6' or 'acne (60%)'

Diagnoses = dict[str, float]  # with their weights
Label = tuple[str, str]  # the label, or else why there is none


def text_labels(cells: pd.Series, options: DataOptions, others: Iterable[str] = ()) -> list[Label]:
    """The label of each cell of a column, which may hold a list of diagnoses, or diagnoses with weights.

    `others` are the cells of that column in other tables, which help to tell a name from a list.
    """
    texts = {*cells, *others}
    singles = set(map(folded, texts))
    spaced = _spaced_lists(texts, singles)
    labels = {text: _one(spaced.get(text) or _diagnoses(text, singles), options) for text in cells.unique()}
    return [labels[text] for text in cells]


def marked_labels(cells: pd.DataFrame, options: DataOptions) -> list[Label]:
    """The label of each row of a table that has one column for each class."""
    cells = cells[[column for column in cells if folded(column) not in NOT_CLASSES]]
    patterns, rows = np.unique(marks_of(cells), axis=0, return_inverse=True)
    labels = []
    for marks in patterns:
        if (marks < 0).any():
            labels.append(("", f"has something that is no mark under {cells.columns[marks.argmin()]!r}"))
        elif not marks.any():
            advice = "has no label, since no class is marked (--unmarked NAME gives such rows a class)"
            labels.append((options.unmarked, "") if options.unmarked else ("", advice))
        else:
            labels.append(_one(dict(zip(cells.columns[marks > 0], marks[marks > 0], strict=True)), options))
    return [labels[row] for row in rows.ravel()]


def _one(diagnoses: Diagnoses, options: DataOptions) -> Label:
    if len(diagnoses) < 2:
        return next(iter(diagnoses), ""), ""
    if options.several_labels == "combined":
        return " + ".join(sorted(diagnoses, key=folded)), ""
    heaviest = [name for name, weight in diagnoses.items() if weight == max(diagnoses.values())]
    if options.several_labels == "heaviest":
        return (
            (heaviest[0], "") if len(heaviest) == 1 else ("", f"has labels of equal weight: {some(heaviest)}")
        )
    choice = "combined" if len(heaviest) > 1 else "heaviest"
    return "", f"has several labels: {some(map(repr, diagnoses))} (--several-labels {choice} makes them one)"


def _spaced_lists(texts: Collection[str], singles: Collection[str]) -> dict[str, Diagnoses]:
    """'mel nv' is two diagnoses, since each word also stands alone. 'acne vulgaris' is one.

    Among many names of several words, 'keloid scar' is one more. Among many lists, so is 'nv rare'.
    """
    words = {text: text.split() for text in texts if " " in text and not _SEPARATORS.search(text)}
    alone = {text: [folded(word) in singles for word in words[text]] for text in words}
    lists = [text for text in words if all(alone[text]) or all(map(str.isdecimal, words[text]))]
    if len(lists) > 2 / 3 * len(words):
        lists += [text for text in words if any(alone[text])]
    return {text: dict.fromkeys(words[text], 1) for text in lists} if 4 * len(lists) >= len(words) else {}


def _diagnoses(text: str, singles: Collection[str]) -> Diagnoses:
    """'Nevus, Reed' is one diagnosis. 'acne, rosacea' is two, since both also stand alone in `singles`."""
    if text[:1] + text[-1:] in ("{}", "[]", "()") and len(text) <= MAX_CELL:
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                return dict(_entries(parse(text)))
        if text[0] == "[":  # a list without quotes
            return {piece.strip(): 1 for piece in text[1:-1].split(",") if piece.strip()}
    weighted = [_WEIGHTED.fullmatch(piece.strip()) for piece in re.split(r"[|;\n,]", text[:MAX_CELL])]
    if all(weighted) and len(text) <= MAX_CELL:
        return {match[1].strip(): float(match[2]) for match in weighted if match}
    if not folded(text).isdecimal():
        for separators, enough in ((_CERTAIN_SEPARATORS, any), (_SEPARATORS, all)):
            pieces = [piece.strip() for piece in separators.split(text) if piece.strip()]
            if len(pieces) > 1 and enough(folded(piece) in singles for piece in pieces):
                return dict.fromkeys(pieces, 1)
    return {text: 1} if text else {}


def _entries(value: Any) -> Iterator[tuple[str, float]]:
    """The diagnoses in a list, in a mapping to weights, or in the lists that an export wraps in objects."""
    if isinstance(value, dict):
        if value and all(isinstance(weight, int | float) for weight in value.values()):
            yield from ((str(name).strip(), weight) for name, weight in value.items() if weight > 0)
        else:
            named = [value[key] for key in ("label", "name") if key in value][:1]
            weights = [value[key] for key in ("weight", "score", "confidence") if named and key in value][:1]
            yield from _entries(
                named + weights or [inner for inner in value.values() if isinstance(inner, list)]
            )
    elif isinstance(value, list | tuple) and [type(inner) for inner in value] in ([str, float], [str, int]):
        yield from _entries({value[0]: value[1]})
    elif isinstance(value, list | tuple | set):
        for inner in value:
            yield from _entries(inner)
    elif value is not None and str(value).strip():
        yield str(value).strip(), 1
