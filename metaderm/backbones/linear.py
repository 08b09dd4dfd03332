"""Faster linear layers for frozen networks on a CPU with AVX-512.

torch gives their products to MKL, which does not use AVX-512 on AMD processors. oneDNN does, and takes about
half the time.
"""

from typing import Any

import torch
from torch import Tensor, nn

from metaderm.backbones.winograd import has_own_kernels

SUITABLE = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, bias, "none", [], "")


class _Product(torch.autograd.Function):
    """Saliency and ODIN need the gradient by the input, and nothing needs the one by the weights."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(weight)
        return _product(inputs, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradient, ctx.saved_tensors[0].T.contiguous()), None, None


class FrozenLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        if self.weight.requires_grad or not has_own_kernels(inputs):
            return super().forward(inputs)
        return _Product.apply(inputs, self.weight, self.bias)


def freeze(network: nn.Module) -> nn.Module:
    for module in network.modules():
        if SUITABLE and type(module) is nn.Linear:
            module.__class__ = FrozenLinear
    return network.requires_grad_(False)
