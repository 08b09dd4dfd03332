"""The files of `predict --out`: CSV, JSON, or one page with each photo beside its answer."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from metaderm.data.images.reading import read_image, shown_size
from metaderm.errors import MetadermError
from metaderm.predict import DISCLAIMER, Contents, Prediction
from metaderm.progress import progress
from metaderm.reports.html.templates import data_url, rendered
from metaderm.reports.predictions import FORMATS, likeliest, parts, prediction_notes
from metaderm.store.outputs import write_output
from metaderm.text import file_text

SUFFIXES = (".csv", ".json", ".html")
MAX_SHOWN = 2000  # photos on a page
PHOTO, EXAMPLE = 288, 144  # their sides in pixels


def check_out(path: Path, photos: int) -> None:
    """Refuse a file that could not be written for so many photos, before any is classified."""
    if path.suffix.lower() not in SUFFIXES:
        raise MetadermError(f"--out names a file that ends in .csv, .json or .html, unlike {path}.")
    if path.suffix.lower() == ".html" and photos > MAX_SHOWN:
        raise MetadermError(
            f"A page shows at most {MAX_SHOWN:,} photos, and there are {photos:,}. Write CSV or JSON instead."
        )


def _page(predictions: Sequence[Prediction], contents: Contents) -> str:
    @cache
    def picture(file: Path, side: int) -> dict[str, object]:
        """The reader squeezes a photo to a square, and the browser gives it back its shape."""
        width, height = shown_size(file)
        shape = f"{width} / {height}"
        return {"url": data_url(read_image(file, side)), "shape": shape, "name": file_text(str(file))}

    cards = []
    with progress("Making the page", len(predictions), unit="answer") as bar:
        for prediction in predictions:
            photos = [picture(file, PHOTO) for file in prediction.files]
            examples = [(near, near.file and picture(near.file, EXAMPLE)) for near in prediction.nearest]
            cards.append((prediction, photos, examples))
            bar.update()
    notes = prediction_notes(predictions, contents)
    return rendered(
        "predictions.html.jinja",
        cards=cards,
        notes=notes,
        disclaimer=DISCLAIMER,
        parts=parts,
        likeliest=likeliest,
    )


def save_predictions(predictions: Sequence[Prediction], contents: Contents, path: str | Path) -> None:
    """Write the answers in the format that the file's name asks for.

    Args:
        predictions: From `Classifier.classify`.
        contents: From the same classifier's `contents`.
        path: Ends in .csv, .json or .html. A page holds the photos, and needs no network.
    """
    path = Path(path)
    check_out(path, sum(len(prediction.files) for prediction in predictions))
    form = path.suffix.lower().removeprefix(".")
    text = _page(predictions, contents) if form == "html" else FORMATS[form](predictions)
    write_output(path, f"{text}\n".encode())
