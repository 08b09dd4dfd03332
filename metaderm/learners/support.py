"""The labelled examples that a few-shot model is fitted to."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch

from metaderm.backbones.embed import pixel_features
from metaderm.backbones.encoder import Encoder, Features, as_images
from metaderm.data.images.plain_frames import PLAIN_KINDS, plain_shares
from metaderm.errors import MetadermError


@dataclass(frozen=True)
class Support:
    names: list[str]
    labels: list[str]
    groups: np.ndarray  # numbers, so that a saved file holds no patient ids
    features: Features  # the encoder's own, before any whitening
    plain: dict[str, float]  # the images' `plain_shares`
    named: tuple[str, ...] = ()  # the classes, where it has no images and only their names are known
    cases: np.ndarray | None = None  # numbers in order of appearance, if a shot is all photos of a lesion
    files: list[Path | None] | None = None  # where the images were read from; no file keeps them

    @classmethod
    def read(
        cls,
        encoder: Encoder,
        needs: Sequence[str],
        pixels: np.ndarray,
        labels: Sequence[str],
        names: Sequence[str],
        groups: Sequence[str],
    ) -> Self:
        """From uint8 images [N, size, size, 3]. An image whose group is "" is a group of its own."""
        for need in sorted({"masks", "attributes"} & set(needs)):
            raise MetadermError(
                f"This learner needs {need.replace('masks', 'lesion masks')}, which only `bench` gives."
            )
        features = pixel_features(encoder, pixels, needs)
        features |= {"images": as_images(pixels, encoder.device)} if "images" in needs else {}
        numbers = pd.factorize(pd.Series([group or at for at, group in enumerate(groups)]))[0]
        return cls(list(names), list(labels), numbers, features, plain_shares(pixels))

    @classmethod
    def of_names(cls, encoder: Encoder, classes: Sequence[str]) -> Self:
        """No images, for a learner that reads class names."""
        features = {"embeddings": encoder.probe()[None][:0]}
        return cls([], [], np.zeros(0, int), features, dict.fromkeys(PLAIN_KINDS, 0.0), tuple(classes))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def case_numbers(self) -> np.ndarray:
        """[N]. Without `cases`, each photo is one."""
        return np.arange(len(self)) if self.cases is None else self.cases

    @property
    def first_photos(self) -> np.ndarray:
        """[C] the row that stands for each case."""
        return np.unique(self.case_numbers, return_index=True)[1]

    def file(self, row: int) -> Path | None:
        return self.files[row] if self.files else None

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            names=[self.names[at] for at in rows],
            labels=[self.labels[at] for at in rows],
            groups=pd.factorize(self.groups[rows])[0],
            features={name: values[rows] for name, values in self.features.items()},
            cases=None if self.cases is None else pd.factorize(self.cases[rows])[0],
            files=[self.file(at) for at in rows],
        )

    def to(self, device: torch.device) -> Self:
        return replace(self, features={name: values.to(device) for name, values in self.features.items()})

    def in_turns(self) -> Self:
        """With the classes alternating, as they do in an episode."""
        counters: dict[str, count[int]] = defaultdict(count)
        turns = np.array([next(counters[label]) for label in self.labels])
        return self.take(np.lexsort((np.array(self.labels), turns)))
