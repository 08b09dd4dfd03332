"""Where a chart's marks lie, in percent of its box. A page stretches it, and its text keeps its size."""

import math
from dataclasses import dataclass

import numpy as np

from metaderm.leaderboard.styles import line_of
from metaderm.reports.scales import as_drawn
from metaderm.results.exhibits import Chart, Series

TICKS = 5  # about so many on an axis
MARKED_POINTS = 12  # a longer line has no dots, and no tick for each point
MARGIN = 0.04


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[float]
    log: bool = False

    def place(self, values: np.ndarray | float) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            numbers = np.log10(values) if self.log else np.asarray(values)
        return (100 * (numbers - self.low) / (self.high - self.low)).clip(0, 100).round(2)

    @property
    def labels(self) -> list[tuple[float, str]]:
        return [(float(self.place(tick)), f"{tick:z,.10g}") for tick in self.ticks]


def make_axis(values: np.ndarray, log: bool = False) -> Axis:
    """It holds the values, and has round ticks."""
    values = values[np.isfinite(values) & ((values > 0) | (not log))]
    least, most = (values.min(), values.max()) if len(values) else (1, 1)
    if log:
        powers = range(math.ceil(math.log10(least)) - 1, math.floor(math.log10(most)) + 1)
        return Axis(powers[0], math.log10(most) + MARGIN, [10.0**power for power in powers], True)
    span = most - least or max(abs(most), 1)
    low, high = least - MARGIN * span * bool(least or most <= 0), most + MARGIN * span
    unit = 10.0 ** math.floor(math.log10((high - low) / TICKS))
    step = next(unit * digit for digit in (1, 2, 5, 10) if (high - low) / (unit * digit) <= TICKS + 1)
    return Axis(low, high, [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)])


def _ends(series: Series, chart: Chart) -> np.ndarray:
    """[3, N]: the values, and the lower and upper ends of their intervals, which may be NaN."""
    absent: list[float | None] = [None] * len(series.y)
    return np.array([as_drawn(part or absent, chart) for part in (series.y, series.low, series.high)])


def value_axis(chart: Chart) -> Axis:
    fixed = as_drawn([chart.baseline, 0 if chart.style == "bars" else None], chart)
    return make_axis(np.concatenate([fixed, *(_ends(s, chart).ravel() for s in chart.series)]), chart.log)


@dataclass(frozen=True)
class Mark:
    """One figure in a chart of named rows."""

    colour: str
    dashed: bool
    text: str
    place: float
    interval: tuple[float, float] | None


def has_names(chart: Chart) -> bool:
    """Names need a row each, where they can be read."""
    names = any(isinstance(x, str) for series in chart.series for x in series.x)
    return names or chart.style in ("bars", "intervals")


def named_rows(chart: Chart, axis: Axis) -> dict[str, list[Mark]]:
    rows: dict[str, list[Mark]] = {}
    for number, series in enumerate(chart.series):
        ends = _ends(series, chart)
        for name, value, (place, low, high) in zip(series.x, ends[0], axis.place(ends).T, strict=True):
            marks = rows.setdefault(str(name), [])
            if np.isfinite(value):
                text = (
                    f"{value:z,.1f}"
                    if chart.percent
                    else f"{value:z,.0f}"
                    if abs(value) >= 100
                    else f"{value:.3g}"
                )
                marks.append(
                    Mark(*line_of(series, number), text, place, (low, high) if low <= high else None)
                )
    return rows


@dataclass(frozen=True)
class Trace:
    """One series as SVG paths in a box of 100 by 100."""

    colour: str
    dashed: bool
    line: str
    dots: str
    whiskers: str
    band: str


def x_axis(chart: Chart) -> Axis:
    places = np.unique(np.concatenate([[], *(np.array(series.x, float) for series in chart.series)]))
    axis = make_axis(places)
    if chart.style != "lines" or not 0 < len(places) <= MARKED_POINTS:
        return axis
    room = 2 * MARGIN * (np.ptp(places) or 1)
    return Axis(places[0] - room, places[-1] + room, places.tolist())


def traces(chart: Chart, across: Axis, up: Axis) -> list[Trace]:
    found = []
    for number, series in enumerate(chart.series):
        x, (y, low, high) = across.place(np.array(series.x, float)), 100 - up.place(_ends(series, chart))
        bounded, known = np.isfinite(low + high), np.isfinite(y)
        if chart.style == "lines" and bounded.any():  # so that intervals do not hide each other
            x = x + 8 * (number - (len(chart.series) - 1) / 2) / len(chart.series)
        points = [f"{a:.4g} {b:.4g}" for a, b in zip(x[known], y[known], strict=True)]
        spans = list(zip(x[bounded], low[bounded], high[bounded], strict=True))
        outline = [f"{a:.4g} {b:.4g}" for a, b, _ in spans] + [f"{a:.4g} {b:.4g}" for a, _, b in spans[::-1]]
        dotted = chart.style == "points" or (chart.style == "lines" and len(points) <= MARKED_POINTS)
        found.append(
            Trace(
                *line_of(series, number),
                line="M" + "L".join(points) if points and chart.style != "points" else "",
                dots="".join(f"M{point}h0" for point in points) * dotted,
                whiskers="".join(f"M{a:.4g} {b:.4g}V{c:.4g}" for a, b, c in spans)
                * (chart.style != "curves"),
                band="M" + "L".join(outline) + "Z" if spans and chart.style == "curves" else "",
            )
        )
    return found
