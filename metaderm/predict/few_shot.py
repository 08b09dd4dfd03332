"""A prepared learner, fitted to one support set."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from metaderm.backbones.encoder import as_images
from metaderm.compute import Compute
from metaderm.data.dataset import Dataset
from metaderm.data.images.plain_frames import plain_shares
from metaderm.errors import MetadermError
from metaderm.learners.adaptive import AdaptiveLearner
from metaderm.learners.base import Learner
from metaderm.learners.solve import probabilities_of
from metaderm.learners.task import Task, cosines
from metaderm.predict.prediction import Neighbour
from metaderm.predict.support import Support, check_support
from metaderm.predict.unlike import Reference
from metaderm.runs.embed import embed_batches
from metaderm.runs.saved import Saved
from metaderm.store.weights import Weights, section
from metaderm.text import some
from metaderm.training.model import Model

NEAREST = 3


def applied(network: nn.Module, pixels: np.ndarray, compute: Compute) -> Tensor:
    """The network's outputs for uint8 images [N, H, W, 3], on the device."""
    batches = embed_batches(network, pixels, compute)
    return torch.as_tensor(np.concatenate([values for _, values in batches])).to(compute.device)


class SupportHead(nn.Module):
    """A learner and one support set, as a map from embeddings [B, D] to logits."""

    def __init__(self, learner: Learner, support: Tensor, labels: Tensor, classes: list[str]) -> None:
        super().__init__()
        self.learner, self.support, self.labels, self.classes = learner, support, labels, classes

    def forward(self, query: Tensor) -> Tensor:
        task = Task(self.support[None], self.labels, query[None], len(self.classes), [self.classes])
        return self.learner.logits(task)[0]


class FewShot:
    def __init__(self, source: Saved) -> None:
        if source.method.learner.needs:
            raise MetadermError(
                f"{source.method.learner_name} needs maps or masks, which only `bench` gives."
            )
        self.source, self.compute, self.size = source, source.embedder.compute, source.method.backbone.size
        self.classes: list[str] = []
        self._head: nn.Module | None = None
        self.saved: Support | None = None  # the examples in the model's file
        if saved := source.facts.get("support"):
            embeddings = source.tensors["support"].to(self.compute.device)
            reference = Reference(embeddings, np.array(saved["groups"]), saved["plain"])
            self.saved = Support(saved["images"], saved["labels"], reference)
            self._build_head(self.saved).load_state_dict(section(source.tensors, "fitted"))

    @property
    def reference(self) -> Reference:
        return self.support.reference

    @property
    def encoder(self) -> nn.Module:
        return self.source.embedder.encoder

    def compared(self, embeddings: Tensor) -> Tensor:
        return self.source.prepared.space(embeddings)

    def fit(
        self, pixels: np.ndarray, labels: Sequence[str], names: Sequence[str], groups: Sequence[str]
    ) -> None:
        """Fit uint8 images [N, size, size, 3], together with any examples in the model's file.

        An image whose group is "" is a group of its own.
        """
        prepared, device = self.source.prepared, self.compute.device
        numbers = pd.factorize(pd.Series([group or at for at, group in enumerate(groups)]))[0]
        reference = Reference(applied(self.encoder, pixels, self.compute), numbers, plain_shares(pixels))
        support = Support(list(names), list(labels), reference)
        if self.saved:
            support = support.after(self.saved)
        if prepared.adapts_encoder and (lacking := support.images[len(pixels) :]):
            raise MetadermError(
                f"{self.source.method.learner_name} trains its network on the support images, and a saved "
                f"classifier holds no pixels. To add to it, give its earlier images again ({some(lacking)}), "
                "as in --support EARLIER --support MORE."
            )
        check_support(support.labels)
        turns = pd.Series(support.labels).groupby(support.labels).cumcount()
        order = np.lexsort((np.array(support.labels), turns))  # classes alternate
        head = self._build_head(support.take(order))
        if isinstance(prepared.learner, AdaptiveLearner):
            inputs = (
                as_images(pixels[order], device) if prepared.adapts_encoder else self.reference.embeddings
            )
            state = prepared.learner.fit(head, inputs[None], self._ways, prepared.moments(len(self.classes)))
            head.load_state_dict({name: tensor[0] for name, tensor in state.items()}, strict=False)

    def fit_rows(self, dataset: Dataset, rows: np.ndarray) -> None:
        table = dataset.table.iloc[rows]
        self.fit(
            dataset.pixels(self.size, rows)[:], *(list(table[own]) for own in ("label", "image", "group"))
        )

    @property
    def model(self) -> Model:
        source = self.source
        network = self.head if source.prepared.adapts_encoder else nn.Sequential(self.encoder, self.head)
        return Model(network, self.classes, self.size, source.facts["trained_on"])

    def probabilities(self, pixels: np.ndarray, embeddings: Tensor) -> np.ndarray:
        """[N, classes]. An encoder that adapts has to see the pixels again."""
        source = self.source
        with torch.no_grad():
            adapts = source.prepared.adapts_encoder
            logits = applied(self.head, pixels, self.compute) if adapts else self.head(embeddings)
        shots = np.median(list(Counter(self.support.labels).values()))
        nearest = min(source.temperatures, key=lambda known: abs(known - shots), default=0)
        scaled = logits / source.temperatures.get(nearest, 1)
        return probabilities_of(scaled, (len(pixels), len(self.classes)))

    def details(self, embeddings: Tensor) -> list[dict[str, Any]]:
        """Each image's further fields of `Prediction`."""
        similar = cosines(self.compared(embeddings), self.compared(self.reference.embeddings))
        similarities, places = similar.topk(min(NEAREST, len(self._ways)))
        return [
            {
                "nearest": [
                    Neighbour(self.support.images[at], self.support.labels[at], round(value, 4))
                    for at, value in zip(near, values, strict=True)
                ]
            }
            for near, values in zip(places.tolist(), similarities.tolist(), strict=True)
        ]

    def content(self) -> Weights:
        source = self.source
        tensors = {name: tensor for name, tensor in source.tensors.items() if not name.startswith("fitted.")}
        tensors |= self.head.state_dict(prefix="fitted.") | {"support": self.reference.embeddings}
        support = {
            "images": self.support.images,
            "labels": self.support.labels,
            "groups": self.reference.groups.tolist(),
            "plain": self.reference.plain,
        }
        facts = {"kind": "classifier", "support": support, "temperatures": source.temperatures}
        return tensors, source.facts | facts

    @property
    def head(self) -> nn.Module:
        """What follows the encoder, or with an encoder that adapts, the whole network."""
        if self._head is None:
            raise MetadermError(
                "The classifier has no support set yet. Give it one with --support, or `fit`."
            )
        return self._head

    def _build_head(self, support: Support) -> nn.Module:
        prepared, device = self.source.prepared, self.compute.device
        self.support, self.classes = support, sorted(set(support.labels))
        self._ways = torch.tensor([self.classes.index(label) for label in support.labels], device=device)
        if isinstance(prepared.learner, AdaptiveLearner):
            self._head = prepared.classifier(len(self.classes))
        else:
            examples = prepared.space(self.reference.embeddings)
            self._head = nn.Sequential(
                prepared.space, SupportHead(prepared.learner, examples, self._ways, self.classes)
            )
        return self._head
