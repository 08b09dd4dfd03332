"""What a recipe trains: an encoder, and a classifier after it."""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


class Network(nn.Module):
    def __init__(self, encoder: Any, classifier: nn.Module | None = None) -> None:
        super().__init__()
        self.encoder = encoder
        self.classifier = nn.Identity() if classifier is None else classifier

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.encoder(images))

    def learned(self) -> dict[str, Tensor]:
        """The tensors for its file: all of them, but for those of a frozen encoder."""
        others = {
            name: tensor for name, tensor in self.state_dict().items() if not name.startswith("encoder.")
        }
        return {f"encoder.{name}": tensor for name, tensor in self.encoder.learned().items()} | others

    def load_learned(self, tensors: Mapping[str, Tensor]) -> None:
        """Take what `learned` gave. Other tensors are passed over, and a missing one is an error."""
        if missing := self.learned().keys() - tensors.keys():
            raise RuntimeError(f"{min(missing)} is missing.")
        self.load_state_dict({name: tensors[name] for name in self.learned()}, strict=False)


def replica(module: Module) -> Module:
    """A copy that shares the weights, and has buffers of its own."""
    return copy.deepcopy(module, {id(weight): weight for weight in module.parameters()})
