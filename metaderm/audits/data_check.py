"""Everything to know about a dataset before training on it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from metaderm.audits.confounds import Confound, find_confounds
from metaderm.data.assembly import label_conflicts
from metaderm.data.dataset import Dataset
from metaderm.data.grouping.copies import find_copies
from metaderm.data.load import data_options, inspect_dataset
from metaderm.episodes.protocols import PROTOCOLS, usable_classes
from metaderm.text import counted, some

SHOTS = (1, 3, 5, 10)


@dataclass(frozen=True)
class DataCheck:
    """It names files, so unlike a record it is not for sharing."""

    dataset: str
    caveats: list[str]
    images: int  # usable ones
    classes: dict[str, int]  # images, the commonest class first
    head: list[str]
    tail: list[str]
    validation: list[str]
    split_rule: str
    groups: int
    largest_group: int
    class_groups: dict[str, int]
    masks: int
    most_ways: dict[str, dict[int, int]]  # by protocol and shots: the tail classes that are large enough
    confounds: list[Confound]
    unlisted: list[str]  # images without a label
    notes: list[str]
    problems: list[str]
    ready: bool  # whether `bench` runs with these options; conflicting labels do not stop it


def check_dataset(name: str, data: str | Path | None = None, **options: Any) -> DataCheck:
    """Load a dataset as `load_dataset` does, but list its problems instead of stopping at them.

    Args:
        name: The dataset's.
        data: Its folder or table.
        options: Fields of `DataOptions`.
    """
    chosen = data_options(**options)
    assembly = inspect_dataset(name, data, chosen)
    dataset, table = assembly.dataset, assembly.dataset.table
    counts = table["label"].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    most_ways = {protocol: _most_ways(dataset, protocol) for protocol in PROTOCOLS}
    obstacles = _obstacles(dataset, most_ways["strict"][1])
    copies = find_copies(dataset.pictures)
    conflicts = [f"one photograph, different labels: {line}" for line in label_conflicts(table, copies)]
    return DataCheck(
        dataset=dataset.name,
        caveats=list(dataset.caveats),
        images=len(dataset),
        classes=counts.to_dict(),
        head=list(dataset.head),
        tail=list(dataset.tail),
        validation=list(dataset.validation),
        split_rule=dataset.split_rule,
        groups=table["group"].nunique(),
        largest_group=int(table["group"].value_counts().max()),
        class_groups=table.groupby("label")["group"].nunique()[counts.index].to_dict(),
        masks=int(dataset.has_mask.sum()),
        most_ways=most_ways,
        confounds=find_confounds(dataset),
        unlisted=list(assembly.unlisted),
        notes=[*dataset.notes, *_leak_notes(dataset, copies)],
        problems=[*assembly.problems, *obstacles, *conflicts],
        ready=not obstacles and (chosen.skip_bad_images or not assembly.problems),
    )


def _most_ways(dataset: Dataset, protocol: str) -> dict[int, int]:
    refused = not dataset.tail or (dataset.missing_groups and PROTOCOLS[protocol].by_group)
    return {
        shots: 0 if refused else len(usable_classes(dataset, dataset.tail, protocol, shots))
        for shots in SHOTS
    }


def _obstacles(dataset: Dataset, ways: int) -> list[str]:
    if dataset.missing_groups:
        return [dataset.missing_groups]
    if ways < 2:
        return ["Fewer than 2 tail classes have the 2 groups that one shot needs. Choose others with --tail."]
    return []


def _leak_notes(dataset: Dataset, copies: np.ndarray) -> list[str]:
    table, notes = dataset.table, []
    ends = table["group"].to_numpy()[copies]
    if len(apart := table["image"].to_numpy()[copies[ends[:, 0] != ends[:, 1]]]):
        notes.append(
            f"Copies in different groups ({counted(len(apart), 'pair')}), which --copies join would join: "
            f"{some((' = '.join(pair) for pair in apart), 3)}."
        )
    tail_groups = table["group"][table["label"].isin(dataset.tail)]
    if mixed := int((table["label"].isin(dataset.head) & table["group"].isin(tail_groups)).sum()):
        notes.append(
            f"Left out of strict training, for sharing a group with the tail: {counted(mixed, 'image')}."
        )
    if straddling := int((table[table["part"] != ""].groupby("group")["part"].nunique() > 1).sum()):
        notes.append(f"In more than one part, which leaks under mahajan2020: {counted(straddling, 'group')}.")
    if len(dataset.head) < 2:
        notes.append("The head has fewer than 2 classes, so only a pretrained backbone can be tested.")
    return notes
