"""Pretrained networks from timm, transformers or open_clip, alone or joined."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from metaderm.backbones.base import Backbone
from metaderm.backbones.int8 import quantize
from metaderm.backbones.loaders.base import ImageTower, Loader, TextTower
from metaderm.backbones.loaders.hf_loader import HfLoader
from metaderm.backbones.loaders.hub import folder_hash
from metaderm.backbones.loaders.open_clip_loader import OpenClipLoader
from metaderm.backbones.loaders.siglip import SiglipLoader
from metaderm.backbones.loaders.timm_loader import TimmLoader
from metaderm.backbones.registry import REGISTRY, Entry, entry_of
from metaderm.config.bounds import Positive, Side
from metaderm.errors import MetadermError

LOADERS: dict[str, type[Loader]] = {kind.family: kind for kind in (TimmLoader, HfLoader, OpenClipLoader)}
LOCAL = "local-dir:"
FOLDER = "folder-"  # with a hash, it stands for a local folder in names and records
Finite = Annotated[float, Field(allow_inf_nan=False)]


class Joined(nn.ModuleList):
    """The maps of several networks, then their embeddings as one."""

    def forward(self, images: Tensor) -> list[Tensor]:
        outputs = [network(images) for network in self]
        embeddings = torch.cat([layers[-1] for layers in outputs], 1)
        return [*(maps for layers in outputs for maps in layers[:-1]), embeddings]


@lru_cache(maxsize=1)
def _text_tower(loader: Loader, content: str) -> TextTower:
    """Kept, since new class names turn up from one batch of episodes to the next."""
    return loader.text_tower()


def _parts(family: str, model: str) -> Iterator[tuple[str, str]]:
    """Each network's prefix and name. A name without a prefix is for the same library as the one before."""
    for part in [model] if Path(model.removeprefix(LOCAL)).is_dir() else model.split("+"):
        prefix, _, name = part.partition(":")
        family, name = (prefix, name) if prefix in LOADERS else (family, part)
        yield family, name


def _spelled(family: str, parts: list[tuple[str, str]]) -> str:
    """What `_parts` reads back as these."""
    before = [family, *(prefix for prefix, _ in parts)]
    return "+".join(f"{prefix}:" * (prefix != last) + name for last, (prefix, name) in zip(before, parts))  # noqa: B905


