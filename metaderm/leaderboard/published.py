"""Figures from papers. They stand beside ours, and are never ranked: their protocols differ."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from metaderm.data.tables.files import numbers, read_table, refuse_rows, whole_numbers
from metaderm.results.record import Record
from metaderm.text import folded

PROVIDED = Path(__file__).with_name("published.csv")
TEXTS = ("citation", "method", "dataset", "protocol")


@dataclass(frozen=True)
class Published:
    citation: str
    method: str
    dataset: str
    protocol: str
    ways: int
    shots: int
    accuracy: float  # 0..1
    auc: float | None

    @property
    def label(self) -> str:
        return f"{self.method} ({self.citation})"

    def beside(self, record: Record) -> bool:
        alike = (folded(self.dataset), self.ways, self.shots) == (
            folded(record.dataset),
            record.ways,
            record.shots,
        )
        return alike and record.split == "test" and not record.with_head and record.unit == "image"


def read_published(paths: Iterable[Path] = (), encoding: str | None = None) -> list[Published]:
    """The provided figures, and those in these tables, which are in UTF-8 or in `encoding`."""
    return list(dict.fromkeys(figure for path in (PROVIDED, *paths) for figure in _read(path, encoding)))


def _read(path: Path, encoding: str | None) -> list[Published]:
    table = read_table(path, (*TEXTS, "ways", "shots", "accuracy"), ("auc",), encoding=encoding)
    table = table.assign(auc=table.get("auc", ""))
    for name in TEXTS:
        refuse_rows(table, table[name] == "", path, f"{name} is empty")
    shares = []
    for name in ("accuracy", "auc"):
        percent = numbers(table[name].str.removesuffix("%").str.strip())
        fine = ((percent > 1) & (percent <= 100)) | ((table[name] == "") & (name == "auc"))
        refuse_rows(table, ~fine, path, f"{name} must be in percent, such as 82.1, not {{{name}!r}}")
        shares.append([None if np.isnan(figure) else float(figure) / 100 for figure in percent])
    sizes = [whole_numbers(table, name, path).tolist() for name in ("ways", "shots")]
    return [Published(*row) for row in zip(*(table[name] for name in TEXTS), *sizes, *shares, strict=True)]
