"""What the search for duplicates found: groups.csv, and a page to check them by eye."""

from pathlib import Path

import numpy as np

from metaderm.data.dataset import Dataset
from metaderm.data.tables.files import write_table
from metaderm.duplicates import Duplicates
from metaderm.reports.html.page import THUMBNAIL, Gallery, html_page
from metaderm.store.outputs import write_output

MAX_SHOWN = 3000  # images


def summary_text(dataset: Dataset, found: Duplicates) -> str:
    count = found.summary()
    lines = [
        f"{dataset.title}: {count['images']:,} images in {count['groups_before']:,} groups, "
        f"now {count['groups']:,}; the largest has {count['largest_group']}.",
        f"Links: {count['copy_links']:,} between copies, {count['reshot_links']:,} between likely re-shots, "
        f"{count['refused_links']:,} refused for making a group too large.",
    ]
    if found.recall is not None:
        precision = "undefined" if found.precision is None else f"{found.precision:.0%}"
        lines.append(
            f"Without the dataset's own groups, and scored against them over pairs of images: "
            f"precision {precision}, recall {found.recall:.0%}."
        )
    return "\n".join(lines)


def save_duplicates(dataset: Dataset, found: Duplicates, folder: Path) -> tuple[Path, Path]:
    """Write the groups and the contact sheet. Both name files, and the sheet holds pixels."""
    groups = write_table(found.table[["image", "group"]], folder / "groups.csv", or_beside=True)
    return groups, write_output(folder / "contact_sheet.html", _page(dataset, found).encode(), or_beside=True)


def _page(dataset: Dataset, found: Duplicates) -> str:
    # A group is news if it was several before. Copies are always shown, with their conflicts first.
    table = found.table
    news = table.groupby("group")["before"].transform("nunique") > 1
    table = table[news | table.index.isin(found.copies.ravel())]
    groups = [rows for _, rows in table.groupby("group")]
    groups.sort(key=lambda rows: (-rows["label"].nunique(), -len(rows)))
    shown = groups[: np.searchsorted(np.cumsum([len(rows) for rows in groups]), MAX_SHOWN) + 1]
    rows = [row for group in shown for row in group.index]
    pixels = dict(zip(rows, dataset.pixels(THUMBNAIL, np.array(rows))[:], strict=True)) if rows else {}
    galleries = []
    for group in shown:
        title = group["group"].iloc[0] + ": labels differ" * (group["label"].nunique() > 1)
        images = [(pixels[r.Index], f"{r.label}\n{r.image}\nwas in {r.before}") for r in group.itertuples()]
        galleries.append(Gallery(title, images))
    count = f"Showing {len(shown):,} of the {len(groups):,} groups that grew or hold copies."
    return html_page("Duplicates", [], [*summary_text(dataset, found).splitlines(), count], galleries)
