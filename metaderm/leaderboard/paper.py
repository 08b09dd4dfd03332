"""What a table needs before it goes into a paper: the order of its rows, the best in bold, and a caption."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from metaderm.errors import MetadermError
from metaderm.leaderboard.collect import Item, by_division
from metaderm.leaderboard.exhibits import Best, PaperTable
from metaderm.results.exhibits import Cell, Value

DATASET_TITLES = {
    "isic2018": "ISIC 2018",
    "milk10k": "MILK10k",
    "fitzpatrick17k": "Fitzpatrick17k",
    "derm7pt": "Derm7pt",
    "sd198": "SD-198",
    "pad-ufes-20": "PAD-UFES-20",
}


def dataset_title(name: str) -> str:
    return DATASET_TITLES.get(name, name)


@dataclass(frozen=True)
class Layout:
    order: Mapping[str, int]  # by label, the places of the methods that come first
    caption: str = ""
    label: str = ""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9:._-]*", self.label):
            raise MetadermError(f"--label takes letters, digits and :._- as in tab:main, not {self.label!r}.")

    @property
    def captioned(self) -> bool:
        return bool(self.caption or self.label)

    def divisions(
        self, items: Iterable[Item], label: Callable[[Item], str], division: Callable[[Item], str]
    ) -> dict[str, list[Item]]:
        """The items by division. The chosen ones lead theirs, and the others keep their order."""

        def place(item: Item) -> int:
            return self.order.get(label(item), len(self.order))

        divisions = by_division(sorted(items, key=place), division)
        return dict(sorted(divisions.items(), key=lambda named: place(named[1][0])))

    def with_caption(self, tables: Sequence[PaperTable], notes: Sequence[str]) -> PaperTable:
        """The one table, which takes the leaderboard's notes with it."""
        if len(tables) != 1:
            raise MetadermError(
                f"--caption and --label are for one table, and these records make {len(tables)}. "
                "Use --pivot or --benchmark, and filters such as --ways."
            )
        (table,) = tables
        subject = [f"{table.title}."] * bool(self.caption)  # it holds the data's caveats
        changes = {"title": self.caption or table.title, "notes": [*subject, *table.notes, *notes]}
        return table.model_copy(update=changes | {"label": self.label, "floating": True})


def _as_shown(figure: Value) -> float:
    return round(figure.value * (1 if figure.unit == "number" else 100), figure.digits)


def mark_best(
    division: str, rows: Sequence[dict[str, Cell]], columns: Iterable[str], best: Callable[..., float] = max
) -> None:
    """In each of these columns of one division's rows, the figures that read as the best become `Best`."""
    for column in columns:
        figures = [(row, cell) for row in rows if isinstance(cell := row.get(column), Value)]
        if division != "floor" and len(figures) > 1:
            top = best(_as_shown(cell) for _, cell in figures)
            for row, cell in figures:
                row[column] = Best(**dict(cell)) if _as_shown(cell) == top else cell
