"""Making labels agree: one spelling for each, then the user's label map."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from metaderm.data.tables.files import read_table, write_table
from metaderm.errors import MetadermError, unknown
from metaderm.text import folded


def one_spelling(labels: Iterable[str]) -> dict[str, str]:
    """Each label's commonest spelling, among those that differ only in case, spacing or a final period."""
    counts = Counter(labels)
    keys = {label: folded(label.removesuffix(".") or label) for label in counts}
    chosen: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        chosen.setdefault(keys[label], label)
    return {label: chosen[keys[label]] for label in counts}


def read_label_map(path: Path, labels: Iterable[str], encoding: str | None = None) -> dict[str, str]:
    """The new name of each label; empty for one that is dropped. Labels that the map omits stay.

    Args:
        path: a table with the columns `from` and `to`.
        labels: the dataset's.
        encoding: of the file, if it is not UTF-8.
    """
    table = read_table(path, ("from", "to"), encoding=encoding)
    known = {folded(label): label for label in labels}
    targets: dict[str, str] = {}
    for row, old, new in zip(table.index, table["from"], table["to"], strict=True):
        if folded(old) not in known:
            raise MetadermError(f"{path}, row {row}: {unknown('label', old, known.values())}")
        if folded(targets.setdefault(folded(old), new)) != folded(new):
            raise MetadermError(f"{path}, row {row}: {old!r} is mapped twice, to different labels.")
    renamed = {label: targets.get(key, label) for key, label in known.items()}
    spelling = one_spelling(renamed.values())
    return {label: spelling[new] for label, new in renamed.items()}


def write_label_map(counts: dict[str, int], path: Path) -> None:
    """A label map that changes nothing yet, to edit."""
    if path.exists():
        raise MetadermError(f"{path} exists, and may hold your edits. Name a new file.")
    write_table(
        pd.DataFrame({"from": list(counts), "to": list(counts), "images": list(counts.values())}), path
    )
