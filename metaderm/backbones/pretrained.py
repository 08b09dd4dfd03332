"""Any timm model, with its own normalisation, from the hub or a local file."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self

import timm
import torch
from torch import Tensor, nn

from metaderm.backbones.base import Backbone
from metaderm.backbones.linear import freeze
from metaderm.backbones.timm_files import lacks_layer_scale, load_state, read_state
from metaderm.backbones.timm_tags import corpora
from metaderm.config.bounds import Side
from metaderm.errors import MetadermError
from metaderm.store.hashes import file_hash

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
        named = (corpus for name in self.model.split("+") for corpus in corpora(name, _tag(name)))
        return ", ".join(dict.fromkeys(named))

    def content(self) -> str:
        if not self.weights:
            return "+".join(map(_tag, self.model.split("+")))
        if "+" in self.model or not self.weights.is_file():
            raise MetadermError(f"weights must be the file of one model, and {self.weights} is not.")
        return file_hash(self.weights) + "".join(self._arguments())

    def _arguments(self) -> dict[str, Any]:
        if not (self.weights and self.weights.is_file()):
            return {}
        return _checked_arguments(self.model, self.size, self.weights, file_hash(self.weights))

    def _create(self, name: str, pretrained: bool) -> TimmNetwork:
        try:
            model = _model(name, self.size, pretrained and not self.weights, **self._arguments())
        except (OSError, RuntimeError) as error:
            raise MetadermError(
                f"Could not get the weights of timm:{name} from huggingface.co ({error}). "
                "Run once on a machine with a network and copy its Hugging Face cache, "
                "or for a single model pass --set weights=FILE."
            ) from error
        if pretrained and self.weights:
            load_state(model, read_state(self.weights), self.weights, name)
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


def _model(name: str, size: int, pretrained: bool = False, **arguments: Any) -> Any:
    sized: dict[str, Any] = (
        {"img_size": size} if timm.get_pretrained_cfg_value(name, "fixed_input_size") else {}
    )
    return timm.create_model(name, pretrained=pretrained, num_classes=0, **arguments | sized)


@cache
def _checked_arguments(name: str, size: int, weights: Path, content: str) -> dict[str, Any]:
    """What timm needs besides the name to build the file's network. Refuses the file of another one."""
    state = read_state(weights)
    arguments: dict[str, Any] = {}
    with torch.random.fork_rng([]):
        if lacks_layer_scale(model := _model(name, size), state):
            arguments["init_values"] = 1.0
            model = _model(name, size, **arguments)
    load_state(model, state, weights, name)
    return arguments
