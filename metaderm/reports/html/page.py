"""The parts of a report as one HTML file."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from metaderm.leaderboard.exhibits import Best
from metaderm.leaderboard.report import Part
from metaderm.leaderboard.styles import line_of
from metaderm.reports import scales
from metaderm.reports.html import geometry
from metaderm.reports.html.glossary import Glossary
from metaderm.reports.tables import cell_text, numeric_columns, right_aligned

THUMBNAIL = 128


@dataclass(frozen=True)
class Gallery:
    """Patient images. No record holds any: they come from the data, on request."""

    title: str
    pictures: list[tuple[np.ndarray, str]]  # uint8 [H, W, 3], and a caption


def _data_url(pixels: np.ndarray) -> str:
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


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
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.globals.update(
        cell_text=cell_text, numeric_columns=numeric_columns, data_url=_data_url, line_of=line_of,
        right_aligned=right_aligned, scales=scales, geometry=geometry, Glossary=Glossary,
    )  # fmt: skip
    environment.tests["best"] = lambda cell: isinstance(cell, Best)
    template = environment.get_template("page.html.jinja")
    return template.render(title=title, parts=parts, notes=notes, galleries=galleries).lstrip()
