"""Muon (Jordan et al., 2024): filters move along their gradient with its singular values made equal.

A few directions dominate a filter's gradient, so Adam and SGD learn the others slowly. In a short training
that leaves most filters alike.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

FILTER_GAIN = 10  # a layer's filters move by this many times the learning rate, as a share of their length
MOMENTUM = 0.9
LEAST_SIZE = 1e-3  # of a weight, so that filters that start at zero still move


def is_filter(weight: Tensor) -> bool:
    return weight.ndim > 2


def filter_direction(gradient: Tensor, weight: Tensor) -> Tensor:
    """For E copies of one layer's filters, what the learning rate multiplies.

    Args:
        gradient: [E, out, ...].
        weight: The filters, of the same shape.
    """
    matrix = gradient.flatten(2)
    tall = matrix.shape[1] > matrix.shape[2]
    matrix = (matrix.mT if tall else matrix) / (matrix.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):  # Newton-Schulz steps, which take each singular value close to 1
        gram = matrix @ matrix.mT
        matrix = matrix.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    length = weight.flatten(2).norm(dim=(1, 2), keepdim=True).clamp(min=LEAST_SIZE * weight[0].numel() ** 0.5)
    matrix = matrix * (FILTER_GAIN * length / math.sqrt(matrix.shape[1]))
    return (matrix.mT if tall else matrix).reshape(gradient.shape)


class Muon(torch.optim.AdamW):
    """Muon for filters, and AdamW for all other weights. Torch's own Muon takes only matrices."""

    def __init__(self, weights: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(weights, lr, weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in filter(is_filter, group["params"]):
            state, gradient, weight.grad = self.state[weight], weight.grad, None  # AdamW then passes over it
            if not state:
                state.update(step=torch.zeros(()), velocity=torch.zeros_like(weight))
            ahead = gradient + MOMENTUM * state["velocity"].mul_(MOMENTUM).add_(gradient)
            direction = filter_direction(ahead[None], weight[None])[0] + group["weight_decay"] * weight
            weight.sub_(direction, alpha=group["lr"])
        super().step()
