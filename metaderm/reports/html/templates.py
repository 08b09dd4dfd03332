"""Filling in a page's template, so that users' text stays text and pictures need no other file."""

import base64
import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image


def data_url(pixels: np.ndarray) -> str:
    """Of a uint8 image [H, W, 3]."""
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def rendered(template: str, tests: Mapping[str, Callable[..., bool]] | None = None, **names: Any) -> str:
    """A template of this folder, which sees these `names` and jinja `tests`, as do those that it imports."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.globals.update(names)
    environment.tests.update(tests or {})
    return environment.get_template(template).render().lstrip()
