"""What the models that learn from a whole dataset share."""

from pathlib import Path
from typing import Self

import numpy as np
import torch

from metaderm.data.dataset import Dataset
from metaderm.data.images.plain_frames import plain_shares
from metaderm.episodes.balanced import reference_rows
from metaderm.episodes.protocols import group_numbers
from metaderm.models.model import Model, ModelInfo
from metaderm.store.weights import Weights

REFERENCE_IMAGES = 2000


class WholeInfo(ModelInfo):
    seed: int
    images: list[str] = []  # the hashes of those that it was trained on


class WholeModel(Model):
    info: WholeInfo

    def untrained(self) -> Self:
        """A model of the same design, classes and seed, with its initial weights."""
        raise NotImplementedError

    def learn(self, dataset: Dataset, rows: np.ndarray, checkpoint: Path | None) -> None:
        raise NotImplementedError

    def refit(self, dataset: Dataset, rows: np.ndarray, checkpoint: Path | None = None) -> Self:
        """The same design, trained afresh on these images. Nothing is saved."""
        model = self.untrained().to(self.encoder.device)
        model.learn(dataset, rows, checkpoint)
        return model.eval()

    def remembering(self, dataset: Dataset, rows: np.ndarray) -> Self:
        """Note what its file has to say of the images that it was trained on."""
        chosen = reference_rows(dataset, rows, REFERENCE_IMAGES)
        groups = torch.as_tensor(group_numbers(dataset)[chosen])
        self.remember(self.read_rows(dataset, chosen)["embeddings"], groups)
        seen = {
            "trained_on": {dataset.name: sorted(set(dataset.table["label"].iloc[rows]))},
            "images": dataset.hashes[rows].tolist(),
            "plain": plain_shares(dataset.pixels(self.size, chosen)[:]),
        }
        self.info = self.info.model_copy(update=seen)
        return self

    def load(self, weights: Weights) -> Self:
        """Take the content of a file of this design."""
        tensors, header = weights
        self.info = type(self.info).model_validate(header)
        self.remember(*(tensors[name].to(self.encoder.device) for name in ("reference", "reference_groups")))
        self.load_learned(tensors)
        return self
