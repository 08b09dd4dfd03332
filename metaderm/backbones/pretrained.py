"""Any timm model, with its own normalisation, from the hub or a local file."""

import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from metaderm.backbones.base import Backbone
from metaderm.backbones.linear import freeze
from metaderm.bounds import Side
from metaderm.errors import MetadermError
from metaderm.store.hashes import file_hash

CORPORA = {
    "in1k": "ImageNet-1k",
    "in12k": "ImageNet-12k",
    "in21k": "ImageNet-21k",
    "in22k": "ImageNet-22k",
    "lvd142m": "LVD-142M",
    "lvd1689m": "LVD-1689M",
    "laion2b": "LAION-2B",
    "webli": "WebLI",
}
STAGES = 3  # the deepest maps that the `layers` readout takes


class TimmNetwork(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, model: Any, maps: bool) -> None:
        super().__init__()
        self.model, self.maps = model.to(memory_format=torch.channels_last), maps
        for name, entry in (("mean", "mean"), ("deviation", "std")):
            self.register_buffer(
                name, torch.tensor(model.pretrained_cfg[entry]).view(-1, 1, 1), persistent=False
            )

    def forward(self, images: Tensor) -> list[Tensor]:
        images = (images - self.mean) / self.deviation
        if not self.maps:
            return [self.model(images)]
        stages = len(self.model.feature_info)
        # A transformer lists every block, so take one from each of the last quarters.
        indices = list(range(stages - 1, -1, -max(1, stages // 4)))[:STAGES][::-1]
        last, maps = self.model.forward_intermediates(images, indices=indices)
        return [*maps, self.model.forward_head(last, pre_logits=True)]


class Joined(nn.ModuleList):
    """The maps of several networks, then their embeddings as one."""

    def forward(self, images: Tensor) -> list[Tensor]:
        outputs = [network(images) for network in self]
        return [*(maps for own in outputs for maps in own[:-1]), torch.cat([own[-1] for own in outputs], 1)]


@dataclass(frozen=True)
class Timm(Backbone):
    """timm:NAME is any timm model, frozen unless `tune` is set; timm:A+B joins two."""

    family: ClassVar[str] = "timm"

    size: Side = 224
    model: str = ""
    weights: Path | None = None  # safetensors, or a .pth of weights alone; the hub's by default

    @classmethod
    def named(cls, argument: str) -> Self:
        for name in argument.split("+"):
            _tag(name)
        return cls(model=argument)

    def pretrained_on(self) -> str:
        if self.pretraining or self.weights:
            return self.pretraining or "undeclared"
        return ", ".join(dict.fromkeys(corpus for name in self.model.split("+") for corpus in _corpora(name)))

    def content(self) -> str:
        if not self.weights:
            return "+".join(map(_tag, self.model.split("+")))
        if "+" in self.model or not self.weights.is_file():
            raise MetadermError(f"weights must be the file of one model, and {self.weights} is not.")
        return file_hash(self.weights)

    def _create(self, name: str, pretrained: bool) -> TimmNetwork:
        sized: dict[str, Any] = (
            {"img_size": self.size} if timm.get_pretrained_cfg_value(name, "fixed_input_size") else {}
        )
        try:
            model = timm.create_model(
                name, pretrained=pretrained and not self.weights, num_classes=0, **sized
            )
        except (OSError, RuntimeError) as error:
            raise MetadermError(
                f"Could not get the weights of timm:{name} from huggingface.co ({error}). "
                "Run once on a machine with a network and copy its Hugging Face cache, "
                "or for a single model pass --set weights=FILE."
            ) from error
        if pretrained and self.weights:
            _load_weights(model, self.weights, name)
        if self.readout != "last" and not hasattr(model, "forward_intermediates"):
            raise MetadermError(f"timm:{name} does not expose its layers. Use --set readout=last.")
        return TimmNetwork(model, maps=self.readout != "last")

    def skeleton(self) -> nn.Module:
        return Joined(self._create(name, pretrained=False) for name in self.model.split("+"))

    def network(self) -> nn.Module:
        network = Joined(self._create(name, pretrained=True) for name in self.model.split("+"))
        return freeze(network) if self.frozen else network


def _tag(name: str) -> str:
    """Which of an architecture's published weights the name means."""
    if not timm.is_model(name):
        close = timm.list_models(f"*{name.partition('.')[0]}*", pretrained=True)[:5]
        hint = f" Similar: {', '.join(close)}." if close and name else ""
        raise MetadermError(f"timm has no model {name!r}. Write --backbone timm:NAME.{hint}")
    try:
        return getattr(timm.models.get_pretrained_cfg(name), "tag", None) or ""
    except RuntimeError as error:
        raise MetadermError(f"timm:{name}: {error}") from error


def _corpora(name: str) -> list[str]:
    known = [CORPORA[word] for word in re.split("[_-]", _tag(name)) if word in CORPORA]
    return known or [f"that of timm's {name}"]


def _load_weights(model: Any, path: Path, name: str) -> None:
    try:
        safe = path.suffix.lower() == ".safetensors"
        state: Any = load_file(path) if safe else torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError) as error:
        raise MetadermError(f"{path} is neither safetensors nor a .pth that holds weights alone.") from error
    try:
        state = timm.models.clean_state_dict(state.get("state_dict", state.get("model", state)))
        if "pos_embed" in state and hasattr(model, "num_prefix_tokens"):  # trained at another image size
            state = timm.models.vision_transformer.checkpoint_filter_fn(state, model)
        missing = model.load_state_dict(
            state, strict=False
        ).missing_keys  # a classifier's weights may be left
    except (RuntimeError, AttributeError) as error:
        raise MetadermError(f"{path} does not hold weights of timm:{name}: {error}") from error
    if missing:
        raise MetadermError(f"{path} lacks {len(missing)} weights of timm:{name}, such as {missing[0]}.")
