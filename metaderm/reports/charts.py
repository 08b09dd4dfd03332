"""Charts and heat maps, drawn with matplotlib. Users' text is never read as mathematics."""

import io
import math
import textwrap
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metaderm.errors import MetadermError
from metaderm.leaderboard.exhibits import MethodSeries, NotedChart, NotedHeatMap
from metaderm.leaderboard.styles import COLOURS, line_of
from metaderm.reports.scales import as_drawn, cell_digits, colour_limits, needs_legend, value_label
from metaderm.results.exhibits import Chart, HeatMap, Series
from metaderm.store.outputs import write_output
from metaderm.text import printable

FORMATS = ("png", "svg", "pdf")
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
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.family": "sans-serif",
    "svg.hashsalt": "metaderm",
}


def _short(name: str) -> str:
    text = printable(name)
    return text if len(text) <= NAME_LENGTH else f"{text[: NAME_LENGTH - 1]}…"


def _series(axes: Axes, chart: Chart, place: int, series: Series, names: list[str]) -> Any:
    """Draws one series, and returns its handle for the legend."""
    y, (colour, dashed), count = as_drawn(series.y, chart), line_of(series, place), len(chart.series)
    marker = "o" if isinstance(series, MethodSeries) else MARKERS[place // len(COLOURS) % len(MARKERS)]
    errors = (
        np.abs([y - as_drawn(series.low, chart), as_drawn(series.high, chart) - y]) if series.low else None
    )
    x = np.array([names.index(str(name)) for name in series.x] if names else series.x, float)
    shared = sum(len(other.x) for other in chart.series) > len(names)
    aside = shared * (place - (count - 1) / 2) / count  # so that intervals do not hide each other
    drawn: dict[str, Any] = {"color": colour, "ms": 4, "mfc": "white" if dashed else colour}
    if chart.style == "bars":
        width = 0.8 / count if shared else 0.8
        lines = {"elinewidth": 1, "ecolor": "#333a42"}
        return axes.bar(x + 0.8 * aside, y, width, yerr=errors, color=colour, error_kw=lines)
    if chart.style == "intervals":
        return axes.errorbar(y, x + 0.6 * aside, xerr=errors, fmt=marker, lw=1.4, **drawn)
    if chart.style == "points":
        return axes.scatter(x, y, s=9, color=colour, marker=marker, alpha=0.75, linewidths=0)
    if chart.style == "curves":
        if errors is not None:
            axes.fill_between(x, y - errors[0], y + errors[1], color=colour, alpha=0.15, lw=0)
        return axes.plot(x, y, color=colour, lw=1.6)[0]
    x = x + (0.06 * np.ptp(x) * aside if errors is not None else 0)
    return axes.errorbar(x, y, errors, fmt=marker + "-" * (1 + dashed), lw=1.6, elinewidth=0.9, **drawn)


def _draw_chart(chart: Chart) -> Figure:
    names = list(dict.fromkeys(x for series in chart.series for x in series.x if isinstance(x, str)))
    sideways, legend = chart.style == "intervals", needs_legend(chart)
    longest = max(len(_short(series.name)) for series in chart.series)
    across = max(1, min(len(chart.series), 84 // (longest + 6)))
    height = max(3.3, 1 + 0.2 * len(names) * len(chart.series) ** (0.5 * legend) * sideways)
    height += 0.2 * math.ceil(len(chart.series) / across) * legend
    slanted = not sideways and len(names) <= NAMED_TICKS and sum(map(len, names)) > 50
    height += 0.04 * max(len(_short(name)) for name in names) if slanted else 0
    figure = Figure(figsize=(6.2, min(height, 20)), layout="constrained")
    axes = figure.subplots()
    handles = [_series(axes, chart, place, series, names) for place, series in enumerate(chart.series)]
    marks = chart.marks if isinstance(chart, NotedChart) else []
    for mark in marks:
        axes.axvline(mark, color="#e6e9ed", lw=16, zorder=0)
    if sideways:
        axes.set_yticks(range(len(names)), map(_short, names))
        axes.set(xlabel=value_label(chart), ylabel=chart.x_label, ylim=(len(names) - 0.5, -0.5))
    else:
        axes.set(xlabel=chart.x_label, ylabel=value_label(chart))
        ticks = sorted({float(x) for series in chart.series for x in series.x}) if not names else []
        if 0 < len(names) <= NAMED_TICKS:
            turned = {"rotation": 40, "ha": "right"} if slanted else {}
            axes.set_xticks(range(len(names)), map(_short, names), **turned)  # type: ignore[arg-type]
        elif chart.style == "lines" and len(ticks) <= 12:
            axes.set_xticks(ticks, [f"{tick:g}" + "†" * (tick in marks) for tick in ticks])
    if chart.log:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(matplotlib.ticker.LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.yaxis.set_minor_formatter(matplotlib.ticker.NullFormatter())
    if chart.baseline is not None:
        draw = axes.axvline if sideways else axes.axhline
        draw(as_drawn([chart.baseline], chart)[0], color="#7a838d", lw=1.1, ls=":")
    axes.grid(axis="x" if sideways else "y")
    if legend:  # with handles, since matplotlib hides labels that start with an underscore
        figure.legend(
            handles,
            [_short(series.name) for series in chart.series],
            loc="outside lower center",
            ncols=across,
            handlelength=3,
        )
    return figure


def _draw_heat_map(heat: HeatMap) -> Figure:
    values = 100 * np.array(heat.values, float)
    side = min(7, 2.4 + 0.25 * len(heat.columns) + 0.07 * max(len(_short(name)) for name in heat.rows))
    figure = Figure(figsize=(side + 1.4, 0.8 * side + 0.4), layout="constrained")
    axes = figure.subplots()
    low, high = colour_limits(heat)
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
        digits = cell_digits(heat)
        for row, column in np.argwhere(np.isfinite(values)):
            value = values[row, column]
            colour = "white" if value > low + 0.6 * (high - low) else "#1c2530"
            axes.text(column, row, f"{value:.{digits}f}", ha="center", va="center", color=colour, size=8)
    figure.colorbar(shown, label="%")
    axes.set(xlabel=heat.column_label, ylabel=heat.row_label)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return figure


def picture(exhibit: Chart | HeatMap, form: str) -> bytes:
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = _draw_chart(exhibit) if isinstance(exhibit, Chart) else _draw_heat_map(exhibit)
        figure.suptitle(printable(exhibit.title), weight="bold", size=10, wrap=True)
        if isinstance(exhibit, NotedChart | NotedHeatMap) and exhibit.notes:
            notes = textwrap.fill(printable(" ".join(exhibit.notes)), round(15 * figure.get_figwidth()))
            figure.axes[0].annotate(
                notes, (0.5, 0), (0, -6), figure.axes[0].xaxis.label, "offset points",
                size=8, ha="center", va="top", color="#566270",
            )  # fmt: skip
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(form)
        figure.savefig(buffer := io.BytesIO(), format=form, dpi=150, metadata=undated)
    return buffer.getvalue()


def save_picture(exhibit: Chart | HeatMap, path: Path, or_beside: bool = False) -> Path:
    if (form := path.suffix.lower().lstrip(".")) not in FORMATS:
        raise MetadermError(f"{path}: a plot's name must end in .{', .'.join(FORMATS)}.")
    return write_output(path, picture(exhibit, form), or_beside)
