"""A leaderboard in each of its formats."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from metaderm.data.dataset import Dataset
from metaderm.errors import MetadermError, unknown
from metaderm.leaderboard.figures import shots_chart
from metaderm.leaderboard.leaderboard import Leaderboard
from metaderm.progress import note
from metaderm.reports.tables import sections_csv, sections_text

FORMATS = {"table": ".txt", "markdown": ".md", "latex": ".tex", "csv": ".csv", "html": ".html"}
EXAMPLES = 6  # images of each tail class


def format_leaderboard(leaderboard: Leaderboard, form: str = "table", images: Iterable[Dataset] = ()) -> str:
    """As `table`, `markdown`, `latex`, `csv` or `html`. HTML shows examples from the datasets in `images`."""
    if form not in FORMATS:
        raise unknown("format", form, FORMATS)
    if form == "html":
        return _report(leaderboard, images)
    if form == "csv":
        if leaderboard.boards and leaderboard.studies:
            note("The CSV holds the few-shot results. For the studies, name their folder alone.")
        return sections_csv(leaderboard.tables(wide=True) if leaderboard.boards else leaderboard.studies)
    return sections_text([*leaderboard.tables(), *leaderboard.studies], form).lstrip() + "\n"


def _report(leaderboard: Leaderboard, images: Iterable[Dataset]) -> str:
    from metaderm.reports.page import THUMBNAIL, Gallery, html_page

    galleries = []
    for dataset in images:
        tail = dataset.table[dataset.table["label"].isin(dataset.tail)].drop_duplicates("group")
        shown = tail.groupby("label").head(EXAMPLES).sort_values("label", kind="stable")
        pictures = zip(dataset.pixels(THUMBNAIL, np.array(shown.index))[:], shown["label"], strict=True)
        galleries.append(Gallery(f"Examples of the tail of {dataset.title}", list(pictures)))
    return html_page("metaderm report", leaderboard.report(), leaderboard.notes, galleries)


def save_shots_plot(leaderboard: Leaderboard, path: Path) -> None:
    """Accuracy against shots, as png, svg or pdf."""
    from metaderm.reports.charts import save_picture

    titles = {f"{board.data}, {board.first.question}" for board in leaderboard.boards}
    if len(titles) != 1:
        raise MetadermError(
            f"--plot draws one dataset and question, not {len(titles)}. Add --dataset and --ways."
        )
    save_picture(shots_chart(leaderboard.boards).model_copy(update={"title": titles.pop()}), path)
