"""How close a segmenter, and the method without weights, come to the true masks and to their ITA."""

import numpy as np
import pandas as pd

from metaderm.audits.skin_tone.colour import BATCH, colour_table
from metaderm.audits.skin_tone.distribution import Findings
from metaderm.audits.skin_tone.healthy_skin import SIZE, Scene
from metaderm.data.dataset import Dataset
from metaderm.models.segmenter import Segmenter
from metaderm.progress import in_batches
from metaderm.results.exhibits import Cell, Chart, Series, Table
from metaderm.scoring.bootstrap import bootstrapped
from metaderm.scoring.value import Value

AMPLE_SKIN = 0.05  # of the image, under the true mask
METHODS = {"": "segmenter", "threshold_": "without weights"}  # by the prefix of their figures' names
SHARES = {
    "pixel_accuracy": "pixel accuracy (%)",
    "dice": "Dice (%)",
    "lesion_missed": "lesion taken for skin (% of pixels)",
    "same_tone": "same tone (%)",
}
DEGREES = {
    "ita_error": "mean ITA error (degrees)",
    "ita_error_ample_skin": f"the mean with at least {AMPLE_SKIN:.0%} usable skin",
    "ita_error_circular": "the mean, the short way round the circle",
    "ita_error_median": "median ITA error",
}


def _colours(scenes: list[Scene], lesions: np.ndarray) -> pd.DataFrame:
    return colour_table(np.array(list(map(Scene.measure, scenes, lesions))))


def compare(true: np.ndarray, truth: pd.DataFrame, found: np.ndarray, guess: pd.DataFrame) -> pd.DataFrame:
    """Each image's figures, from true and found lesions [B, SIZE, SIZE] and the colours that they give."""
    error, both = (guess["ita"] - truth["ita"]).abs(), (true & found).sum((1, 2))
    sizes = true.sum((1, 2)) + found.sum((1, 2))
    figures = {
        "pixel_accuracy": (true == found).mean((1, 2)),
        "dice": np.where(sizes > 0, 2 * both / sizes.clip(1), 1),
        "lesion_missed": (true & ~found).mean((1, 2)),
        "same_tone": guess["tone"] == truth["tone"],
        "ita_error": error,
        "ita_error_ample_skin": error.where(truth["skin"] >= AMPLE_SKIN),
        "ita_error_circular": np.minimum(error, 360 - error),  # ITA jumps from 180 to -180 on bluish skin
        "tone_lost": guess["ita"].isna() & truth["ita"].notna(),
        "tone_made_up": guess["ita"].notna() & truth["ita"].isna(),
    }
    return pd.DataFrame(figures).astype(float)


def _summary(figures: pd.DataFrame, groups: np.ndarray) -> dict[str, Value]:
    def statistics(rows: np.ndarray) -> dict[str, float]:
        drawn = figures.take(rows)
        return dict(drawn.mean()) | {"ita_error_median": drawn["ita_error"].dropna().median()}

    values = bootstrapped(statistics, groups)
    degrees = {name: values[name].as_number(2) for name in DEGREES if name in values}
    return {name: values[name] for name in SHARES} | degrees


def score_segmenter(segmenter: Segmenter, dataset: Dataset, rows: np.ndarray, groups: np.ndarray) -> Findings:
    pixels, masks = dataset.pixels(SIZE, rows), dataset.masks(SIZE, rows)
    lesions = segmenter.open(dataset, rows, SIZE)
    parts: dict[str, list[pd.DataFrame]] = {prefix: [] for prefix in METHODS}
    for places in in_batches("Scoring outlines", len(rows), BATCH):
        scenes, true = [Scene.of(image) for image in pixels[places]], masks[places] > 0
        found = lesions(places), np.array([scene.threshold_lesion() for scene in scenes])
        truth = _colours(scenes, true)
        for prefix, outlined in zip(METHODS, found, strict=True):
            parts[prefix].append(compare(true, truth, outlined, _colours(scenes, outlined)))
    figures = {prefix: pd.concat(batches, ignore_index=True) for prefix, batches in parts.items()}
    values: dict[str, Value] = {}
    for prefix, method in figures.items():
        values |= {prefix + name: value for name, value in _summary(method, groups).items()}
    table = Table(title="Against the true masks", columns=["", *METHODS.values()])
    for name, label in (SHARES | DEGREES).items():
        table.rows.append([label, *(values.get(prefix + name) for prefix in METHODS)])
    for name, label in (("tone_lost", "the true mask"), ("tone_made_up", "this method")):
        counts: list[Cell] = [int(method[name].sum()) for method in figures.values()]
        table.rows.append([f"images with a tone only by {label}", *counts])
    limits = np.linspace(0, 5, 26).round(1).tolist()
    series = [
        Series(name=METHODS[prefix], x=limits, y=[float((method["ita_error"] <= x).mean()) for x in limits])
        for prefix, method in figures.items()
    ]
    chart = Chart(
        title="Images whose ITA is within a limit of the true mask's",
        style="curves",
        x_label="limit (degrees)",
        y_label="images",
        series=series,
    )
    return values, [table, chart]
