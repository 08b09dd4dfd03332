"""Names for work, made from what determines it."""

import hashlib
import json
from dataclasses import asdict, is_dataclass
from typing import Any

import numpy as np

KEY_LENGTH = 24


def _plain(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return [value.dtype.str, value.shape, bytes_key(value.tobytes())]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} cannot be part of a key")


def bytes_key(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:KEY_LENGTH]


def content_key(*parts: Any) -> str:
    """A hash of JSON values, dataclasses and arrays that is the same on every machine."""
    return bytes_key(json.dumps(parts, sort_keys=True, default=_plain).encode())
