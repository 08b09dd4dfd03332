"""timm's models: by their names, from any repository on the hub, from a folder or from a file of weights."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import timm
import torch
from torch import Tensor

from metaderm.backbones.loaders import hub
from metaderm.backbones.loaders.base import ImageTower, Loader, map_indices
from metaderm.backbones.loaders.timm_files import lacks_layer_scale, load_state, read_state
from metaderm.backbones.loaders.timm_tags import corpora
from metaderm.errors import MetadermError
from metaderm.store.hashes import file_hash

HUB = "hf-hub:"
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
# Arguments of `timm.create_model` that would choose other weights or outputs behind the record's back.
RESERVED = ("pretrained", "checkpoint_path", "cache_dir", "features_only", "num_classes", "img_size")


class TimmNetwork(ImageTower):
    def __init__(self, model: Any, maps: bool) -> None:
        config = model.pretrained_cfg
        super().__init__(model.to(memory_format=torch.channels_last), maps, config["mean"], config["std"])

    def read(self, pixels: Tensor) -> list[Tensor]:
        if not self.maps:
            return [self.model(pixels)]
        indices = map_indices(len(self.model.feature_info))
        last, maps = self.model.forward_intermediates(pixels, indices=indices)
        return [*maps, self.model.forward_head(last, pre_logits=True)]


@dataclass(frozen=True)
class TimmLoader(Loader):
    family: ClassVar[str] = "timm"
    takes: ClassVar[tuple[str, ...]] = ("weights", "arguments")

    def check(self) -> None:
        if not self._config_file():
            self.published()

    def _config_file(self) -> Path | None:
        """Of a model that timm's own list lacks."""
        if self.folder:
            return hub.folder_file(self.folder, "config.json")
        return hub.hub_file(self.name.removeprefix(HUB), "config.json") if self.name.startswith(HUB) else None

    def published(self) -> dict[str, Any]:
        """What timm's list says of the weights that the name means."""
        if not timm.is_model(self.name):
            close = timm.list_models(f"*{self.name.partition('.')[0]}*", pretrained=True)[:5]
            hint = f" Similar: {', '.join(close)}." if close and self.name else ""
            raise MetadermError(
                f"timm has no model {self.name!r}. "
                f"Write --backbone timm:NAME, timm:hf-hub:OWNER/NAME or timm:local-dir:FOLDER.{hint}"
            )
        try:
            config = timm.models.get_pretrained_cfg(self.name)
        except RuntimeError as error:
            raise MetadermError(f"{self}: {error}") from error
        return config.to_dict() if config else {}

    def pretraining(self) -> list[str]:
        name = self.name.removeprefix(f"{HUB}timm/").partition("@")[0]
        # Anyone else's model keeps the tag of the weights that it was tuned from.
        if self.folder or self.weights or not timm.is_model(name):
            return super().pretraining()
        return corpora(name, TimmLoader(name).published().get("tag") or "")

    def _weights_file(self) -> Path | None:
        """None where timm itself loads the weights, which it does without minding missing ones."""
        if self.weights:
            return self.weights
        if self.folder:
            return hub.folder_file(self.folder, *WEIGHT_FILES)
        if config := self._config_file():
            return hub.hub_sibling(self.name.removeprefix(HUB), config, *WEIGHT_FILES)
        if self.arguments:
            return hub.hub_file(self.published().get("hf_hub_id") or f"timm/{self.name}", *WEIGHT_FILES)
        return None

    def _downloaded(self) -> str:
        """`REPOSITORY@COMMIT` of the listed weights, if this machine has them from the hub."""
        published = self.published()
        repository, file = published.get("hf_hub_id"), published.get("hf_hub_filename")
        found = repository and hub.cached_file(repository, *[file] if file else WEIGHT_FILES)
        return f"{repository}@{found.parent.name}" if found else ""

    def fetch(self, size: int) -> None:
        if not self._weights_file() and self.published().get("hf_hub_id") and not self._downloaded():
            self._listed_model(size)

    def fingerprint(self, size: int) -> str:
        if self.weights:
            return file_hash(self.weights) + "".join(self._implied_arguments(size))
        if self.folder:
            return hub.folder_hash(self.folder)
        if file := self._weights_file():
            return file.parent.name
        # The tag is all for weights that are not on the hub, since their address holds their hash.
        return "@".join([self.published().get("tag") or "", *self._downloaded().split("@")[1:]])

    def _given_arguments(self) -> dict[str, Any]:
        try:
            arguments = tomllib.loads(f"all = {{{self.arguments}}}")["all"]
        except tomllib.TOMLDecodeError as error:
            raise MetadermError(
                f"Setting arguments cannot be {self.arguments!r}. "
                "Write them as in --set 'arguments=\"init_values=1e-5, qk_norm=true\"'."
            ) from error
        for name in (name for name in arguments if name.startswith(RESERVED)):
            raise MetadermError(f"Setting arguments cannot hold {name}. Use the settings weights and size.")
        return arguments

    def _implied_arguments(self, size: int) -> dict[str, Any]:
        if not (self.weights and self.weights.is_file()):
            return {}
        return _checked_arguments(self, size, self.weights, file_hash(self.weights))

    def _model(self, size: int, **arguments: Any) -> Any:
        if file := self._config_file():
            name, config = f"local-dir:{file.parent}", _read_config(file)
        else:
            name, config = self.name, self.published()
        sized: dict[str, Any] = {"img_size": size} if config.get("fixed_input_size") else {}
        try:
            return timm.create_model(name, num_classes=0, **arguments | self._given_arguments() | sized)
        except (TypeError, KeyError, ValueError, AssertionError) as error:
            raise MetadermError(f"timm cannot build {self} with these settings: {error}") from error

    def _listed_model(self, size: int) -> Any:
        pinned = {"pretrained_cfg_overlay": {"hf_hub_id": name}} if (name := self._downloaded()) else {}
        try:
            with torch.random.fork_rng([]):
                return self._model(size, pretrained=True, **pinned)
        except (OSError, RuntimeError) as error:
            raise hub.download_failed(f"the weights of {self}", error) from error

    def _state(self, file: Path) -> dict[str, Tensor]:
        return read_state(file)

    def image_tower(self, size: int, maps: bool, skeleton: bool) -> ImageTower:
        if skeleton:
            model = self._model(size, **self._implied_arguments(size))
        elif file := self._weights_file():
            model = self._model(size, **self._implied_arguments(size))
            load_state(model, self._state(file), file, self.name)
        else:
            model = self._listed_model(size)
        if maps and not hasattr(model, "forward_intermediates"):
            raise MetadermError(f"{self} does not expose its layers. Use --set readout=last.")
        return TimmNetwork(model, maps)


def _read_config(file: Path) -> dict[str, Any]:
    config = hub.read_config(file)
    if "architecture" not in config:
        raise MetadermError(f"{file} names no architecture of timm's. For transformers, use hf:NAME.")
    return config.get("pretrained_cfg", config)


@cache
def _checked_arguments(loader: TimmLoader, size: int, weights: Path, content: str) -> dict[str, Any]:
    """What timm needs besides the name to build the file's network. Refuses the file of another one."""
    state = read_state(weights)
    arguments: dict[str, Any] = {}
    with torch.random.fork_rng([]):
        if lacks_layer_scale(model := loader._model(size), state):
            arguments["init_values"] = 1.0
            model = loader._model(size, **arguments)
    load_state(model, state, weights, loader.name)
    return arguments
