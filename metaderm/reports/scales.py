"""What the two ways of drawing share: axis labels, and the range of a heat map's colours."""

import numpy as np

from metaderm.results.exhibits import Chart, HeatMap

LEAST_SPAN = 0.2  # of a heat map's colours, so that a difference of one point does not look large


def value_label(chart: Chart) -> str:
    return chart.y_label + " (%)" * (chart.percent and "points" not in chart.y_label)


def as_drawn(values: list[float | None], chart: Chart) -> np.ndarray:
    return np.array(values, float) * (100 if chart.percent else 1)


def needs_legend(chart: Chart) -> bool:
    """Not for one series, nor where each is a row that has its name."""
    return len(chart.series) > 1 and any(series.x != [series.name] for series in chart.series)


def _span(heat: HeatMap) -> tuple[float, float]:
    shares = [share for row in heat.values for share in row if share is not None] or [0, 1]
    return min(shares), max(shares)


def colour_limits(heat: HeatMap) -> tuple[float, float]:
    """In percent, and whole multiples of five."""
    low, high = heat.limits or _span(heat)
    low = min(low, max(0, (low + high - LEAST_SPAN) / 2), 1 - LEAST_SPAN)
    high = max(high, low + LEAST_SPAN)
    return 5 * np.floor(round(20 * low, 6)), 5 * np.ceil(round(20 * high, 6))


def cell_digits(heat: HeatMap) -> int:
    """Where the figures are close, rounding would make steps that are not there."""
    low, high = _span(heat)
    return int(high - low < LEAST_SPAN / 2)
