"""The rules by which support and query images are drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from metaderm.data.cases import photo_kinds
from metaderm.data.dataset import Dataset
from metaderm.episodes.draws import uniform
from metaderm.episodes.pool import Pool, pool_of
from metaderm.errors import MetadermError, unknown

PARTS_STREAM = 101
UNITS = ("image", "case")


@dataclass(frozen=True)
class Protocol:
    summary: str
    queries: int | Literal["all"]  # a class, at most
    by_group: bool = False
    by_part: bool = False
    by_kind: bool = False  # single photos of different kinds stay apart
    balanced: bool = False  # accuracy is the mean recall over the classes


PROTOCOLS = {
    "strict": Protocol(
        "No lesion, case or patient appears twice in an episode; mean recall",
        15,
        by_group=True,
        by_kind=True,
        balanced=True,
    ),
    "mahajan2020": Protocol(
        "Support from a class's train part, queries its whole test part", "all", by_part=True
    ),
    "imagewise": Protocol("Random images with groups ignored, as in most later papers", 5),
}


def find_protocol(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise unknown("protocol", name, PROTOCOLS)
    return PROTOCOLS[name]


def group_numbers(dataset: Dataset) -> np.ndarray:
    """[N] groups numbered by their first image, so that their names do not matter."""
    return np.asarray(pd.factorize(dataset.table["group"])[0])


def class_numbers(dataset: Dataset, classes: Sequence[str]) -> np.ndarray:
    """[N] each image's place in `classes`, or -1."""
    return np.asarray(pd.Index(classes).get_indexer(dataset.table["label"]))


def _in_test_part(dataset: Dataset, rows: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """The source's parts, and a seeded image-wise share of each class where it has none."""
    parts = dataset.table["part"].to_numpy()[rows]
    test = np.array(parts == "test")
    for label in np.unique(labels[parts == ""]):
        members = np.flatnonzero((labels == label) & (parts == ""))
        order = np.argsort(uniform(seed, PARTS_STREAM, label, np.arange(len(members))))
        test[members[order[: max(1, int(dataset.test_share * len(members)))]]] = True
    return test


def check_lesions(dataset: Dataset) -> None:
    if not dataset.lesions:
        raise MetadermError(
            f"--unit case needs to know which photos show one lesion, and {dataset.name} does not say. "
            "For your own images, name the column of lesion ids with --case-column, or add "
            "--case-column group if each group is one lesion."
        )


def drawable_rows(dataset: Dataset, rows: np.ndarray, protocol: str, unit: str = "image") -> list[np.ndarray]:
    """Sets of rows, from one of which each episode is drawn.

    Args:
        dataset: The images.
        rows: Those that may be tested.
        protocol: If it keeps kinds of photo apart, there is a set for each kind.
        unit: With "case", the one set holds each case's first photo.
    """
    if unit == "case":
        check_lesions(dataset)
        return [rows[dataset.cases[rows] == rows]]
    if dataset.mixes_kinds or not find_protocol(protocol).by_kind:
        return [rows]
    kinds, names = pd.factorize(photo_kinds(dataset.table).iloc[rows], sort=True)
    return [rows[kinds == number] for number in range(len(names))] or [rows]


def pools(
    dataset: Dataset, rows: np.ndarray, classes: Sequence[str], protocol: str, seed: int
) -> tuple[Pool, Pool]:
    """Where support and queries come from, among `rows`. They are one object unless parts divide them."""
    rules = find_protocol(protocol)
    if rules.by_group and dataset.missing_groups:
        raise MetadermError(dataset.missing_groups)
    labels = class_numbers(dataset, classes)
    rows = rows[labels[rows] >= 0]
    units = group_numbers(dataset) if rules.by_group else np.arange(len(dataset))
    if not rules.by_part:
        pool = pool_of(rows, labels[rows], units[rows], len(classes))
        return pool, pool
    test = _in_test_part(dataset, rows, labels[rows], seed)
    support, query = (pool_of(part, labels[part], part, len(classes)) for part in (rows[~test], rows[test]))
    return support, query


def most_shots(support: Pool, query: Pool) -> np.ndarray:
    """[C] the largest support that still leaves each class a query."""
    return support.sizes - 1 if support is query else np.where(query.sizes > 0, support.sizes, 0)


def usable_classes(dataset: Dataset, classes: Sequence[str], protocol: str, shots: int) -> list[str]:
    drawable = drawable_rows(dataset, np.arange(len(dataset)), protocol)
    limits = np.max([most_shots(*pools(dataset, rows, classes, protocol, seed=0)) for rows in drawable], 0)
    return [name for name, limit in zip(classes, limits, strict=True) if limit >= shots]
