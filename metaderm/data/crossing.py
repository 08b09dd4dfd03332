"""Training on one dataset's head and testing on another's tail."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from metaderm.data.dataset import Dataset
from metaderm.data.grouping.copies import find_copies
from metaderm.data.grouping.groups import equal_pairs, joined
from metaderm.data.grouping.ids import matched_ids
from metaderm.data.synonyms import overlap
from metaderm.errors import MetadermError
from metaderm.text import counted

Tested = TypeVar("Tested", bound=Dataset)


def crossed(train: Dataset, test: Tested) -> Tested:
    """The head of `train` and the tail of `test`.

    The tail is untouched, so its episodes are those of `test` alone. The head loses every class that
    overlaps a tail class, and every group that holds a copy of an image in one of the tail's groups.

    Args:
        train: The dataset whose head is trained on.
        test: The dataset whose tail is tested on. The result is of its type.
    """
    shared = {label: [other for other in test.tail if overlap(label, other)] for label in train.head}
    in_tail = test.table["label"].isin(test.tail).to_numpy()
    candidates = train.table["label"].isin([label for label in train.head if not shared[label]]).to_numpy()
    leaking = candidates & _shares_group(train, test, in_tail)
    head_rows, tail_rows = np.flatnonzero(candidates & ~leaking), np.flatnonzero(in_tail)

    head = train.table.iloc[head_rows]
    head = head.assign(**{column: "train:" + head[column] for column in ("id", "image", "group")})
    removed = [f"{label} (as {', '.join(others)})" for label, others in shared.items() if others]
    counts = f"{counted(len(removed), 'class')} and {counted(int(leaking.sum()), 'image')}"
    removal = f"{counts} that they share left out of the head"
    detail = f"{removal}{': ' if removed else ''}{'; '.join(removed)}"
    if head["label"].nunique() < 2:
        raise MetadermError(f"Fewer than 2 classes of {train.name} are left to train on; {detail}.")

    table = pd.concat([test.table.iloc[tail_rows], head], ignore_index=True).fillna("").sort_values("id")
    order = table.index.to_numpy()
    masks = [
        dataset.mask_origins[row] if dataset.mask_origins else None
        for dataset, rows in ((test, tail_rows), (train, head_rows))
        for row in rows.tolist()
    ]
    classes = tuple(sorted(set(head["label"])))
    return replace(
        test,
        name=f"{test.name}-from-{train.name}",
        table=table.reset_index(drop=True),
        head=classes,
        split_rule=f"head of {train.name} ({train.split_rule}); tail of {test.name} ({test.split_rule}); "
        + removal,
        validation=(),
        families={label: train.families[label] for label in classes if label in train.families},
        missing_groups=test.missing_groups or train.missing_groups,
        caveats=(*test.caveats, *(f"training data: {caveat}" for caveat in train.caveats)),
        notes=(*train.notes, *test.notes, f"Training on {train.name}; {detail}."),
        pictures=(test.pictures.take(tail_rows) + train.pictures.take(head_rows)).take(order),
        lesions=test.lesions | {f"train:{image}": lesion for image, lesion in train.lesions.items()},
        mixes_kinds=test.mixes_kinds or train.mixes_kinds,
        mask_origins=[masks[row] for row in order],
    )


def _shares_group(train: Dataset, test: Dataset, in_tail: np.ndarray) -> np.ndarray:
    """Whether each row of `train` is linked to the tail of `test`, through groups and copies."""
    names = [*test.table["group"], *("train:" + train.table["group"])]
    pairs = [find_copies(test.pictures + train.pictures)]
    if train.name == test.name:  # two exports of one collection may hold the same patients
        ids = pd.concat([_ids_by_row(test, 0), _ids_by_row(train, len(test))])
        for _, alike in ids.groupby("kind"):
            pairs.append(alike["row"].to_numpy(int)[equal_pairs(matched_ids(alike["value"]))])
    groups = joined(names, np.concatenate(pairs))
    return pd.Series(groups[len(test) :]).isin(groups[: len(test)][in_tail]).to_numpy()


def _ids_by_row(dataset: Dataset, start: int) -> pd.DataFrame:
    """The `row`, `kind` and `value` of every id. A group's name counts too, whatever its kind."""
    rows = dataset.table[["id"]].assign(row=start + np.arange(len(dataset)))
    return pd.concat([rows.merge(dataset.ids, on="id"), rows.assign(kind="", value=dataset.table["group"])])
