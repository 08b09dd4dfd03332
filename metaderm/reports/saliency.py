"""Saliency maps drawn over their images, and the pictures of an explanation."""

import io
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from metaderm.audits.explain.explanation import Explanation, Overlay
from metaderm.audits.explain.saliency import METHODS
from metaderm.data.images.reading import read_image, shown_size
from metaderm.progress import in_batches
from metaderm.reports.charts import STYLE, save_picture
from metaderm.store.outputs import write_output
from metaderm.text import printable

SIDE = 448  # of the square that a photograph is read at, before it is stretched back
PANEL_INCHES, TITLE_INCHES = 2.6, 0.45
CAPTION_LENGTH = 38
BRIGHTEST = 99.5  # the percentile of a map that gets the full colour, since a gradient has a few huge values
ROWS = 6  # of a sheet, before it gets a second column


def photograph(overlay: Overlay) -> tuple[np.ndarray, float]:
    """Its pixels, which may be squeezed, and its true height over its true width."""
    if not isinstance(overlay.origin, str):
        height, width = overlay.origin.shape[:2]
        return np.asarray(Image.fromarray(overlay.origin).convert("RGB")), height / width
    width, height = shown_size(overlay.origin)
    cut = 2 * overlay.border * min(width, height)
    return read_image(overlay.origin, SIDE, overlay.border), (height - cut) / (width - cut)


def tinted(values: np.ndarray) -> np.ndarray:
    """A map as RGBA that is clear where it is zero."""
    top = np.percentile(values, BRIGHTEST) or values.max() or 1
    strength = (values / top).clip(0, 1)
    colours = matplotlib.colormaps["inferno"](0.25 + 0.75 * strength)
    colours[..., 3] = 0.85 * np.sqrt(strength)
    return colours


def _clipped(text: str) -> str:
    text = printable(text)
    return text if len(text) <= CAPTION_LENGTH else f"…{text[1 - CAPTION_LENGTH :]}"


def _draw_row(panels: Sequence[Axes], overlay: Overlay, pixels: np.ndarray, shape: float) -> None:
    frame = (0, 1, shape, 0)
    truth = [] if overlay.truth is None else [f"true: {overlay.truth}"]
    chance = "" if overlay.probability is None else f" ({overlay.probability:.0%})"
    captions = [[Path(overlay.image).name, *truth]]
    panels[0].imshow(pixels, extent=frame)
    for axes, (method, values) in zip(panels[1:], overlay.maps.items(), strict=True):
        # Grey, so that no colour of the skin passes for saliency.
        axes.imshow(pixels.mean(2), cmap="gray", vmin=0, vmax=320, extent=frame)
        axes.imshow(tinted(values), extent=frame, interpolation="bilinear")
        name = METHODS[method] + ("" if values.any() else " is empty")
        captions.append([name, f"for {overlay.label}{chance}"])
    for axes, lines in zip(panels, captions, strict=True):
        if overlay.mask is not None and 0 < overlay.mask.mean() < 1:
            centres = (np.arange(len(overlay.mask)) + 0.5) / len(overlay.mask)
            axes.contour(centres, centres * shape, overlay.mask, [0.5], colors="#19e0e0", linewidths=0.8)
        axes.set_title("\n".join(map(_clipped, lines)), size=8, weight="normal", pad=3)


def sheet(overlays: Sequence[Overlay]) -> Figure:
    """Each image in its own proportions, beside its maps."""
    photographs, across = [photograph(overlay) for overlay in overlays], 1 + (len(overlays) > ROWS)
    rows, panels = -(-len(overlays) // across), 1 + len(METHODS)
    height = PANEL_INCHES * min(max(shape for _, shape in photographs), 1.5)
    figure = Figure(figsize=(PANEL_INCHES * panels * across, (height + TITLE_INCHES) * rows))
    gap = TITLE_INCHES / (height + TITLE_INCHES) / rows
    figure.subplots_adjust(0.01, 0.1 * gap, 0.99, 1 - 0.9 * gap, wspace=0.04, hspace=TITLE_INCHES / height)
    grid = figure.subplots(rows, panels * across, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for row, overlay, shown in zip(grid.reshape(-1, panels), overlays, photographs, strict=False):
        _draw_row(list(row), overlay, *shown)
    return figure


def _save_sheet(overlays: Sequence[Overlay], path: Path) -> Path:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the picture's own name has the letters
        sheet(overlays).savefig(buffer := io.BytesIO(), format="png", dpi=120)
    return write_output(path, buffer.getvalue(), or_beside=True)


def _file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text)[:50]


def save_pictures(explanation: Explanation, out: str | Path = "runs") -> list[Path]:
    """Write a picture for each named image, or one sheet for a dataset; then the t-SNE maps.

    Args:
        explanation: From `explain`.
        out: The folder under which `pictures` is made.
    """
    folder, overlays = Path(out).expanduser() / "pictures" / explanation.name, explanation.overlays
    paths, step = [folder / "saliency.png"], len(overlays)
    if explanation.study is None:  # numbered, since files in different folders may share a name
        names, step = [_file_name(Path(overlay.image).stem) for overlay in overlays], 1
        paths = [folder / f"{at:0{len(str(len(names)))}}-{name}.png" for at, name in enumerate(names, 1)]
    batches = in_batches("Drawing", len(overlays), step, "picture")
    saved = [_save_sheet(overlays[batch], path) for batch, path in zip(batches, paths, strict=True)]
    charts = {folder / f"tsne-{_file_name(by)}.png": chart for by, chart in explanation.charts.items()}
    return saved + [save_picture(chart, path, or_beside=True) for path, chart in charts.items()]
