"""The colour of each image's healthy skin, measured once and cached."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from metaderm.audits.skin_tone.doubts import DOUBTS, doubt
from metaderm.audits.skin_tone.healthy_skin import REVISION, SIZE, Scene
from metaderm.audits.skin_tone.ita import angle, tone_names
from metaderm.data.dataset import Dataset
from metaderm.data.images.pictures import READER_REVISION, Pictures
from metaderm.progress import in_batches
from metaderm.store.cache import cache_path
from metaderm.store.keys import content_key
from metaderm.store.rows import cached_rows
from metaderm.text import counted

MASKS, SEGMENTER, THRESHOLD = "the dataset's masks", "a trained segmenter", "a threshold without weights"
BATCH = 32
VERDICTS = ("", *DOUBTS)  # the cache holds places in this
Lesions = Callable[[slice], np.ndarray]  # from places among some rows to bool [B, SIZE, SIZE]


@dataclass(frozen=True)
class Outliner:
    """A source of lesion masks."""

    name: str
    key: str
    open: Callable[[Dataset, np.ndarray], Lesions] | None = None  # None thresholds each image


def mask_hashes(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """The content keys of these rows' masks, which must all exist."""
    return Pictures.of([origin for row in rows if (origin := dataset.mask_origins[row]) is not None]).keys


def _true_lesions(dataset: Dataset, rows: np.ndarray) -> Lesions:
    masks = dataset.masks(SIZE, rows)
    return lambda places: masks[places] > 0


BY_MASKS, BY_THRESHOLD = Outliner(MASKS, "masks", _true_lesions), Outliner(THRESHOLD, "threshold")


def colour_table(measured: np.ndarray) -> pd.DataFrame:
    """From what `Scene.measure` gives [N, 3]: `l_star`, `b_star`, `ita`, `tone`, and `skin` as a share."""
    l_star, b_star = measured[:, :2].T.round(3)
    ita = angle(l_star, b_star).round(3)  # before binning, so that a saved table agrees with itself
    columns = {"l_star": l_star, "b_star": b_star, "ita": ita, "tone": tone_names(ita)}
    return pd.DataFrame(columns | {"skin": measured[:, 2]})


def _measure(dataset: Dataset, rows: np.ndarray, outliner: Outliner) -> np.ndarray:
    """[N, 4]: what `Scene.measure` gives, and the place of its verdict."""

    def judged(scene: Scene, lesion: np.ndarray) -> tuple[float, ...]:
        l_star, b_star, share = scene.measure(lesion)
        verdict = doubt(scene, lesion, l_star, b_star, outliner is BY_MASKS)
        return l_star, b_star, share, VERDICTS.index(verdict)

    def compute(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        pixels = dataset.pixels(SIZE, rows[missing])
        lesions = outliner.open(dataset, rows[missing]) if outliner.open else None
        for places in in_batches("Measuring skin", len(missing), BATCH):
            scenes = [Scene.of(image) for image in pixels[places]]
            found = lesions(places) if lesions else [scene.threshold_lesion() for scene in scenes]
            yield missing[places], np.array(list(map(judged, scenes, found)))

    keys = dataset.hashes[rows]
    if outliner is BY_MASKS:
        keys = np.char.add(keys, mask_hashes(dataset, rows))
    folder = cache_path("checks", f"skin-{content_key(outliner.key, REVISION, READER_REVISION)}")
    return cached_rows(folder, keys, compute)[:]


def skin_colours(
    dataset: Dataset, rows: np.ndarray, otherwise: Outliner = BY_THRESHOLD, masks: bool = True
) -> pd.DataFrame:
    """The `colour_table` of these rows, with the `method` that found each lesion. Masks come first.

    An image whose skin cannot be measured has no colour and no tone, and its `doubt` says why.
    `measured_ita` is the angle before any doubt.
    """
    masked, measured = dataset.has_mask[rows] & masks, np.empty((len(rows), 4))
    for chosen, outliner in ((masked, BY_MASKS), (~masked, otherwise)):
        if chosen.any():
            measured[chosen] = _measure(dataset, rows[chosen], outliner)
    verdicts = measured[:, 3].astype(int)
    unchecked = angle(measured[:, 0], measured[:, 1])
    measured[verdicts > 0, :2] = np.nan
    methods, doubts = np.where(masked, MASKS, otherwise.name), np.array(VERDICTS)[verdicts]
    return colour_table(measured).assign(method=methods, doubt=doubts, measured_ita=unchecked)


def methods_used(colours: pd.DataFrame) -> str:
    counts = colours["method"].value_counts()
    return " and ".join(f"{method} ({counted(int(count), 'image')})" for method, count in counts.items())
