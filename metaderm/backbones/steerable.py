"""Steerable networks over eighth turns (Weiler and Cesa, 2019). e2cnn solves for the filters' basis."""

import warnings
from dataclasses import dataclass
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from metaderm.backbones.convnet import Plain
from metaderm.backbones.winograd import convolve
from metaderm.config.bounds import Widths

KERNEL = 5  # 3x3 is too coarse to be turned by 45 degrees


def _hash_basis(basis: Any) -> int:
    return hash((basis.in_irrep, basis.out_irrep, basis.mu.tobytes(), np.asarray(basis.gamma).tobytes()))


def import_e2cnn() -> ModuleType:
    """e2cnn 0.2.3 hashes its reflection bases with `ndarray.tostring`, which numpy has removed, and
    builds them with `np.array(copy=False)`, which numpy 2 refuses for a scalar.
    """
    import e2cnn.gspaces
    import e2cnn.nn
    from e2cnn.kernels import irreps_basis, utils

    utils.np = SimpleNamespace(
        **vars(np) | {"array": lambda *given, copy=True, **more: np.array(*given, **more)}
    )
    for kind in vars(irreps_basis).values():
        method = getattr(kind, "__hash__", None)
        if "tostring" in getattr(getattr(method, "__code__", None), "co_names", ()):
            kind.__hash__ = _hash_basis
    return e2cnn


@cache
def steerable_basis(flips: bool, first: bool) -> Tensor:
    """[B, G, G or 1, k, k]: the equivariant filters from one field, or one colour, to one field."""
    e2cnn = import_e2cnn()
    space = (e2cnn.gspaces.FlipRot2dOnR2 if flips else e2cnn.gspaces.Rot2dOnR2)(8)
    source = e2cnn.nn.FieldType(space, [space.trivial_repr if first else space.regular_repr])
    target = e2cnn.nn.FieldType(space, [space.regular_repr])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # e2cnn indexes with uint8 masks
        expand = e2cnn.nn.R2Conv(source, target, KERNEL, initialize=False).basisexpansion
    basis = torch.stack([expand(weights) for weights in torch.eye(expand.dimension())])
    return basis.unflatten(-1, (KERNEL, KERNEL))


class SteerableConv(nn.Module):
    basis: Tensor

    def __init__(self, in_fields: int, out_fields: int, basis: Tensor, filter_mean: float = 1) -> None:
        super().__init__()
        # The mean is taken off in a round shape, since a square one could not be turned by 45 degrees.
        disc = basis.square().sum((0, 1, 2))
        lost = (1 - filter_mean) * basis.sum((3, 4), keepdim=True) * disc / disc.sum()
        self.register_buffer("basis", basis - lost, persistent=False)
        scale = (basis.shape[1] / (in_fields * basis.square().sum())).sqrt()
        self.weight = nn.Parameter(torch.randn(out_fields, in_fields, len(basis)) * scale)

    def forward(self, maps: Tensor) -> Tensor:
        filters = torch.einsum("oib,bhgyx->hoyxgi", self.weight, self.basis)
        return convolve(maps, filters.flatten(4).flatten(0, 1).permute(0, 3, 1, 2))


@dataclass(frozen=True)
class C8(Plain):
    """Steerable filters over eight rotations, from e2cnn."""

    order: ClassVar[int] = 8

    filters: Widths = (4, 8, 14, 28)

    def conv(self, in_fields: int, out_fields: int, first: bool) -> nn.Module:
        return SteerableConv(
            in_fields, out_fields, steerable_basis(self.order == 16, first), self.filter_mean
        )


@dataclass(frozen=True)
class D8(C8):
    """Steerable filters over eight rotations and their flips, from e2cnn."""

    order: ClassVar[int] = 16

    filters: Widths = (3, 5, 10, 20)
