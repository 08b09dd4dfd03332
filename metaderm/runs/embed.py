"""Embeddings of a dataset's images, each computed once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metaderm.backbones.base import Lookup
from metaderm.backbones.encoder import Encoder, as_images
from metaderm.compute import Compute, local_compute
from metaderm.data.dataset import Dataset
from metaderm.errors import MetadermError
from metaderm.progress import progress
from metaderm.runs.method import Body, resolve_body
from metaderm.store.cache import cache_path
from metaderm.store.keys import content_key
from metaderm.store.rows import Rows, cached_rows
from metaderm.training.loop import seeded

CPU_BATCH_PIXELS = 32 * 64 * 64  # small enough for the maps to stay in the cache
GPU_BATCH_PIXELS = 128 * 224 * 224


def new_encoder(body: Body, seed: int = 0, skeleton: bool = False) -> Encoder:
    with seeded(seed):
        try:
            encoder = Encoder(
                body.backbone, body.backbone.skeleton() if skeleton else body.backbone.network()
            )
            encoder.probe()
        except (RuntimeError, AssertionError) as error:
            raise MetadermError(
                f"{body.backbone_name} cannot run at size {body.backbone.size}: {error}"
            ) from error
    return encoder.eval()


def embed_batches(
    read: Callable[[Tensor], Tensor], pixels: Rows | np.ndarray, compute: Compute
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Apply `read` to uint8 images [N, H, W, 3]. Yields (positions, outputs)."""
    budget = (
        CPU_BATCH_PIXELS if compute.kind == "cpu" else min(GPU_BATCH_PIXELS, compute.free_bytes() // 4096)
    )
    step = max(4, budget // pixels[0][..., 0].size)
    batches = np.split(np.arange(len(pixels)), range(step, len(pixels), step))

    def embed(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with torch.no_grad():
            return batch, read(as_images(pixels[batch], compute.device)).float().cpu().numpy()

    with compute.workers(len(batches)) as spread, progress("Embedding", len(pixels), unit="image") as bar:
        for batch, values in spread(embed, batches):
            yield batch, values
            bar.update(len(batch))


@dataclass(frozen=True)
class Embedder:
    """A trained or frozen encoder. A frozen one is built only if an embedding is missing."""

    body: Body
    compute: Compute
    trained: Encoder | None = None

    @cached_property
    def encoder(self) -> Encoder:
        return (self.trained or new_encoder(self.body)).to(self.compute.device).eval()

    @cached_property
    def _weights_key(self) -> str:
        """Of the weights themselves: on a GPU or on other cores, the same training ends elsewhere."""
        state = self.trained.state_dict() if self.trained else {}
        return content_key([tensor.cpu().numpy() for tensor in state.values()]) if state else ""

    def embeddings(self, dataset: Dataset, rows: np.ndarray, upright: bool = False) -> Tensor:
        """[len(rows), D], on the CPU. `upright` leaves out the turned and flipped views."""
        if isinstance(self.body.backbone, Lookup):
            return torch.as_tensor(self.body.backbone.lookup(dataset, rows))
        views = [view for view in self.body.backbone.all_views if not (upright and view[1])]
        each = (self._cached(view, dataset, rows, partial(self._view, view))[:] for view in views)
        return torch.as_tensor(sum(each)) / len(views)

    def _view(self, view: tuple[float, int], images: Tensor) -> Tensor:
        return self.encoder.view(images, *view)

    def maps(self, dataset: Dataset, rows: np.ndarray) -> Rows:
        """The deepest feature maps [len(rows), C, H, W]."""

        def deepest(images: Tensor) -> Tensor:
            maps = [layer for layer in self.encoder.layers(images) if layer.ndim == 4]
            if not maps:
                raise MetadermError(
                    f"{self.body.backbone_name} gives no feature maps. Try --set readout=layers."
                )
            return maps[-1]

        return self._cached("maps", dataset, rows, deepest)

    def _cached(
        self, kind: object, dataset: Dataset, rows: np.ndarray, read: Callable[[Tensor], Tensor]
    ) -> Rows:
        def compute(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            assert self.encoder is not None  # built here, before the workers could race to build it
            pixels = dataset.pixels(self.body.backbone.size, rows[missing])
            for batch, values in embed_batches(read, pixels, self.compute):
                yield missing[batch], values

        key = content_key(kind, self.body.network_key, self._weights_key, self.compute.kind)
        return cached_rows(cache_path("embeddings", key), dataset.hashes[rows], compute)


def embed_dataset(
    dataset: Dataset, backbone: str = "timm:resnet18.a1_in1k", device: str = "auto", **settings: Any
) -> np.ndarray:
    """A pretrained backbone's embeddings of every image: float32 [N, D]."""
    body = resolve_body(backbone, [settings])
    if not body.backbone.frozen:
        raise MetadermError(f"{backbone} is not pretrained. Name one that is, such as timm:resnet18.a1_in1k.")
    return Embedder(body, local_compute(device)).embeddings(dataset, np.arange(len(dataset))).numpy()
