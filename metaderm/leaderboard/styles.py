"""A method's colour and line, which are the same in every chart of a report."""

import colorsys
from collections.abc import Mapping, Sequence

from metaderm.leaderboard.boards import Board, Entry
from metaderm.leaderboard.exhibits import MethodSeries
from metaderm.results.exhibits import Series, Value

COLOURS = (
    *("#0b6e99", "#d9622b", "#1b9e77", "#b5559b", "#c9a227"),
    *("#5b5fc7", "#56b4e9", "#c2303f", "#7fb236", "#8c564b"),
)
MUTED = ("#555f6b", "#a9b0b8", "#a8917b", "#7f9c96")  # for the floors
# These keep their colours from one report to the next. By whether they are floors:
USUAL = {False: ("best", "finetune", "protonet", "reptile"), True: ("untrained", "color", "clinic")}
DASHED, SOLID = "plain", "p4m"  # one network, without and with its symmetries


def colour(place: int, first_ones: Sequence[str] = COLOURS, saturation: float = 0.6) -> str:
    """After the first ones, hues are a golden section apart."""
    if place < len(first_ones):
        return first_ones[place]
    return "#" + "".join(
        f"{round(255 * part):02x}" for part in colorsys.hls_to_rgb(place * 0.382, 0.5, saturation)
    )


def line_of(series: Series, place: int) -> tuple[str, bool]:
    """The colour of a chart's series at this place, and whether it is dashed."""
    return (series.colour, series.dashed) if isinstance(series, MethodSeries) else (colour(place), False)


def _family(entry: Entry) -> tuple[str, ...]:
    name, *rest = entry.short.split(", ")
    return name, *(word for word in rest if word not in (DASHED, SOLID))


class Styles:
    def __init__(self, boards: Sequence[Board]) -> None:
        floors = {_family(entry): entry.first.is_floor for board in boards for entry in board.entries}
        self._colours: dict[tuple[str, ...], str] = {}
        for is_floor, usual in USUAL.items():
            families = [(name,) for name in usual] + sorted(f for f in floors if floors[f] == is_floor)
            for place, family in enumerate(dict.fromkeys(families)):
                if floors.get(family) == is_floor:
                    self._colours[family] = colour(place, MUTED, 0.2) if is_floor else colour(place)

    def series(self, entry: Entry, points: Mapping[str, Value] | Mapping[float, Value]) -> MethodSeries:
        plain = Series.of(entry.short, points)
        return MethodSeries(
            **dict(plain), colour=self._colours[_family(entry)], dashed=entry.first.backbone == DASHED
        )
