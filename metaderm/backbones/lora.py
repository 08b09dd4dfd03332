"""LoRA (Hu et al., 2021): a pretrained weight W stays as it is, and a change B A of low rank is trained."""

import math

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from metaderm.errors import MetadermError

ALPHA = 16  # the change is scaled by ALPHA / rank, so that one learning rate suits every rank


class LowRankChange(nn.Module):
    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        inputs = weight[0].numel()
        self.lora_down = nn.Parameter(torch.randn(rank, inputs) / math.sqrt(inputs))
        self.lora_up = nn.Parameter(torch.zeros(len(weight), rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + ALPHA / len(self.lora_down) * (self.lora_up @ self.lora_down).view(weight.shape)


def _matrix_name(module: nn.Module) -> str | None:
    if isinstance(module, nn.MultiheadAttention) and module.in_proj_weight is not None:
        return "in_proj_weight"
    dense = isinstance(module, nn.Linear) or (isinstance(module, nn.Conv2d) and module.groups == 1)
    return "weight" if dense else None


def add_lora(network: nn.Module, rank: int, share: float) -> None:
    """Freeze the network, and give its last linear and convolutional layers a change to train.

    Args:
        network: It is changed in place, and at first gives the same outputs as before.
        rank: The rank of each change.
        share: Of those layers. Gradients need not pass through the earlier ones, which saves time.
    """
    network.requires_grad_(False)
    layers = [(module, name) for module in network.modules() if (name := _matrix_name(module))]
    if not layers:
        raise MetadermError("This network has no linear or convolutional layer for lora to change.")
    for module, name in layers[-math.ceil(share * len(layers)) :]:
        parametrize.register_parametrization(module, name, LowRankChange(getattr(module, name), rank))


def lora_state(network: nn.Module) -> dict[str, Tensor]:
    """What training changes: the low-rank factors, and statistics such as batch norm's."""
    fixed = {name for name, _ in network.named_parameters(remove_duplicate=False) if ".lora_" not in name}
    return {name: tensor for name, tensor in network.state_dict().items() if name not in fixed}
