"""Charts and heat maps, drawn with matplotlib. Users' text is never read as mathematics."""

import io
import math
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metaderm.errors import MetadermError
from metaderm.results.exhibits import Chart, HeatMap, Series
from metaderm.store.outputs import write_output
from metaderm.text import printable

FORMATS = ("png", "svg", "pdf")
COLOURS = (
    *("#0b6e99", "#d9622b", "#1b9e77", "#b5559b", "#c9a227"),
    *("#5b5fc7", "#56b4e9", "#8c564b", "#555f6b", "#a9b0b8"),
)
MARKERS = "osD^v"
NAMED_TICKS = 40
NUMBERED_CELLS = 14
NAME_LENGTH = 34
STYLE = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.axisbelow": True,
    "axes.formatter.min_exponent": 9,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "svg.hashsalt": "metaderm",
}


def _short(name: str) -> str:
    text = printable(name)
    return text if len(text) <= NAME_LENGTH else f"{text[: NAME_LENGTH - 1]}…"


def _numbers(values: list[float | None], chart: Chart) -> np.ndarray:
    return np.array(values, float) * (100 if chart.percent else 1)


def _series(axes: Axes, chart: Chart, place: int, own: Series, names: list[str]) -> Any:
    """Draws one series, and returns its handle for the legend."""
    y, colour, count = _numbers(own.y, chart), COLOURS[place % len(COLOURS)], len(chart.series)
    marker = MARKERS[place // len(COLOURS) % len(MARKERS)]
    errors = np.abs([y - _numbers(own.low, chart), _numbers(own.high, chart) - y]) if own.low else None
    x = np.array([names.index(str(name)) for name in own.x] if names else own.x, float)
    aside = (place - (count - 1) / 2) / count  # so that intervals do not hide each other
    if chart.style == "bars":
        shared = sum(len(series.x) for series in chart.series) > len(names)
        width = 0.8 / count if shared else 0.8
        lines = {"elinewidth": 1, "ecolor": "#333a42"}
        return axes.bar(x + 0.8 * aside * shared, y, width, yerr=errors, color=colour, error_kw=lines)
    if chart.style == "intervals":
        return axes.errorbar(y, x + 0.6 * aside, xerr=errors, fmt=marker, ms=4, lw=1.4, color=colour)
    if chart.style == "points":
        return axes.scatter(x, y, s=9, color=colour, marker=marker, alpha=0.75, linewidths=0)
    if chart.style == "curves":
        if errors is not None:
            axes.fill_between(x, y - errors[0], y + errors[1], color=colour, alpha=0.15, lw=0)
        return axes.plot(x, y, color=colour, lw=1.6)[0]
    x = x + (0.06 * np.ptp(x) * aside if errors is not None else 0)
    return axes.errorbar(x, y, errors, fmt=f"-{marker}", ms=4, lw=1.6, elinewidth=0.9, color=colour)


def _draw_chart(chart: Chart) -> Figure:
    names = list(dict.fromkeys(x for own in chart.series for x in own.x if isinstance(x, str)))
    sideways, legend = chart.style == "intervals", len(chart.series) > 1
    longest = max(len(_short(own.name)) for own in chart.series)
    across = max(1, min(len(chart.series), 84 // (longest + 6)))
    height = max(3.3, 1 + 0.2 * len(names) * len(chart.series) ** 0.5 * sideways)
    height += 0.2 * math.ceil(len(chart.series) / across) * legend
    slanted = not sideways and len(names) <= NAMED_TICKS and sum(map(len, names)) > 50
    height += 0.04 * max(len(_short(name)) for name in names) if slanted else 0
    figure = Figure(figsize=(6.2, min(height, 20)), layout="constrained")
    axes = figure.subplots()
    handles = [_series(axes, chart, place, own, names) for place, own in enumerate(chart.series)]
    value_label = chart.y_label + " (%)" * (chart.percent and "points" not in chart.y_label)
    if sideways:
        axes.set_yticks(range(len(names)), map(_short, names))
        axes.set(xlabel=value_label, ylabel=chart.x_label, ylim=(len(names) - 0.5, -0.5))
    else:
        axes.set(xlabel=chart.x_label, ylabel=value_label)
        ticks = sorted({float(x) for own in chart.series for x in own.x}) if not names else []
        if 0 < len(names) <= NAMED_TICKS:
            turned = {"rotation": 40, "ha": "right"} if slanted else {}
            axes.set_xticks(range(len(names)), map(_short, names), **turned)  # type: ignore[arg-type]
        elif chart.style == "lines" and len(ticks) <= 12:
            axes.set_xticks(ticks)
    if chart.log:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(matplotlib.ticker.LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.yaxis.set_minor_formatter(matplotlib.ticker.NullFormatter())
    if chart.baseline is not None:
        draw = axes.axvline if sideways else axes.axhline
        draw(_numbers([chart.baseline], chart)[0], color="#7a838d", lw=0.9, ls="--")
    axes.grid(axis="x" if sideways else "y")
    if legend:  # with handles, since matplotlib hides labels that start with an underscore
        figure.legend(
            handles, [_short(own.name) for own in chart.series], loc="outside lower center", ncols=across
        )
    return figure


def _draw_heat_map(heat: HeatMap) -> Figure:
    values = 100 * np.array(heat.values, float)
    side = min(7, 2.4 + 0.25 * len(heat.columns) + 0.07 * max(len(_short(name)) for name in heat.rows))
    figure = Figure(figsize=(side + 0.6, 0.8 * side), layout="constrained")
    axes = figure.subplots()
    low, high = 100 * np.array(heat.limits) if heat.limits else (np.nanmin(values), np.nanmax(values))
    rows, columns = (np.arange(count) for count in values.shape)
    large = max(values.shape) > NUMBERED_CELLS
    edges = {"rasterized": True} if large else {"edgecolors": "white", "linewidth": 1.5}
    shown = axes.pcolormesh(columns, rows, values, cmap="Blues", vmin=low, vmax=high, **edges)
    axes.invert_yaxis()
    if max(values.shape) <= NAMED_TICKS:
        turned = {"rotation": 40, "ha": "right"} if sum(map(len, heat.columns)) > 30 else {}
        axes.set_xticks(range(len(heat.columns)), map(_short, heat.columns), **turned)  # type: ignore[arg-type]
        axes.set_yticks(range(len(heat.rows)), map(_short, heat.rows))
    if not large:
        for row, column in np.argwhere(np.isfinite(values)):
            value = values[row, column]
            colour = "white" if value > low + 0.6 * (high - low) else "#1c2530"
            axes.text(column, row, f"{value:.0f}", ha="center", va="center", color=colour, size=8)
    else:
        figure.colorbar(shown, label="%")
    axes.set(xlabel=heat.column_label, ylabel=heat.row_label)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return figure


def picture(exhibit: Chart | HeatMap, form: str, titled: bool = True) -> bytes:
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = _draw_chart(exhibit) if isinstance(exhibit, Chart) else _draw_heat_map(exhibit)
        if titled:
            figure.suptitle(printable(exhibit.title), weight="bold", size=10, wrap=True)
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(form)
        figure.savefig(buffer := io.BytesIO(), format=form, dpi=150, metadata=undated)
    return buffer.getvalue()


def save_picture(exhibit: Chart | HeatMap, path: Path, or_beside: bool = False) -> Path:
    if (form := path.suffix.lower().lstrip(".")) not in FORMATS:
        raise MetadermError(f"{path}: a plot's name must end in .{', .'.join(FORMATS)}.")
    return write_output(path, picture(exhibit, form), or_beside)
