"""Which images train and which test: head and tail, or validation classes in place of the tail."""

import math
from dataclasses import dataclass

import numpy as np

from metaderm.data.dataset import Dataset
from metaderm.episodes.draws import uniform
from metaderm.episodes.protocols import class_numbers, group_numbers
from metaderm.errors import MetadermError, unknown

SPLITS = ("test", "validation")
VALIDATION_SHARE = 1 / 3  # of the head's classes in a fold
HELD_OUT_SHARE = 0.2  # of the head's groups, when common classes are tested too
HELD_OUT_STREAM = 102


@dataclass(frozen=True)
class Fold:
    train: np.ndarray  # rows
    test: np.ndarray
    rare: tuple[str, ...]  # the classes tested without having been trained on
    common: tuple[str, ...]  # the classes tested on their held-out groups


def _rotating_folds(dataset: Dataset, ways: int) -> list[list[str]]:
    """Sets of head classes that together cover the head. Each spans the sizes and keeps families whole."""
    counts = dataset.table["label"].value_counts()
    families: dict[str, list[str]] = {}
    for name in sorted(dataset.head, key=lambda name: (-counts.get(name, 0), name)):
        families.setdefault(dataset.families.get(name, name), []).append(name)
    ranked = list(families.values())
    size = max(ways, math.ceil(len(ranked) * VALIDATION_SHARE))
    if size >= len(ranked):
        raise MetadermError(
            f"--split validation holds out {size} head classes, and needs at least one more to train on. "
            f"{dataset.name} has {len(ranked)}. Use fewer --ways, or a larger --head."
        )
    count = math.ceil(len(ranked) / size)
    dealt = [family for start in range(count) for family in ranked[start::count]]
    return [[name for i in range(size) for name in dealt[(f * size + i) % len(dealt)]] for f in range(count)]


def make_folds(dataset: Dataset, split: str, ways: int, with_head: bool = False, seed: int = 0) -> list[Fold]:
    """One fold for the test split or fixed validation classes; else several, which episodes take in turn."""
    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    groups = group_numbers(dataset)

    def of(classes: tuple[str, ...]) -> np.ndarray:
        return class_numbers(dataset, classes) >= 0

    def near(images: np.ndarray) -> np.ndarray:
        return np.isin(groups, groups[images])

    clear_of_tail = ~near(of(dataset.tail))
    if split == "test":
        held_out = [list(dataset.tail)]
    else:
        held_out = [list(dataset.validation)] if dataset.validation else _rotating_folds(dataset, ways)
    folds = []
    for names in held_out:
        rare = tuple(sorted(names))
        head = tuple(sorted(set(dataset.head) - set(rare)))
        test = of(rare) & (clear_of_tail | (split == "test"))
        if with_head:
            test |= of(head) & clear_of_tail & _held_out_groups(dataset, head, groups, seed)
        train = of(head) & clear_of_tail & ~near(test)
        folds.append(Fold(np.flatnonzero(train), np.flatnonzero(test), rare, head if with_head else ()))
    return folds


def _held_out_groups(dataset: Dataset, head: tuple[str, ...], groups: np.ndarray, seed: int) -> np.ndarray:
    labels = class_numbers(dataset, head)
    chosen = []
    for label in range(len(head)):
        members = np.unique(groups[labels == label])
        order = np.argsort(uniform(seed, HELD_OUT_STREAM, members))
        chosen.append(members[order[: int(HELD_OUT_SHARE * len(members))]])
    return np.isin(groups, np.concatenate(chosen))
