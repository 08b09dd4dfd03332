"""What a backbone is."""

from dataclasses import dataclass, replace
from itertools import cycle, islice, product
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from metaderm.config.bounds import PositiveShare, Side
from metaderm.config.settings import keyed
from metaderm.data.dataset import Dataset
from metaderm.episodes.split import Fold
from metaderm.errors import MetadermError
from metaderm.store.keys import content_key

Readout = Literal["last", "layers", "unit-layers", "statistics"]


@dataclass(frozen=True)
class Backbone:
    """The settings of a network, and how to build it. A subclass's fields are its own settings.

    Args:
        size: The side of the square that images are squeezed to.
        readout: How the network's maps become one embedding.
        views: Average over a half turn (2), the quarter turns (4), or those and their flips (8).
        zooms: Average over central crops of these widths.
        pair_views: Take the zooms and the symmetries in pairs, instead of in all their combinations.
        pretraining: The data behind the starting weights. Empty means that it is trained from scratch.
        tune: Train a pretrained network too, instead of freezing it.
        lora: Train only changes of this rank to a pretrained network's weights. 0 means no LoRA.
        lora_share: The share of the network's layers that LoRA changes, counted from the last.
    """

    revision: ClassVar[int] = 1  # raise it when the same settings give other numbers
    order: ClassVar[int] = 1  # orientations in each field of the maps, which the readout pools over
    family: ClassVar[str] = ""  # a name under which presets reach several backbones
    trains_on_crops: ClassVar[bool] = False  # whether its network may get images smaller than `size`
    reads_pixels: ClassVar[bool] = True

    size: Side = 64
    readout: Readout = "last"
    views: Literal[1, 2, 4, 8] = 1
    zooms: Annotated[tuple[PositiveShare, ...], Field(min_length=1, max_length=8)] = (1.0,)
    pair_views: bool = False
    pretraining: str = ""
    tune: bool = False
    lora: Annotated[int, Field(ge=0, le=256)] = 0
    lora_share: PositiveShare = 0.5

    @classmethod
    def named(cls, argument: str) -> Self:
        """The backbone for `NAME:argument`."""
        if argument:
            raise MetadermError(f"This backbone takes nothing after a colon, but got {argument!r}.")
        return cls()

    @property
    def all_views(self) -> list[tuple[float, int]]:
        """Each view's crop width and symmetry."""
        symmetries = (0, 2) if self.views == 2 else range(self.views)
        if self.pair_views:
            count = max(len(self.zooms), self.views)
            return list(islice(zip(cycle(self.zooms), cycle(symmetries)), count))
        return list(product(self.zooms, symmetries))

    def pretrained_on(self) -> str:
        return self.pretraining

    def check_reads_pixels(self) -> None:
        """Refuse work on changed or new images, if it could not see them."""
        if not self.reads_pixels:
            raise MetadermError("This backbone looks embeddings up, so it cannot read images or give maps.")

    def unchecked_pretraining(self) -> str:
        """The part of its pretraining that `check_unseen` knows nothing of."""
        return self.pretrained_on()

    def check_unseen(self, dataset: Dataset, fold: Fold) -> None:
        """Refuse a test on what it is known to have been trained on."""

    @property
    def frozen(self) -> bool:
        return bool(self.pretrained_on()) and not (self.tune or self.lora)

    def network(self) -> nn.Module:
        """A module from images [B, 3, size, size] in 0..1 to embeddings [B, D].

        It may instead return a list of maps [B, C, H, W] and vectors [B, D], shallowest first.
        """
        raise NotImplementedError

    def skeleton(self) -> nn.Module:
        """The network, for weights that are about to be loaded: it need not fetch its own."""
        return self.network()

    def fetch(self) -> None:
        """Download its weights, if `content` depends on them. Opening a tuned model does not call this."""

    def content(self) -> str:
        """A hash of anything besides settings and code that decides the embeddings, such as weights."""
        return ""

    def networks(self) -> list["Backbone"]:
        """If `network` is a `Joined`, each of its networks as a backbone of its own."""
        return []

    def has_text_tower(self) -> bool:
        """Whether `embed_texts` works, so that learners can use class names."""
        return False

    def embed_texts(self, texts: list[str]) -> Tensor:
        """[len(texts), D], in the space of the network's last output."""
        raise NotImplementedError


@dataclass(frozen=True)
class Lookup(Backbone):
    """Embeddings that need no network."""

    reads_pixels: ClassVar[bool] = False

    @property
    def frozen(self) -> bool:
        return True

    def lookup(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """float32 [len(rows), D]."""
        raise NotImplementedError

    def network(self) -> nn.Module:
        return nn.Identity()


def network_key(backbone: Backbone, code: str = "") -> str:
    """Of what decides training and the embedding of one view. `code` is the hash of a user's code."""
    settings, kind = keyed(replace(backbone, views=1, zooms=(1.0,), pair_views=False)), type(backbone)
    return content_key(kind.__name__, kind.revision, code, settings, backbone.content())