@dataclass(frozen=True)
class Pretrained(Backbone):
    size: Side = 224
    model: str = ""  # one name, or several joined by +
    weights: Path | None = None  # safetensors, or a checkpoint without code; the hub's by default
    arguments: str = ""  # for timm's constructor, as in "init_values=1e-5, qk_norm=true"
    pixel_mean: tuple[Finite, Finite, Finite] | None = None  # in 0..1; the model's own by default
    pixel_deviation: tuple[Positive, Positive, Positive] | None = None
    network_sizes: tuple[Side, ...] = ()  # for each network, the side that larger images are shrunk to
    int8: bool = False  # faster on a CPU, and less exact
    folders: dict[str, Path] = field(default_factory=dict, compare=False, metadata={"setting": False})

    def __post_init__(self) -> None:
        parts, folders = list(_parts(self.family, self.model)), dict(self.folders)
        for position, (family, name) in enumerate(parts):
            if name.startswith(LOCAL):
                folder = Path(name.removeprefix(LOCAL)).expanduser().absolute()
                folders[name := FOLDER + folder_hash(folder)[:8]] = folder
                parts[position] = family, name
        object.__setattr__(self, "model", _spelled(self.family, parts))
        object.__setattr__(self, "folders", folders)

    @classmethod
    def named(cls, argument: str) -> Self:
        parts = []
        for family, name in _parts(cls.family, argument):
            # Folders need no prefix, except where a name of timm's or a short name could be meant.
            is_folder = name and Path(name).expanduser().is_dir() and (family != "timm" or "/" in name)
            parts.append((family, LOCAL + name if is_folder and name not in REGISTRY else name))
        backbone = cls(model=_spelled(cls.family, parts))
        for loader in (loaders := backbone._loaders(checked=False)):
            loader.check()
        sides, widths = zip(*(loader.framing() for loader in loaders), strict=True)
        return replace(backbone, size=max(sides), zooms=(max(widths),))

    def reference(self) -> str:
        """What `--backbone` takes to open the same models from any folder."""
        parts = [
            (family, f"{LOCAL}{self.folders[name]}" if name in self.folders else name)
            for family, name in _parts(self.family, self.model)
        ]
        return f"{self.family}:{_spelled(self.family, parts)}"

    def _entries(self) -> list[Entry | None]:
        return [
            REGISTRY.get(name) or (None if self.weights else entry_of(f"{family}:{name}"))
            for family, name in _parts(self.family, self.model)
        ]

    def _loaders(self, checked: bool = True) -> list[Loader]:
        loaders = []
        for family, name in _parts(self.family, self.model):
            if re.fullmatch(FOLDER + "[0-9a-f]{8}", name) and name not in self.folders:
                raise MetadermError(
                    f"{family}:{name} stands for a model in a folder, and no folder with that content was "
                    f"given. Name it with --backbone {family}:FOLDER."
                )
            arguments = self.arguments
            if entry := REGISTRY.get(name):
                if checked and entry.needs_weights and not self.weights:
                    raise MetadermError(
                        f"Get {name}'s weights from its authors, and pass --set weights=FILE."
                    )
                family, _, name = entry.model.partition(":")
                arguments = ", ".join(filter(None, [entry.arguments, arguments]))
            kind = (LOADERS | {"siglip": SiglipLoader})[family]
            loaders.append(kind(name, self.folders.get(name), self.weights, arguments))
        for setting in ("weights", "arguments", "pixel_mean", "pixel_deviation"):
            if getattr(self, setting) and len(loaders) > 1:
                raise MetadermError(
                    f"The setting {setting} is for one model, and {self.model} joins several."
                )
        for setting in {"weights", "arguments"}.difference(loaders[0].takes):
            if getattr(self, setting):
                raise MetadermError(
                    f"{self.model} takes no setting {setting}. Name a folder with your model."
                )
        return loaders

    def pretrained_on(self) -> str:
        if self.pretraining:
            return self.pretraining
        corpora = [
            entry.pretraining.split(", ") if entry else loader.pretraining()
            for entry, loader in zip(self._entries(), self._loaders(), strict=True)
        ]
        return ", ".join(dict.fromkeys(corpus for names in corpora for corpus in names))

    def fetch(self) -> None:
        for loader in self._loaders():
            loader.fetch(self.size)

    def content(self) -> str:
        if self.weights and not self.weights.is_file():
            raise MetadermError(f"weights must be the file of one model, and {self.weights} is not.")
        return "+".join(loader.fingerprint(self.size) for loader in self._loaders())

    def networks(self) -> list[Backbone]:
        kinds: dict[str, Any] = {kind.family: kind for kind in (Timm, Transformers, OpenClip)}
        settings = {item.name: getattr(self, item.name) for item in fields(Pretrained)}
        return [
            kinds[REGISTRY[name].family if name in REGISTRY else family](
                **settings | {"model": name, "network_sizes": (side,) if side < self.size else ()}
            )
            for (family, name), side in zip(_parts(self.family, self.model), self._sides(), strict=True)
        ]

    def _sides(self) -> list[int]:
        count = len([*_parts(self.family, self.model)])
        if len(self.network_sizes) not in (0, count):
            raise MetadermError(f"network_sizes needs one side for each network of {self.model}, or none.")
        return [min(side, self.size) for side in self.network_sizes or [self.size] * count]

    def has_text_tower(self) -> bool:
        return any(loader.has_text_tower() for loader in self._loaders())

    def embed_texts(self, texts: list[str]) -> Tensor:
        reader = next(loader for loader in self._loaders() if loader.has_text_tower())
        return _text_tower(reader, self.content())(texts)

    def _towers(self, skeleton: bool) -> Iterator[ImageTower]:
        for entry, loader, side in zip(self._entries(), self._loaders(), self._sides(), strict=True):
            tower = loader.image_tower(side, self.readout != "last", skeleton)
            tower.side = side if side < self.size else None
            if entry:
                tower.set_normalization(entry.pixel_mean, entry.pixel_deviation)
            tower.set_normalization(self.pixel_mean, self.pixel_deviation)
            yield tower

    def skeleton(self) -> nn.Module:
        return Joined(self._towers(skeleton=True))

    def network(self) -> nn.Module:
        network = Joined(self._towers(skeleton=False))
        if self.frozen:
            return (quantize(network) if self.int8 else network).requires_grad_(False)
        if self.int8:
            raise MetadermError("The setting int8 is for frozen networks, so it cannot go with tune or lora.")
        return network


@dataclass(frozen=True)
class Timm(Pretrained):
    """timm:NAME is any timm model, frozen unless `tune` is set; timm:A+B joins two."""

    family: ClassVar[str] = "timm"


@dataclass(frozen=True)
class Transformers(Pretrained):
    """hf:NAME is a model of transformers, from the Hugging Face hub or a folder."""

    family: ClassVar[str] = "hf"


@dataclass(frozen=True)
class OpenClip(Pretrained):
    """open_clip:NAME is a model of open_clip, from the Hugging Face hub or a folder."""

    family: ClassVar[str] = "open_clip"
