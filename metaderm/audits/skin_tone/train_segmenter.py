"""`metaderm train segmenter`: learn to outline lesions, and score that on held-out groups."""

from pathlib import Path
from typing import Any

import numpy as np

from metaderm.audits.skin_tone.colour import mask_hashes
from metaderm.audits.skin_tone.healthy_skin import REVISION, SIZE
from metaderm.audits.skin_tone.segmenter_scores import score_segmenter
from metaderm.compute import local_compute, seeded
from metaderm.config.bounds import Joining
from metaderm.config.settings import Settings, shareable
from metaderm.data.dataset import Dataset
from metaderm.episodes.pool import pool_of
from metaderm.errors import MetadermError, unknown
from metaderm.models.segmenter import KIND, MaskedSet, Segmenter, SegmenterTraining
from metaderm.progress import note
from metaderm.results.study import Study
from metaderm.store.keys import content_key
from metaderm.store.layout import model_path
from metaderm.store.weights import Weights, trained_once
from metaderm.studies.draft import Draft
from metaderm.studies.folds import components, deal_folds
from metaderm.text import counted
from metaderm.training.loop import train

TENTHS = 10
HELD_OUT = {"test": (0, 1), "validation": (2,)}  # tenths of the groups


def split_rows(
    dataset: Dataset, split: str, duplicates: Joining
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows with masks to train on and to hold out, and every row's group.

    The test groups are the same for every seed, and a validation run neither trains nor scores on them.
    """
    if split not in HELD_OUT:
        raise unknown("split", split, HELD_OUT)
    if not dataset.has_mask.any():
        raise MetadermError(
            f"{dataset.name} has no lesion masks to learn from. isic2018 reads them from its folder, "
            "and a custom table can name them with --mask-column."
        )
    rows, groups = np.flatnonzero(dataset.has_mask), components(dataset, duplicates)
    if (count := len(set(groups[rows]))) < TENTHS:
        raise MetadermError(f"A segmenter needs masks in {TENTHS} groups, and {dataset.name} has {count}.")
    tenth = deal_folds(dataset.table["label"].to_numpy()[rows], groups[rows], TENTHS, 0)
    return rows[tenth > max(HELD_OUT[split])], rows[np.isin(tenth, HELD_OUT[split])], groups


def train_segmenter(
    dataset: str | Dataset,
    data: str | Path | None = None,
    *,
    split: str = "test",
    preset: str | None = None,
    settings: Settings | None = None,
    seed: int = 0,
    device: str = "auto",
    out: str | Path = "runs",
    **options: Any,
) -> Study:
    """Train a U-Net on a dataset's lesion masks, for `audit_skin_tone(..., segmenter=out)`.

    Args:
        dataset: A name, or a `Dataset`.
        data: The dataset's folder or table.
        split: test, or validation for choosing settings.
        preset: quick or standard.
        settings: Changes to the preset.
        seed: Seeds training.
        device: auto, cpu, cuda, cuda:N or mps.
        out: The folder for the study and the models.
        options: Fields of `DataOptions`.
    """
    draft = Draft("train segmenter", out, settings, seed)
    loaded = draft.open(dataset, data, options)
    draft.choose_preset(preset)
    recipe, compute = draft.configured(SegmenterTraining()), local_compute(device)
    rows, held, groups = split_rows(loaded, split, recipe.duplicates)

    def fit(checkpoint: Path) -> Weights:
        with seeded(seed):
            network = recipe.unet(recipe.pretrained)
        note(f"Training a segmenter on {len(rows):,} images")
        pool = pool_of(np.arange(len(rows)), np.zeros(len(rows), int), groups[rows], 1)
        pixels, masks = loaded.pixels(recipe.size, rows), loaded.masks(recipe.size, rows)
        masked = MaskedSet(pixels, pool, compute.device, masks=masks)
        train(network, recipe, masked, seed, compute, checkpoint)
        return network.state_dict(), {"kind": KIND, "settings": shareable(recipe)}

    seen = loaded.hashes[rows].tolist(), mask_hashes(loaded, rows).tolist(), groups[rows]
    key = content_key(KIND, recipe.revision, shareable(recipe), seen, seed, compute.kind, compute.precision)
    segmenter = Segmenter(trained_once(model_path(draft.folder, key), fit), compute)
    draft.add(
        *score_segmenter(segmenter, loaded, held, groups[held]),
        f"On the {split} part: {len(held):,} images in {len(set(groups[held])):,} groups. None is "
        f"among the groups of the {len(rows):,} training images. 95% intervals resample groups.",
        f"Masks are compared at {SIZE} px. An ITA error needs a tone from both masks, and is in true CIELAB.",
    )
    if unmasked := int((~loaded.has_mask).sum()):
        draft.notes.append(f"Left out for lack of a mask: {counted(unmasked, 'image')}.")
    title = f"Lesion segmenter on {loaded.title}, U-Net on {recipe.encoder}"
    tested = loaded.hashes[held].tolist(), mask_hashes(loaded, held).tolist(), groups[held]
    study_key = key, tested, REVISION, loaded.caveats
    return draft.save(title, study_key, {"split": split}, device=compute.kind, models=(key,))
