"""Random, augmented batches of the training images."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metaderm.backbones.encoder import as_images
from metaderm.compute import Compute, send
from metaderm.episodes.pool import Pool, pool_of
from metaderm.store.rows import Rows
from metaderm.training.augment import Augmentation


@dataclass(frozen=True)
class TrainingSet:
    pixels: Any  # uint8 [N, H, W, 3]; or embeddings [N, D], to train what follows the encoder
    pool: Pool
    device: str
    targets: Tensor | None = None  # on the device, for a recipe that learns more than the pool's classes
    shares: np.ndarray | None = None  # how often to draw each class, for a recipe that does not draw equally

    @property
    def classes(self) -> int:
        return len(self.pool.sizes)


def training_set(pixels: Any, labels: np.ndarray, groups: np.ndarray, compute: Compute) -> TrainingSet:
    """Labels are 0..C-1."""
    pool = pool_of(np.arange(len(labels)), labels, groups, labels.max() + 1)
    return TrainingSet(compute.hold(pixels) if isinstance(pixels, Rows) else pixels, pool, compute.device)


@dataclass(frozen=True)
class Batches:
    """A source of batches. Its generator depends on the seed, the step and its place in the step alone."""

    data: TrainingSet
    augmentation: Augmentation
    rng: np.random.Generator

    def labelled(self, count: int, copies: int = 1) -> tuple[Tensor, Tensor]:
        """Images [count, 3, H, W] and their labels [count], with all classes equally often.

        With `copies`, here and in `episode`, each image stands that often in a row, augmented anew.
        """
        labels = np.resize(self.rng.permutation(self.data.classes), count)
        return self.images(self.rows(labels).repeat(copies)), self.send(labels.repeat(copies))

    def episode(self, ways: int, shots: int, copies: int = 1) -> tuple[Tensor, Tensor]:
        """Images [shots * ways, 3, H, W] of random classes, and their ways: 0, 1, ..., 0, 1, ...

        A class's images come from different groups, as far as it has enough.
        """
        labels = self.rng.choice(self.data.classes, min(ways, self.data.classes), replace=False)
        sizes = self.data.pool.sizes[labels]
        groups = [np.resize(self.rng.choice(size, min(shots, size), replace=False), shots) for size in sizes]
        rows = self.rows(np.tile(labels, shots), np.stack(groups, 1).ravel())
        return self.images(rows.repeat(copies)), self.send(
            np.tile(np.arange(len(labels)), shots).repeat(copies)
        )

    def rows(self, labels: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """An image of each label, from a random one of its groups unless `groups` chooses."""
        pool = self.data.pool
        groups = self.rng.integers(pool.sizes[labels]) if groups is None else groups
        return pool.pick(pool.starts[labels] + groups, self.rng.random(len(labels)))

    def images(self, rows: np.ndarray) -> Tensor:
        pixels = self.data.pixels
        # Indexing a GPU's tensor with a host array would wait for the GPU.
        chosen = pixels[self.send(rows)] if isinstance(pixels, Tensor) else pixels[rows]
        if chosen.ndim == 2:
            return torch.as_tensor(chosen)
        return self.augmentation(as_images(chosen, self.data.device), self.rng)

    def send(self, values: np.ndarray) -> Tensor:
        return send(values, self.data.device)
