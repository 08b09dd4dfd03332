"""The rows of a source that the options keep, with their final labels. Opens no image."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from metaderm.data.grouping.groups import equal_pairs, joined
from metaderm.data.labels import one_spelling, read_label_map
from metaderm.data.options import DataOptions
from metaderm.data.source import LESION, MASK, ORIGIN, Source
from metaderm.data.tables.filters import matching_rows
from metaderm.errors import MetadermError
from metaderm.text import counted, some


def select(source: Source, options: DataOptions) -> Source:
    """The result has one row for each id, sorted, with `group` and `part`."""
    table = source.table
    groups = table["group"].where(table["group"] != "", table["id"]) if "group" in table else table["id"]
    source = replace(source, table=table.assign(group=groups, part=table.get("part", "")))
    source = _respelled(source)
    labels = set(source.table["label"]) - {""}
    if options.where:
        source = _filtered(source, options.where)
    if options.label_map:
        source = _relabelled(source, read_label_map(Path(options.label_map), labels, options.encoding))
    return _one_row_each(source)


def _filtered(source: Source, where: str) -> Source:
    columns = source.table.drop(columns=[ORIGIN, MASK, LESION], errors="ignore")
    if source.cells is not None:
        written = {name: source.cells[name].to_numpy() for name in source.cells}
        columns = pd.DataFrame(
            written | {name: columns[name].to_numpy() for name in columns if name not in written}
        )
    table = source.table[matching_rows(columns, where)]
    note = f"--where keeps {len(table):,} of {counted(len(columns), 'image')}."
    return replace(
        source, table=table, caveats=(*source.caveats, "filtered rows"), notes=(*source.notes, note)
    )


def _respelled(source: Source) -> Source:
    spelling = one_spelling(source.table["label"])
    if not (merged := [f"{old!r} as {new!r}" for old, new in sorted(spelling.items()) if old != new]):
        return source
    note = f"Labels that differ only in case, spacing, or a final . or .0 are one: read {some(merged, 20)}."
    table = source.table.assign(label=source.table["label"].map(spelling))
    return replace(source, table=table, notes=(*source.notes, note))


def _relabelled(source: Source, names: dict[str, str]) -> Source:
    def renamed(labels: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted({names.get(label, label) for label in labels} - {""}))

    old = source.table["label"]
    new = old.map(names | {"": ""})
    dropped = ((new == "") & (old != "")).to_numpy()
    if dropped.all():
        raise MetadermError("The label map drops every image.")
    # A merged class ties together the families of all its members.
    kept = [label for label in source.families if names.get(label)]
    families = joined(
        [source.families[label] for label in kept], equal_pairs([names[label] for label in kept])
    )
    changed = int((new != old)[~dropped].sum())
    note = f"The label map relabels {counted(changed, 'image')} and drops {dropped.sum():,}."
    return replace(
        source,
        table=source.table.assign(label=new)[~dropped],
        head=renamed(source.head),
        tail=renamed(source.tail),
        validation=renamed(source.validation),
        unseen=renamed(source.unseen),
        families={names[label]: family for label, family in zip(kept, families, strict=True)},
        caveats=(*source.caveats, "relabelled"),
        notes=(*source.notes, note),
    )


def _one_row_each(source: Source) -> Source:
    """Fold rows that repeat an image. An image with no label, or with two, is a problem."""
    table, missing, notes = source.table, dict(source.missing), source.notes
    doubtful = {
        name: f"{name}: row {row} has no label" for row, name in table["id"][table["label"] == ""].items()
    }
    repeats = table["id"].duplicated().to_numpy()
    if repeats.any():
        repeated = table[table["id"].duplicated(keep=False).to_numpy()]
        for column in ("label", "part"):
            differing = repeated.drop_duplicates(["id", column])
            for name, rows in differing[differing["id"].duplicated(keep=False).to_numpy()].groupby("id"):
                told = ", ".join(f"{value!r} in row {row}" for row, value in rows[column].items())
                doubtful[name] = f"{name}: listed with different {column}s: {told}"
        notes += (f"Listed more than once, and used once: {some(repeated['id'].unique())}.",)
        table = table.assign(group=joined(table["group"], equal_pairs(table["id"])))[~repeats]
    table = table.sort_values("id", ignore_index=True)
    table.loc[np.flatnonzero(table["id"].isin(doubtful)), [ORIGIN, "label"]] = [None, ""]
    return replace(source, table=table, cells=None, missing=doubtful | missing, notes=notes)
