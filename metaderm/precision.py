"""Mixed precision, which covers the networks' own layers in training, and nothing else.

Augmentation, losses, distances and whitening need float32. So does every test, since whitening magnifies
rounding: a model then adapts and predicts alike in `bench` and in `predict`.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch

_bfloat16 = ContextVar("bfloat16", default=False)


@contextmanager
def training_precision(precision: str) -> Iterator[None]:
    """Choose what `network_precision` gives in this thread.

    Args:
        precision: "float32" or "bfloat16".
    """
    token = _bfloat16.set(precision == "bfloat16")
    try:
        yield
    finally:
        _bfloat16.reset(token)


@contextmanager
def network_precision(device: torch.device) -> Iterator[None]:
    """Goes around the layers of a network. Their outputs may be bfloat16.

    Args:
        device: Where they run.
    """
    with float32_kernels(device), torch.autocast(device.type, torch.bfloat16, _bfloat16.get()):
        yield


def float32_kernels(device: torch.device) -> AbstractContextManager[None]:
    """The fastest kernels that still give all of float32's digits, forward and backward.

    By default, cuDNN rounds the inputs of a convolution to 10 bits. On a CPU, torch gives matrix products to
    MKL, which leaves AVX-512 unused on AMD processors. Allowing bfloat16 sends them to oneDNN, which is twice
    as fast there, and rounds only where it has units for that.

    Args:
        device: Where they run.
    """
    if device.type == "cuda":
        return _precision_of(torch.backends.cudnn.conv, "ieee")  # type: ignore[attr-defined]
    return _through_onednn() if device.type == "cpu" and _ONEDNN_IS_EXACT else nullcontext()


@contextmanager
def _precision_of(operations: Any, precision: str) -> Iterator[None]:
    before, operations.fp32_precision = operations.fp32_precision, precision
    try:
        yield
    finally:
        operations.fp32_precision = before


def _through_onednn() -> AbstractContextManager[None]:
    return _precision_of(torch.backends.mkldnn.matmul, "bf16")  # type: ignore[attr-defined]


def _onednn_is_exact() -> bool:
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    with _through_onednn():
        matrix = torch.full((256, 256), 1 + 2**-20, dtype=torch.float32, device="cpu")
        return torch.equal(matrix @ torch.eye(256).to(matrix), matrix)


_ONEDNN_IS_EXACT = _onednn_is_exact()  # now, since a first use could be inside a count of FLOPs
