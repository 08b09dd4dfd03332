"""The label columns that the gated network learns, which `--tasks` names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from metaderm.data.dataset import Dataset
from metaderm.data.sources import demo, derm7pt
from metaderm.data.tables.files import find_column
from metaderm.errors import MetadermError, unknown
from metaderm.models.checklist.seven_point import CRITERIA
from metaderm.models.taxonomy.tree import taxonomy_for
from metaderm.text import comma_list, folded, some

MAX_COLUMNS, MAX_CLASSES = 32, 200
DEMO_TRAITS = ("stripes", "dots", "rim", "lobes", "blur")
USUAL_COLUMNS = {"demo": DEMO_TRAITS, "isic2018": ("localization", "source")}
_MELANOMA = re.compile(r"^mel$|(?<!non )(?<!not )(?<!no )\bmelanomas?\b")


@dataclass(frozen=True)
class LabelColumn:
    name: str
    column: str
    classes: Sequence[str]
    class_of: dict[str, str]  # by folded value; any other value is a missing label
    role: Literal["diagnosis", "criterion", "other"] = "other"
    melanoma: Sequence[str] = ()  # among a diagnosis's classes

    def targets(self, table: pd.DataFrame) -> np.ndarray:
        """[N] each row's place in `classes`, or -1."""
        if self.column not in table:
            return np.full(len(table), -1)
        codes, values = pd.factorize(table[self.column])
        found = [self.class_of.get(folded(value)) for value in values]
        return np.asarray(pd.Index(self.classes).get_indexer(found))[codes]


def has_criteria(columns: Sequence[LabelColumn]) -> bool:
    return {column.name for column in columns if column.role == "criterion"} == CRITERIA.keys()


def choose_columns(
    dataset: Dataset, names: str | Sequence[str] | None, missing: str, melanoma: str = ""
) -> list[LabelColumn]:
    """`missing` and `melanoma` list values with `|`. With no names, the diagnosis and the usual others."""
    diagnosis = "label" if "diagnosis" in dataset.table else "diagnosis"
    present = [*dataset.attributes, *DEMO_TRAITS * (dataset.name == "demo")]
    if names is None:
        usual = CRITERIA if CRITERIA.keys() <= set(present) else USUAL_COLUMNS.get(dataset.name, ())
        names = [diagnosis, *(name for name in usual if name in present)]
    offered = pd.DataFrame(columns=list(dict.fromkeys([diagnosis, "label", *present])))
    chosen = [find_column(offered, name) for name in comma_list(names)]
    chosen = [diagnosis if name == "label" else name for name in chosen]
    if not 1 <= len(chosen) <= MAX_COLUMNS:
        raise MetadermError(f"--tasks takes 1 to {MAX_COLUMNS} columns, not {len(chosen)}.")
    if repeated := sorted({name for name in chosen if chosen.count(name) > 1}):
        raise MetadermError(f"--tasks repeats {some(repeated)}.")
    blanks = {"", *map(folded, missing.split("|"))}

    def read(name: str) -> LabelColumn:
        if name == diagnosis:
            return _diagnosis(dataset, name, melanoma)
        return _attribute(dataset, name, blanks) if name in dataset.table else _demo_trait(name)

    columns = [read(name) for name in chosen]
    for column in columns:
        if not 2 <= len(column.classes) <= MAX_CLASSES:
            raise MetadermError(
                f"A task needs 2 to {MAX_CLASSES} classes, and {column.name!r} has {len(column.classes):,}. "
                "Choose other --tasks."
            )
    return columns


def as_binary(columns: Sequence[LabelColumn]) -> list[LabelColumn]:
    """The same columns, with the diagnosis as melanoma against the rest."""
    if not (diagnosis := next((column for column in columns if column.role == "diagnosis"), None)):
        raise MetadermError("--variant binary needs the diagnosis among --tasks.")
    if not 0 < len(diagnosis.melanoma) < len(diagnosis.classes):
        raise MetadermError(
            f"--variant binary needs melanoma and another diagnosis among {some(diagnosis.classes, 10)}. "
            "Say which count as melanoma with --set 'melanoma=A|B'."
        )
    classes = ["not melanoma", "melanoma"]
    class_of = {value: classes[name in diagnosis.melanoma] for value, name in diagnosis.class_of.items()}
    binary = replace(diagnosis, classes=classes, class_of=class_of, melanoma=["melanoma"])
    return [binary if column is diagnosis else column for column in columns]


def _diagnosis(dataset: Dataset, name: str, melanoma: str) -> LabelColumn:
    groups = {label: label for label in dataset.classes}
    if dataset.name == "derm7pt" and groups.keys() <= {*derm7pt.HEAD, *derm7pt.TAIL, *derm7pt.UNUSED}:
        tree = taxonomy_for(dataset, None)
        groups = {label: tree.ancestor(label, len(tree.levels)) for label in groups}
    classes = sorted(set(groups.values()))
    if melanoma:
        spelled = {folded(label): label for label in classes}
        for typed in melanoma.split("|"):
            if folded(typed) not in spelled:
                raise unknown("diagnosis in the setting melanoma:", typed, classes)
        malignant = sorted({spelled[folded(typed)] for typed in melanoma.split("|")})
    else:
        malignant = [label for label in classes if _MELANOMA.search(re.sub(r"[\W_]+", " ", label.lower()))]
    class_of = {folded(label): group for label, group in groups.items()}
    return LabelColumn(name, "label", classes, class_of, "diagnosis", malignant)


def _attribute(dataset: Dataset, name: str, blanks: set[str]) -> LabelColumn:
    cells = dataset.table[name]
    spelled = {folded(value): value for value in sorted(set(cells), reverse=True)}
    spelled = {key: value for key, value in spelled.items() if key not in blanks}
    values = CRITERIA[name].values if name in CRITERIA else {}
    known = {folded(value): label for value, label in values.items()}
    # Outside a checklist, a column such as `pigmentation` may mean something else.
    if not (known and (known.keys() & spelled or CRITERIA.keys() <= set(dataset.attributes))):
        return LabelColumn(name, name, sorted(spelled.values()), spelled)
    for value in sorted(spelled[key] for key in spelled.keys() - known.keys()):
        image = dataset.table["image"][cells == value].iloc[0]
        error = unknown(f"{name} value", value, values)
        raise MetadermError(f"{dataset.name}, image {image}: {error} A missing label is an empty cell.")
    known = {key: label for key, label in known.items() if key not in blanks}
    return LabelColumn(name, name, list(CRITERIA[name].classes), known, "criterion")


def _demo_trait(name: str) -> LabelColumn:
    classes = ["absent", "present"]
    class_of = {
        folded(label): classes[getattr(kind, name)] for label, kind in (demo.HEAD | demo.TAIL).items()
    }
    return LabelColumn(name, "label", classes, class_of)
