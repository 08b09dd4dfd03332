"""What a classifier holds and how far to trust it, as text."""

import json
from collections import Counter
from dataclasses import asdict

import pandas as pd

from metaderm.data.tables.files import csv_text
from metaderm.predict import Contents
from metaderm.predict.candidates import COVERAGE, MIN_LEFT_OUT
from metaderm.reports.tables import aligned
from metaderm.text import counted, printable, some


def reliability(contents: Contents) -> list[str]:
    """Sentences on the leave-one-out accuracy, and on what the candidates promise."""
    if contents.examples is None:
        return []
    if not contents.tried:
        return [
            "This file holds no pixels and no answers for left-out examples, so no class is ruled out and "
            "every answer is unsure. Give its examples again with --support."
        ]
    notes, left_out = [], contents.left_out
    tried = Counter(example.label for example in left_out)
    right = Counter(example.label for example in left_out if example.answer == example.label)
    if left_out:
        hardest = sorted(tried, key=lambda label: right[label] / tried[label])
        each = some((f"{label} {right[label]}/{tried[label]}" for label in hardest), 10)
        notes.append(
            f"Leave-one-out accuracy on your examples: {contents.accuracy:.0%} "
            f"({right.total():,} of {len(left_out):,}; {each})."
        )
    if not contents.keeps_promise:
        return [
            *notes,
            f"Too few examples to promise {COVERAGE:.0%}, so no class is ruled out and every answer is "
            f"unsure. That takes {MIN_LEFT_OUT} different lesions or patients, spread evenly over the "
            "classes: five of each class are enough.",
        ]
    notes.append(
        f"For photos like your examples, the candidates hold the true class about {COVERAGE:.0%} of the "
        "time. A disease that is not among the classes can still get a sure answer."
    )
    if untried := [label for label in contents.classes if label not in tried]:
        notes.append(f"That promise leaves out classes with only one lesion or patient: {some(untried, 10)}.")
    return notes


def _table(contents: Contents) -> pd.DataFrame:
    if not contents.examples:
        return pd.DataFrame({"label": contents.classes})
    rows = [
        (example.label, " | ".join(example.photos), example.answer or "") for example in contents.examples
    ]
    return pd.DataFrame(rows, columns=["label", contents.unit, "left out, taken for"])


def _as_text(contents: Contents) -> str:
    held = [counted(len(contents.classes), "class")]
    held += [counted(len(contents.examples), contents.unit)] if contents.examples else []
    lines = [f"{' with '.join(filter(None, [contents.learner, contents.backbone]))}: {', '.join(held)}."]
    lines += [f"It has seen {name}: {some(seen, 10)}." for name, seen in contents.trained_on.items() if seen]
    if contents.whitened_by:
        lines.append(f"It is whitened by {counted(contents.whitened_by, 'reference image')}.")
    table = _table(contents)
    rows = [list(map(printable, row)) for row in [table.columns, *table.to_numpy()]]
    return "\n".join([*map(printable, lines), "", aligned(rows)])


def format_contents(contents: Contents, form: str = "table") -> str:
    """The classes and examples of a classifier.

    Args:
        contents: From `Classifier.contents`.
        form: table, csv or json.
    """
    if form == "json":
        return json.dumps(asdict(contents) | {"accuracy": contents.accuracy}, indent=1)
    return csv_text(_table(contents)).rstrip("\n") if form == "csv" else _as_text(contents)
