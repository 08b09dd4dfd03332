"""A tree of diseases, and its partition into training classes (Esteva et al., 2017)."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pandas as pd

from metaderm.data.dataset import Dataset
from metaderm.data.tables.files import read_table
from metaderm.errors import MetadermError
from metaderm.text import folded, some

PROVIDED = Path(__file__).with_name("taxonomies")
# A dataset whose own table says under which node each label hangs.
PARENT_ATTRIBUTES = {"fitzpatrick17k": "nine_partition_label"}
MAX_DEPTH = 50
YES, NO = ("yes", "y", "true", "1"), ("no", "n", "false", "0")


@dataclass(frozen=True)
class Taxonomy:
    parents: dict[str, str]  # "" for a root
    levels: list[str]  # names of the depths that are reported, from the roots down
    malignant: dict[str, bool]  # where it is stated; other nodes inherit

    def path(self, node: str) -> list[str]:
        """From its root to the node."""
        path = [node]
        while parent := self.parents[path[-1]]:
            path.append(parent)
        return path[::-1]

    def ancestor(self, node: str, depth: int) -> str:
        """A node that lies above this depth stands for itself."""
        return self.path(node)[:depth][-1]

    def is_malignant(self, node: str) -> bool:
        stated = [self.malignant[above] for above in self.path(node) if above in self.malignant]
        return bool(stated) and stated[-1]

    def down_to(self, depth: int | None) -> Self:
        return replace(self, levels=self.levels[:depth])

    def partition(self, counts: Mapping[str, int], max_class_size: int) -> dict[str, str]:
        """Each label's training class: its highest ancestor with fewer than `max_class_size` images.

        No class lies above the deepest reported level, or mixes malignant labels with others. A label
        without such an ancestor is a class of its own, so large leaves and inner nodes keep their images.
        """
        sizes: Counter[str] = Counter()
        kinds: dict[str, set[bool]] = {}
        for label, count in counts.items():
            for node in self.path(label):
                sizes[node] += count
                kinds.setdefault(node, set()).add(self.is_malignant(label))

        def merges(node: str) -> bool:
            return sizes[node] < max_class_size and kinds[node] == {self.is_malignant(node)}

        return {
            label: next(filter(merges, self.path(label)[len(self.levels) - 1 :]), label) for label in counts
        }

    def table(self) -> pd.DataFrame:
        """As `read_taxonomy` reads it."""
        levels, answers = dict(enumerate(self.levels, 1)), {True: "yes", False: "no", None: ""}
        rows = [
            (node, parent, levels.get(len(self.path(node)), ""), answers[self.malignant.get(node)])
            for node, parent in self.parents.items()
        ]
        return pd.DataFrame(rows, columns=["node", "parent", "level", "malignant"])


def read_taxonomy(path: Path, encoding: str | None = None) -> Taxonomy:
    """A table with the columns `node` and `parent`, and optionally `level` and `malignant`."""
    table = read_table(path, ("node", "parent"), ("level", "malignant"), encoding=encoding)
    table = table.reindex(columns=["node", "parent", "level", "malignant"], fill_value="").drop_duplicates()
    spelled = {folded(node): node for node in table["node"]} | {"": ""}
    parents: dict[str, str] = {}
    malignant: dict[str, bool] = {}
    for row, node, parent, _, answer in table.itertuples():
        if not node or spelled[folded(node)] in parents:
            raise MetadermError(f"{path}, row {row}: " + (f"{node} is listed twice." if node else "no node."))
        if folded(parent) not in spelled:
            raise MetadermError(f"{path}, row {row}: the parent {parent} has no row of its own.")
        if answer and answer.lower() not in YES + NO:
            raise MetadermError(f"{path}, row {row}: malignant must be yes, no or empty, not {answer!r}.")
        parents[spelled[folded(node)]] = spelled[folded(parent)]
        malignant |= {node: answer.lower() in YES} if answer else {}
    if not parents:
        raise MetadermError(f"{path} lists no nodes.")
    depths = [_depth(path, parents, node) for node in parents]
    return Taxonomy(parents, _level_names(path, depths, list(table["level"])), malignant)


def _depth(path: Path, parents: dict[str, str], node: str) -> int:
    line = [node]
    while parent := parents[line[-1]]:
        if parent in line:
            raise MetadermError(f"{path} has a cycle: {' -> '.join([*line[line.index(parent) :], parent])}.")
        if len(line) == MAX_DEPTH:
            raise MetadermError(f"{path}: {node} lies deeper than {MAX_DEPTH} levels, the limit.")
        line.append(parent)
    return len(line)


def _level_names(path: Path, depths: list[int], names: list[str]) -> list[str]:
    named: dict[int, str] = {}
    for depth, name in zip(depths, names, strict=True):
        if name and folded(named.setdefault(depth, name)) != folded(name):
            raise MetadermError(f"{path} gives depth {depth} two level names: {named[depth]} and {name}.")
    levels = [named.get(depth, f"level {depth}") for depth in range(1, max(named or depths) + 1)]
    if repeated := [name for name, count in Counter(levels).items() if count > 1]:
        raise MetadermError(f"{path} gives the level name {repeated[0]} to more than one depth.")
    return levels


def taxonomy_for(dataset: Dataset, path: Path | None = None) -> Taxonomy:
    """The file's taxonomy, else the dataset's own, else a flat one, spelled as the labels are."""
    file = path or PROVIDED / f"{dataset.name}.csv"
    if path is None and not file.exists():
        return Taxonomy(dict.fromkeys(dataset.classes, ""), ["diagnosis"], {})
    tree = read_taxonomy(file, dataset.encoding)
    nodes, parents = {folded(node): node for node in tree.parents}, dict(tree.parents)
    if path is None and (attribute := PARENT_ATTRIBUTES.get(dataset.name)) in dataset.attributes:
        for label, parent in dataset.table[["label", attribute]].drop_duplicates("label").to_numpy():
            if folded(label) not in nodes and folded(parent) in nodes:
                nodes[folded(label)], parents[label] = label, nodes[folded(parent)]
    if lacking := [label for label in dataset.classes if folded(label) not in nodes]:
        raise MetadermError(
            f"The taxonomy {file} lacks {some(lacking, 20)}. "
            "Add a row for each to a copy, and pass that as --taxonomy."
        )
    label_of = {nodes[folded(label)]: label for label in dataset.classes}
    return Taxonomy(
        {label_of.get(node, node): label_of.get(parent, parent) for node, parent in parents.items()},
        tree.levels,
        {label_of.get(node, node): answer for node, answer in tree.malignant.items()},
    )
