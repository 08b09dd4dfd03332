"""The backbone of the floors that read attributes alone."""

from dataclasses import dataclass

import numpy as np

from metaderm.backbones.base import Lookup
from metaderm.data.dataset import Dataset


@dataclass(frozen=True)
class NoPixels(Lookup):
    """The same embedding for every image, so that only attributes tell them apart."""

    def lookup(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        return np.zeros((len(rows), 1), np.float32)
