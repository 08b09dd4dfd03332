"""What the search for duplicates found: groups.csv, and a page to check them by eye."""

import base64
import io
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from metaderm.data.dataset import Dataset
from metaderm.data.tables import write_table
from metaderm.duplicates import Duplicates
from metaderm.store.files import write_text

THUMBNAIL = 128
MAX_SHOWN = 3000  # images
_STYLE = """body{font:14px sans-serif;margin:2em}section{border-top:1px solid #ccc}h2{font-size:1em}
figure{display:inline-block;vertical-align:top;width:128px;margin:0 8px 8px 0}
figcaption{font-size:11px;overflow-wrap:anywhere}"""


def summary_text(dataset: Dataset, found: Duplicates) -> str:
    facts = found.summary()
    caveats = f" ({', '.join(dataset.caveats)})" if dataset.caveats else ""
    lines = [
        f"{dataset.name}{caveats}: {facts['images']:,} images in {facts['groups_before']:,} groups, "
        f"now {facts['groups']:,}; the largest has {facts['largest_group']}.",
        f"Links: {facts['copy_links']:,} between copies, {facts['reshot_links']:,} between likely re-shots, "
        f"{facts['refused_links']:,} refused for making a group too large.",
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
    groups, sheet = folder / "groups.csv", folder / "contact_sheet.html"
    write_table(found.table[["image", "group"]], groups)
    write_text(sheet, _page(dataset, found))
    return groups, sheet


def _page(dataset: Dataset, found: Duplicates) -> str:
    # A group is news if it was several before. Copies are always shown, with their conflicts first.
    table = found.table
    news = table.groupby("group")["before"].transform("nunique") > 1
    table = table[news | table.index.isin(found.copies.ravel())]
    groups = sorted(
        (rows for _, rows in table.groupby("group")), key=lambda rows: (-rows["label"].nunique(), -len(rows))
    )
    shown = groups[: np.searchsorted(np.cumsum([len(rows) for rows in groups]), MAX_SHOWN) + 1]
    rows = [row for group in shown for row in group.index]
    pixels = dict(zip(rows, dataset.pixels(THUMBNAIL, np.array(rows))[:], strict=True)) if rows else {}
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8"><title>Duplicates</title>',
            f"<style>{_STYLE}</style><h1>Duplicates</h1>",
            "<p><b>This page holds patient images and file names. Treat it as the data.</b></p>",
            *(f"<p>{escape(line)}</p>" for line in summary_text(dataset, found).splitlines()),
            f"<p>Showing {len(shown):,} of the {len(groups):,} groups that grew or hold copies.</p>",
            *(_section(group, pixels) for group in shown),
            "</html>\n",
        ]
    )


def _section(group: pd.DataFrame, pixels: dict[int, np.ndarray]) -> str:
    figures = [
        f'<figure><img alt="" src="{_data_url(pixels[row])}"><figcaption><b>{escape(label)}</b><br>'
        f"{escape(image)}<br>was in {escape(before)}</figcaption></figure>"
        for row, image, label, before in group[["image", "label", "before"]].itertuples()
    ]
    conflict = ": labels differ" if group["label"].nunique() > 1 else ""
    return f"<section><h2>{escape(group['group'].iloc[0])}{conflict}</h2>{''.join(figures)}</section>"


def _data_url(pixels: np.ndarray) -> str:
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
