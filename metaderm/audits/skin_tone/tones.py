"""Each image's skin tone: the type that the dataset records, or else an estimate from its pixels."""

from pathlib import Path

import numpy as np

from metaderm.audits.skin_tone.colour import BY_THRESHOLD, Outliner, methods_used, skin_colours
from metaderm.audits.skin_types import column_types, type_columns
from metaderm.data.dataset import Dataset


def outliner_for(segmenter: str | Path | None, device: str = "auto") -> Outliner:
    """`segmenter` is the `--out` folder of `metaderm train segmenter`, or the study in it."""
    if segmenter is None:
        return BY_THRESHOLD
    from metaderm.audits.skin_tone.trained_outliner import open_segmenter  # it imports torch

    return open_segmenter(Path(segmenter).expanduser(), device)


def skin_tones(dataset: Dataset, rows: np.ndarray) -> tuple[np.ndarray, str]:
    """Each row's tone, or "" for none, and a phrase that says where the tones came from.

    The two scales are never mixed: where types are recorded, an image without one gets no tone.
    """
    for column in type_columns(dataset):
        if ((types := column_types(dataset, column)[rows]) != "").any():
            return types, f"skin types recorded in {column}"
    colours = skin_colours(dataset, rows)
    source = f"tones estimated by ITA, with lesions from {methods_used(colours)}"
    return np.array(colours["tone"], str), source
