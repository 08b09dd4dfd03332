"""A leaderboard in each of its formats."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from metaderm.data.dataset import Dataset
from metaderm.errors import MetadermError, unknown
from metaderm.leaderboard.figures import shots_chart
from metaderm.leaderboard.leaderboard import Leaderboard
from metaderm.leaderboard.report import report_parts
from metaderm.leaderboard.styles import Styles
from metaderm.progress import note, progress
from metaderm.reports.tables import sections_csv, sections_text
from metaderm.results.exhibits import Chart, HeatMap, Table

FORMATS = {"table": ".txt", "markdown": ".md", "latex": ".tex", "csv": ".csv", "html": ".html"}
EXAMPLES = 6  # images of each tail class


def format_leaderboard(leaderboard: Leaderboard, form: str = "table", images: Iterable[Dataset] = ()) -> str:
    """A leaderboard as text.

    Args:
        leaderboard: From `make_leaderboard`.
        form: `table`, `markdown`, `latex`, `csv` or `html`.
        images: Datasets, of whose tails the HTML shows examples.
    """
    if form not in FORMATS:
        raise unknown("format", form, FORMATS)
    if form == "html":
        return _report(leaderboard, images)
    studies = [] if leaderboard.benchmark or leaderboard.layout.captioned else leaderboard.studies
    if form == "csv":
        if leaderboard.boards and studies:
            note("The CSV holds the few-shot results. For the studies, name their folder alone.")
        return sections_csv(leaderboard.tables(wide=True) if leaderboard.boards else leaderboard.studies)
    return sections_text([*leaderboard.tables(), *studies], form).lstrip() + "\n"


def _report(leaderboard: Leaderboard, images: Iterable[Dataset]) -> str:
    from metaderm.reports.html.page import THUMBNAIL, Gallery, html_page

    galleries = []
    for dataset in images:
        tail = dataset.table[dataset.table["label"].isin(dataset.tail)].drop_duplicates("group")
        shown = tail.groupby("label").head(EXAMPLES).sort_values("label", kind="stable")
        pictures = zip(dataset.pixels(THUMBNAIL, np.array(shown.index))[:], shown["label"], strict=True)
        galleries.append(Gallery(f"Examples of the tail of {dataset.title}", list(pictures)))
    notes = [] if leaderboard.boards else leaderboard.notes  # or they stand under the overall ranking
    return html_page("metaderm report", report_parts(leaderboard), notes, galleries)


def save_shots_plot(leaderboard: Leaderboard, path: Path) -> None:
    """Accuracy against shots, as png, svg or pdf."""
    from metaderm.reports.charts import save_picture

    titles = {f"{board.data}, {board.first.question}" for board in leaderboard.boards}
    if len(titles) != 1:
        raise MetadermError(
            f"--plot draws one dataset and question, not {len(titles)}. Add --dataset and --ways."
        )
    chart = shots_chart(leaderboard.boards, Styles(leaderboard.boards))
    save_picture(chart.model_copy(update={"title": titles.pop()}), path)


def _slug(text: str) -> str:
    return re.sub(r"[\W_]+", "-", text.lower())[:60].strip("-")


def save_charts(leaderboard: Leaderboard, folder: str | Path, form: str = "pdf") -> list[Path]:
    """Save every chart of the HTML report in a file of its own, and return the files.

    Args:
        leaderboard: From `make_leaderboard`.
        folder: Where they go.
        form: `pdf`, `svg` or `png`.
    """
    from metaderm.reports.charts import FORMATS, save_picture

    if form not in FORMATS:
        raise unknown("chart format", form, FORMATS)
    charts: dict[str, Chart | HeatMap] = {}
    uses: Counter[str] = Counter()
    for part in report_parts(leaderboard):
        for exhibit in (exhibit for section in (part.section, *part.folded) for exhibit in section.exhibits):
            if not isinstance(exhibit, Table):
                name = f"{_slug(f'{part.group} {part.link}')}--{_slug(exhibit.title)}"
                uses[name] += 1
                titled = exhibit.model_copy(update={"title": f"{part.section.title}: {exhibit.title}"})
                charts[name + f"--{uses[name]}" * (uses[name] > 1)] = titled
    paths = []
    with progress("Drawing", len(charts), unit="chart") as bar:
        for name, chart in charts.items():
            paths.append(save_picture(chart, Path(folder, f"{name}.{form}"), or_beside=True))
            bar.update()
    return paths
