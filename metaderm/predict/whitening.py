"""Whitening by a user's unlabelled images, in place of a dataset's head."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from metaderm.backbones.embed import pixel_features
from metaderm.backbones.encoder import Encoder
from metaderm.backbones.space import Space
from metaderm.errors import MetadermError
from metaderm.learners.few_shot import FewShotModel
from metaderm.predict.photos import read_cases
from metaderm.progress import note

MIN_IMAGES = 20


def check_whitening(model: FewShotModel, count: int) -> None:
    """Refuse a model that so many reference images cannot whiten, before any is read."""
    if model.info.settings["features"] == "raw" or list(model.module.parameters()):
        raise MetadermError(
            f"--reference cannot go with this model of {model.info.learner}, which compares embeddings as "
            "they are, or as it was trained on them. Leave out --model, or give a run of best."
        )
    if count < MIN_IMAGES:
        raise MetadermError(
            f"--reference needs at least {MIN_IMAGES} different images that can be read, and has {count}."
        )


def whiten(model: FewShotModel, embeddings: Tensor) -> None:
    """Fit the model's space to embeddings [N, D], as if they were all of one class."""
    assert isinstance(model.space, Space)
    check_whitening(model, len(embeddings.unique(dim=0)))
    model.space.fit(embeddings, torch.zeros(len(embeddings), dtype=torch.long), model.info.settings["ridge"])
    model.info = model.info.model_copy(update={"whitened_by": len(embeddings)})


def whiten_by_files(model: FewShotModel, files: Sequence[Path]) -> None:
    """By a fixed sample of them, as large as that of a head. An image that cannot be read is named."""
    chosen = np.random.default_rng(0).permutation(len(files))[: model.info.settings["reference_images"]]
    note(f"Whitening by {len(chosen):,} of the {len(files):,} reference images.")
    backbone = model.encoder.backbone
    # One view of each, as of a head's images.
    upright = Encoder(replace(backbone, views=1, zooms=backbone.zooms[:1]), model.encoder.network)
    upright = upright.to(model.encoder.device).eval()
    batches = read_cases([[files[at]] for at in sorted(chosen)], backbone.size, skip_bad_images=True)
    whiten(model, torch.cat([pixel_features(upright, pixels)["embeddings"] for _, pixels, _ in batches]))
