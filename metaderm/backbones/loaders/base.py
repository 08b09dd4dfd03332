"""What a loader is: one pretrained model, as its own library reads it."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metaderm.errors import MetadermError

STAGES = 3  # the deepest maps that the `layers` readout takes
TextTower = Callable[[list[str]], Tensor]  # to [len(texts), D], in the space of the images' embeddings
UNDECLARED = "undeclared"  # the pretraining of a user's own weights


def map_indices(stages: int) -> list[int]:
    """The stages whose maps are read. A transformer lists every block, so one from each last quarter."""
    return list(range(stages - 1, -1, -max(1, stages // 4)))[:STAGES][::-1]


def library(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MetadermError(
            f"This model needs the package {error.name}. Install it with: pip install 'metaderm[{extra}]'"
        ) from error


class ImageTower(nn.Module):
    """Images [B, 3, H, W] in 0..1 to a list: maps [B, C, h, w] if `maps` is set, then embeddings [B, D]."""

    mean: Tensor
    deviation: Tensor
    side: int | None = None  # that it shrinks images to

    def __init__(self, model: Any, maps: bool, mean: Any, deviation: Any) -> None:
        super().__init__()
        self.model, self.maps = model, maps
        self.set_normalization(mean, deviation)

    def set_normalization(self, mean: Any, deviation: Any) -> None:
        """Each is a number for each colour, or None to keep it."""
        for name, values in (("mean", mean), ("deviation", deviation)):
            if values is not None:
                self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        if self.side:
            images = F.interpolate(images, self.side, mode="bicubic", antialias=True)
        return self.read((images - self.mean) / self.deviation)

    def read(self, pixels: Tensor) -> list[Tensor]:
        raise NotImplementedError


@dataclass(frozen=True)
class Loader:
    family: ClassVar[str]
    takes: ClassVar[tuple[str, ...]] = ()  # which of `weights` and `arguments` it can use

    name: str  # in its library or on the hub
    folder: Path | None = None  # that holds the model, in place of the hub
    weights: Path | None = None
    arguments: str = ""  # for the constructor, as in "depth=6, qk_norm=true"

    def __str__(self) -> str:
        return f"{self.family}:{self.folder or self.name}"

    def check(self) -> None:
        """Refuse a name that the library does not know."""

    def framing(self) -> tuple[int, float]:
        """The side of its input in pixels, and the central share of an image's width that it reads."""
        return 224, 1.0

    def pretraining(self) -> list[str]:
        """The data behind its weights, as far as its name tells."""
        return [UNDECLARED if self.folder or self.weights else f"that of {self}"]

    def fetch(self, size: int) -> None:
        """Download what `fingerprint` needs and would not download itself."""

    def fingerprint(self, size: int) -> str:
        """The hash or the hub's revision of its weights."""
        raise NotImplementedError

    def image_tower(self, size: int, maps: bool, skeleton: bool) -> ImageTower:
        """A `skeleton` is about to get other weights, so it need not fetch its own."""
        raise NotImplementedError

    def has_text_tower(self) -> bool:
        return False

    def text_tower(self) -> TextTower:
        raise NotImplementedError
