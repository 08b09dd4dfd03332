"""The parts of a report as one HTML file."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from metaderm.leaderboard.exhibits import Best
from metaderm.leaderboard.report import Part
from metaderm.leaderboard.styles import line_of
from metaderm.reports import scales
from metaderm.reports.html import geometry
from metaderm.reports.html.glossary import Glossary
from metaderm.reports.html.templates import data_url, rendered
from metaderm.reports.tables import cell_text, numeric_columns, right_aligned

THUMBNAIL = 128


@dataclass(frozen=True)
class Gallery:
    """Patient images. No record holds any: they come from the data, on request."""

    title: str
    pictures: list[tuple[np.ndarray, str]]  # uint8 [H, W, 3], and a caption


def html_page(
    title: str, parts: Sequence[Part], notes: Sequence[str] = (), galleries: Sequence[Gallery] = ()
) -> str:
    """A page that needs no network, and in which users' text stays text.

    Args:
        title: The page's own.
        parts: Tables and charts, which get a list of contents.
        notes: Sentences that stand above everything.
        galleries: Patient images, which stand last and bring a warning.
    """
    return rendered(
        "page.html.jinja", {"best": lambda cell: isinstance(cell, Best)},
        cell_text=cell_text, numeric_columns=numeric_columns, data_url=data_url, line_of=line_of,
        right_aligned=right_aligned, scales=scales, geometry=geometry, Glossary=Glossary,
        title=title, parts=parts, notes=notes, galleries=galleries,
    )  # fmt: skip
