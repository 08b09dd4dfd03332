"""Mixed precision, which covers the networks' own layers in training, and nothing else.

Augmentation, losses, distances and whitening need float32. So does every test, since whitening magnifies
rounding: a model then adapts and predicts alike in `bench` and in `predict`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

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
    with without_tf32(device), torch.autocast(device.type, torch.bfloat16, _bfloat16.get()):
        yield


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """By default, cuDNN rounds the inputs of a float32 convolution to 10 bits, forward and backward.

    Args:
        device: Where the convolutions run.
    """
    if device.type != "cuda":  # the setting is global, and a CPU's workers would race to restore it
        yield
        return
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before
