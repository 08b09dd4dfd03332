"""Sections as one HTML file that needs no network."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from metaderm.reports.tables import cell_text, numeric_columns
from metaderm.results.exhibits import Chart, HeatMap, Section

THUMBNAIL = 128


@dataclass(frozen=True)
class Gallery:
    """Patient images. No record holds any: they come from the data, on request."""

    title: str
    pictures: list[tuple[np.ndarray, str]]  # uint8 [H, W, 3], and a caption


def _data_url(pixels: np.ndarray) -> str:
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _svg(exhibit: Chart | HeatMap) -> str:
    from metaderm.reports.charts import picture

    text = picture(exhibit, "svg", titled=False).decode()
    return text[text.index("<svg") :]


def _width(exhibit: Chart | HeatMap) -> str:
    small = isinstance(exhibit, HeatMap) and len(exhibit.columns) <= 8 and max(map(len, exhibit.rows)) <= 14
    return "third" if small else "half"


def html_page(
    title: str, sections: Sequence[Section], notes: Sequence[str] = (), galleries: Sequence[Gallery] = ()
) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    template = environment.from_string(
        Path(__file__).with_name("page.html.jinja").read_text(encoding="utf-8")
    )
    return template.render(
        title=title, sections=sections, notes=notes, galleries=galleries,
        cell_text=cell_text, numeric_columns=numeric_columns, svg=_svg, width=_width, data_url=_data_url,
    ).lstrip()  # fmt: skip
