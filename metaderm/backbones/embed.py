"""An encoder's outputs for many images. Those of a dataset's images are computed once, and cached."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metaderm.backbones.base import Backbone, Lookup, network_key
from metaderm.backbones.encoder import Encoder, Features, as_images
from metaderm.backbones.readout import join_parts
from metaderm.backbones.resolve import resolve_backbone
from metaderm.compute import Compute, local_compute
from metaderm.config.plugins import class_key
from metaderm.data.dataset import Dataset
from metaderm.errors import MetadermError
from metaderm.progress import progress
from metaderm.store.cache import cache_path
from metaderm.store.keys import content_key
from metaderm.store.rows import Rows, cached_rows

CPU_BATCH_PIXELS = 32 * 64 * 64  # small enough for the maps to stay in the cache
GPU_BATCH_PIXELS = 128 * 224 * 224
TEXT_BATCH = 256

StoredFeatures = dict[str, Tensor | Rows]  # as `Features`, but the large ones stay on the disk


def _in_batches(
    read: Callable[[Tensor], Any], pixels: Rows | np.ndarray, device: torch.device
) -> Iterator[tuple[np.ndarray, Any]]:
    """Apply `read` to uint8 images [N, H, W, 3]. Yields (positions, outputs)."""
    compute = Compute(str(device))
    budget = (
        CPU_BATCH_PIXELS if compute.kind == "cpu" else min(GPU_BATCH_PIXELS, compute.batch_bytes() // 4096)
    )
    step = max(4, budget // pixels[0][..., 0].size)
    batches = np.split(np.arange(len(pixels)), range(step, len(pixels), step))

    def embed(batch: np.ndarray) -> tuple[np.ndarray, Any]:
        with torch.no_grad():
            return batch, read(as_images(pixels[batch], device))

    with compute.workers(len(batches)) as spread, progress("Embedding", len(pixels), unit="image") as bar:
        for batch, outputs in spread(embed, batches):
            yield batch, outputs
            bar.update(len(batch))


def pixel_features(encoder: Encoder, pixels: np.ndarray, needs: Collection[str] = ()) -> Features:
    """Of uint8 images [N, size, size, 3], on the encoder's device. Nothing is cached."""
    batches = [
        batch for _, batch in _in_batches(partial(encoder.features, needs=needs), pixels, encoder.device)
    ]
    return {name: torch.cat([batch[name] for batch in batches]).float() for name in batches[0]}


def _cached(
    encoder: Encoder, kind: object, dataset: Dataset, rows: np.ndarray, read: Callable[[Tensor], Tensor]
) -> Rows:
    def compute(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        pixels = dataset.pixels(encoder.backbone.size, rows[missing])
        for batch, values in _in_batches(read, pixels, encoder.device):
            yield missing[batch], values.float().cpu().numpy()

    # By the trained weights themselves: on a GPU or on other cores, the same training ends elsewhere.
    weights = [tensor.cpu().numpy() for tensor in encoder.learned().values()]
    key = content_key(kind, encoder.key, content_key(weights) if weights else "", encoder.device.type)
    return cached_rows(cache_path("embeddings", key), dataset.hashes[rows], compute)


def _cached_parts(
    encoder: Encoder, view: tuple[float, int], dataset: Dataset, rows: np.ndarray
) -> list[Tensor]:
    joined = _cached(encoder, ("parts", view), dataset, rows, lambda x: torch.cat(encoder.parts(x, *view), 1))
    return list(torch.as_tensor(joined[:]).split(encoder.widths, 1))


def _cached_view(encoder: Encoder, view: tuple[float, int], dataset: Dataset, rows: np.ndarray) -> Tensor:
    """Frozen networks are cached apart, so that other combinations of them cost nothing."""
    if not (encoder.backbone.frozen and encoder.backbone.networks()):
        read = partial(encoder.view, width=view[0], element=view[1])
        return torch.as_tensor(_cached(encoder, view, dataset, rows, read)[:])
    branches = [branch.to(encoder.device) for branch in encoder.branches]
    each = [_cached_parts(branch, view, dataset, rows) for branch in branches]
    # As `Joined` orders them: the colours once, each network's maps, then all outputs as one part.
    maps = [part for parts in each for part in parts[1:-1]]
    outputs = torch.cat([parts[-1] for parts in each], 1)
    return join_parts(encoder.backbone.readout, [*each[0][:-1][:1], *maps, outputs])


def embeddings(encoder: Encoder, dataset: Dataset, rows: np.ndarray, upright: bool = False) -> Tensor:
    """[len(rows), D], on the encoder's device. `upright` leaves out the turned and flipped views."""
    if isinstance(encoder.backbone, Lookup):
        return torch.as_tensor(encoder.backbone.lookup(dataset, rows)).to(encoder.device)
    views = [view for view in encoder.backbone.all_views if not (upright and view[1])]
    each = (_cached_view(encoder, view, dataset, rows) for view in views)
    return (torch.as_tensor(sum(each)) / len(views)).to(encoder.device)


def text_embeddings(backbone: Backbone, texts: list[str]) -> Tensor:
    """[len(texts), D] on the CPU, from the first of the backbone's networks that has a text tower."""
    reader = next(one for one in backbone.networks() or [backbone] if one.has_text_tower())

    def compute(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for batch in np.split(missing, range(TEXT_BATCH, len(missing), TEXT_BATCH)):
            with torch.no_grad():
                yield batch, reader.embed_texts([texts[at] for at in batch]).float().cpu().numpy()

    folder = cache_path("embeddings", content_key("texts", network_key(reader, class_key(type(reader)))))
    return torch.as_tensor(cached_rows(folder, [content_key(text) for text in texts], compute)[:])


def dataset_features(
    encoder: Encoder, dataset: Dataset, rows: np.ndarray, needs: Collection[str], upright: bool = False
) -> StoredFeatures:
    """What `needs` names, for these rows. `gathered` takes from it."""
    size = encoder.backbone.size
    sources: dict[str, Callable[[], Tensor | Rows]] = {
        "embeddings": lambda: embeddings(encoder, dataset, rows, upright),
        "maps": lambda: _cached(encoder, "maps", dataset, rows, lambda x: encoder.features(x, needs)["maps"]),
        "masks": lambda: dataset.masks(size, rows),
        "images": lambda: Compute(str(encoder.device)).hold(dataset.pixels(size, rows)),
    }
    return {name: sources[name]() for name in needs}


def gathered(stored: StoredFeatures, places: np.ndarray, device: torch.device) -> Features:
    """The features of the images at these places, an array of any shape."""
    features = {}
    for name, values in stored.items():
        if isinstance(values, Tensor) and values.ndim == 2:  # several times faster than indexing
            features[name] = torch.embedding(values, torch.as_tensor(places, device=device))
        elif name == "images":
            features[name] = as_images(values[places], device)
        else:
            features[name] = torch.as_tensor(values[places], device=device) / (255 if name == "masks" else 1)
    return features


def embed_dataset(
    dataset: Dataset, backbone: str = "timm:resnet18.a1_in1k", device: str = "auto", **settings: Any
) -> np.ndarray:
    """A pretrained backbone's embeddings of every image: float32 [N, D]."""
    named = resolve_backbone(backbone, [settings])
    if not named.backbone.frozen:
        raise MetadermError(f"{backbone} is not pretrained. Name one that is, such as timm:resnet18.a1_in1k.")
    encoder = named.encoder().to(local_compute(device).device)
    return embeddings(encoder, dataset, np.arange(len(dataset))).cpu().numpy()
