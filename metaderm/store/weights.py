"""Tensors on disk: safetensors with a JSON description in the header. Nothing is ever unpickled."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from metaderm.errors import MetadermError
from metaderm.progress import note
from metaderm.store.documents import check_format
from metaderm.store.files import locked, write_bytes
from metaderm.store.migrations import migrated_model

FORMAT = 3
Weights = tuple[dict[str, Tensor], dict[str, Any]]  # tensors, and the JSON that describes them


class DamagedWeights(MetadermError):
    pass


def save_weights(path: Path, tensors: Mapping[str, Tensor], header: dict[str, Any]) -> None:
    write_bytes(path, weights_bytes(tensors, header))


def weights_bytes(tensors: Mapping[str, Tensor], header: dict[str, Any]) -> bytes:
    dense = {
        name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()
    }
    return save(dense, {"metaderm": json.dumps({"format": FORMAT, **header})})


def load_weights(path: Path) -> Weights:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["metaderm"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, ValueError) as error:
        raise DamagedWeights(f"{path} is damaged, or is not a metaderm model ({error}).") from error
    check_format(path, header["format"], FORMAT)
    return migrated_model(tensors, header)


def build_once(path: Path, build: Callable[[], Weights]) -> Weights:
    """Load the file, after building it if no process has yet."""
    with locked(path):
        if path.exists():
            try:
                return load_weights(path)
            except DamagedWeights as error:
                note(f"{error} It is built again.")
        save_weights(path, *build())
    return load_weights(path)


def trained_once(path: Path, train: Callable[[Path], Weights]) -> Weights:
    """As `build_once`. `train` gets the path for its checkpoints, which are deleted at the end."""
    checkpoint = path.with_suffix(".checkpoint")
    weights = build_once(path, lambda: train(checkpoint))
    checkpoint.unlink(missing_ok=True)
    return weights


def section(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors under `prefix.`, without it."""
    start = f"{prefix}."
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}
