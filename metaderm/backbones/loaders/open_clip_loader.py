"""Models of the open_clip library: from the hub, a folder, or its own list as `ARCHITECTURE.TAG`."""

import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from safetensors import SafetensorError
from torch import Tensor

from metaderm.backbones.loaders import hub
from metaderm.backbones.loaders.base import ImageTower, Loader, TextTower, library, map_indices
from metaderm.errors import MetadermError, unknown
from metaderm.store.hashes import file_hash

CONFIG = "open_clip_config.json"
WEIGHT_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
FAILURES = OSError, ValueError, RuntimeError, TypeError, ImportError, SafetensorError, pickle.PickleError


def _open_clip() -> ModuleType:
    return library("open_clip", "open_clip")


class OpenClipNetwork(ImageTower):
    def read(self, pixels: Tensor) -> list[Tensor]:
        if not self.maps:
            output = self.model(pixels)
            return [output if isinstance(output, Tensor) else output[0]]  # CoCa adds its tokens
        output = self.model.forward_intermediates(pixels)
        stages = output["image_intermediates"]
        return [*(stages[index] for index in map_indices(len(stages))), output["image_features"]]


@dataclass(frozen=True)
class OpenClipLoader(Loader):
    family: ClassVar[str] = "open_clip"
    takes: ClassVar[tuple[str, ...]] = ("weights",)

    @property
    def _repository(self) -> str:
        return self.name.removeprefix("hf-hub:")

    def _listed(self) -> tuple[str, str] | None:
        """The architecture and the tag of its weights, for a name in open_clip's own list."""
        if self.folder or self.name.startswith("hf-hub:"):
            return None
        architecture, _, tag = re.sub("[:/]", ".", self.name, count=1).partition(".")
        if architecture in _open_clip().list_models():
            return architecture, tag
        if "/" not in self.name:
            raise unknown("architecture of open_clip", architecture, _open_clip().list_models())
        return None

    def _config_file(self) -> Path:
        return hub.folder_file(self.folder, CONFIG) if self.folder else hub.hub_file(self._repository, CONFIG)

    def _config(self) -> dict[str, Any]:
        if listed := self._listed():
            return _open_clip().get_model_config(listed[0])
        return hub.read_config(self._config_file()).get("model_cfg", {})

    def _published(self, architecture: str, tag: str) -> dict[str, Any]:
        if not (tag or self.weights) or (tag and not _open_clip().get_pretrained_cfg(architecture, tag)):
            tags = ", ".join(_open_clip().list_pretrained_tags_by_model(architecture))
            raise MetadermError(
                f"Name the weights of {architecture} as in open_clip:{architecture}.TAG, "
                f"or give --set weights=FILE. Its tags are: {tags}."
            )
        return _open_clip().get_pretrained_cfg(architecture, tag)

    def _weights_file(self) -> Path:
        if self.weights:
            return self.weights
        if self.folder:
            return hub.folder_file(self.folder, *WEIGHT_FILES)
        if not (listed := self._listed()):
            return hub.hub_sibling(self._repository, self._config_file(), *WEIGHT_FILES)
        try:
            return Path(_open_clip().download_pretrained(self._published(*listed)))
        except (OSError, RuntimeError) as error:
            raise hub.download_failed(f"the weights of {self}", error) from error

    def framing(self) -> tuple[int, float]:
        side = self._config().get("vision_cfg", {}).get("image_size", 224)
        return side if isinstance(side, int) else max(side), 1.0

    def fingerprint(self, size: int) -> str:
        config = "" if self._listed() else file_hash(self._config_file())
        weights = hub.folder_hash(self.folder) if self.folder and not self.weights else None
        return weights or file_hash(self._weights_file()) + config

    def _refuse_code(self, kind: str, source: str | Path | None) -> None:
        """open_clip leaves it to transformers, which would offer to run a repository's own code."""
        if source:
            getattr(library("transformers", "open_clip"), kind).from_pretrained(
                source, trust_remote_code=False
            )

    def _model(self, size: int | None = None) -> Any:
        open_clip, file, options = _open_clip(), self._weights_file(), {}
        if listed := self._listed():
            name, published = listed[0], self._published(*listed)
            options = {
                "force_preprocess_cfg": published,
                "force_quick_gelu": published.get("quick_gelu", False),
            }
            options["pretrained"] = str(file)
        elif self.weights:
            raise MetadermError(f"{self} has its own weights. With a file, name an architecture: ViT-B-16.")
        else:
            name = f"local-dir:{file.parent}"
        resized = size if size != self.framing()[0] else None
        try:
            self._refuse_code("AutoConfig", self._config().get("text_cfg", {}).get("hf_model_name"))
            return open_clip.create_model(
                name, force_image_size=resized, require_pretrained=True, **options
            ).eval()
        except FAILURES as error:
            raise hub.load_failed(str(self), error) from error

    def image_tower(self, size: int, maps: bool, skeleton: bool) -> ImageTower:
        visual = self._model(size).visual
        return OpenClipNetwork(visual, maps, visual.preprocess_cfg["mean"], visual.preprocess_cfg["std"])

    def has_text_tower(self) -> bool:
        return True

    def text_tower(self) -> TextTower:
        listed, vocabulary = self._listed(), self._config().get("text_cfg", {}).get("hf_tokenizer_name")
        remote = listed[0] if listed else f"hf-hub:{self._repository.partition('@')[0]}"
        try:
            self._refuse_code("AutoTokenizer", vocabulary and (self.folder or vocabulary))
            tokenizer = _open_clip().get_tokenizer(f"local-dir:{self.folder}" if self.folder else remote)
        except FAILURES as error:
            raise hub.load_failed(f"the tokenizer of {self}", error) from error
        model = self._model()
        return lambda texts: model.encode_text(tokenizer(texts))
