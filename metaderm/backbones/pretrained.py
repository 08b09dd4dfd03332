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
from metaderm.bounds import Side
from metaderm.errors import MetadermError
from metaderm.store.hashes import file_hash

CORPORA = {"in1k": "ImageNet-1k", "in12k": "ImageNet-12k", "in21k": "ImageNet-21k", "in22k": "ImageNet-22k",
           "lvd142m": "LVD-142M", "lvd1689m": "LVD-1689M", "laion2b": "LAION-2B", "webli": "WebLI"}  # fmt: skip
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


@dataclass(frozen=True)
class Timm(Backbone):
    """timm:NAME is any timm model, pretrained and frozen unless `tune` is set."""

    family: ClassVar[str] = "timm"

    size: Side = 224
    model: str = ""
    weights: Path | None = None  # safetensors, or a .pth of weights alone; the hub's by default

    @classmethod
    def named(cls, argument: str) -> Self:
        if not timm.is_model(argument):
            close = timm.list_models(f"*{argument.partition('.')[0]}*", pretrained=True)[:5]
            hint = f" Similar: {', '.join(close)}." if close and argument else ""
            raise MetadermError(f"timm has no model {argument!r}. Write --backbone timm:NAME.{hint}")
        try:
            timm.models.get_pretrained_cfg(argument)
        except RuntimeError as error:
            raise MetadermError(f"timm:{argument}: {error}") from error
        return cls(model=argument)

    def _tag(self) -> str:
        return getattr(timm.models.get_pretrained_cfg(self.model), "tag", None) or ""

    def pretrained_on(self) -> str:
        if self.pretraining or self.weights:
            return self.pretraining or "undeclared"
        known = [CORPORA[word] for word in re.split("[_-]", self._tag()) if word in CORPORA]
        return ", ".join(known) or f"timm's {self._tag() or self.model} weights"

    def content(self) -> str:
        if self.weights and not self.weights.is_file():
            raise MetadermError(f"The weights file {self.weights} does not exist.")
        return file_hash(self.weights) if self.weights else self._tag()

    def _create(self, pretrained: bool) -> Any:
        sized = (
            {"img_size": self.size} if timm.get_pretrained_cfg_value(self.model, "fixed_input_size") else {}
        )
        return timm.create_model(self.model, pretrained=pretrained, num_classes=0, **sized)

    def _wrap(self, model: Any) -> nn.Module:
        maps = self.readout == "layers"
        if maps and not hasattr(model, "forward_intermediates"):
            raise MetadermError(f"timm:{self.model} does not expose its layers. Use --set readout=last.")
        return TimmNetwork(model, maps)

    def skeleton(self) -> nn.Module:
        return self._wrap(self._create(pretrained=False))

    def network(self) -> nn.Module:
        if self.weights:
            return self._wrap(_with_weights(self._create(pretrained=False), self.weights, self.model))
        try:
            return self._wrap(self._create(pretrained=True))
        except (OSError, RuntimeError) as error:
            raise MetadermError(
                f"Could not get the weights of timm:{self.model} from huggingface.co ({error}). "
                "Download them on another machine and pass --set weights=FILE."
            ) from error


def _with_weights(model: Any, path: Path, name: str) -> Any:
    try:
        safe = path.suffix.lower() == ".safetensors"
        state = load_file(path) if safe else torch.load(path, map_location="cpu", weights_only=True)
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
    return model
