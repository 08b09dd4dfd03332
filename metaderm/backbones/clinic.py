"""No pixels at all: only where each image was taken."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from metaderm.backbones.base import Lookup
from metaderm.data.dataset import Dataset
from metaderm.errors import MetadermError

MAX_SOURCES = 1000


@dataclass(frozen=True)
class Source(Lookup):
    """The dataset's attribute `source`, one-hot."""

    def lookup(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        numbers, names = pd.factorize(pd.Series(self.attribute(dataset)), sort=True)
        if len(names) > MAX_SOURCES:
            raise MetadermError(f"{dataset.name} has over {MAX_SOURCES:,} sources, so they are no clinics.")
        return np.eye(len(names), dtype=np.float32)[numbers[rows]]

    def attribute(self, dataset: Dataset) -> list[str]:
        if "source" not in dataset.attributes:
            raise MetadermError(f"The clinic floor needs the attribute source, which {dataset.name} lacks.")
        return list(dataset.table["source"])
