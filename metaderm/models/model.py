"""A fitted classifier of images. Whatever uses one needs to know nothing of how it was learned."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from metaderm.backbones.embed import embeddings, pixel_features
from metaderm.backbones.encoder import Encoder, Features
from metaderm.data.dataset import Dataset
from metaderm.episodes.protocols import class_numbers
from metaderm.errors import MetadermError
from metaderm.store.documents import Frozen
from metaderm.store.weights import Weights
from metaderm.training.network import Network


class ModelInfo(Frozen):
    """The header of a model's file."""

    kind: str
    settings: dict[str, Any] = {}
    backbone: str = ""  # its reference
    content: str = ""  # what identifies a frozen backbone's weights
    classes: tuple[str, ...] = ()
    trained_on: dict[str, list[str]] = {}  # the classes that it has seen, by dataset
    plain: dict[str, float] = {}  # the `plain_shares` of the images that it knows


@dataclass(frozen=True)
class Details:
    """What a model says of one image besides its probabilities."""

    levels: dict[str, dict[str, float]] = field(default_factory=dict)  # of a taxonomy, the coarsest first
    tasks: dict[str, dict[str, float]] = field(default_factory=dict)  # of a checklist model
    score: int | None = None  # of the 7-point checklist


class Model(Network):
    """A differentiable map from images [B, 3, size, size] in 0..1 to logits [B, classes].

    The `encoder` gives embeddings, the `space` whitens them if the model does, and the `classifier` scores
    them. `reference` [M, D] and `reference_groups` [M] are the encoder's embeddings of the images that the
    model knows, and their lesions or patients.
    """

    encoder: Encoder
    reference: Tensor
    reference_groups: Tensor
    needs: tuple[str, ...] = ("embeddings",)  # the features that the classifier takes, in order
    transductive = False  # whether an image's scores depend on the others in its batch

    def __init__(
        self, encoder: Encoder, classifier: nn.Module, info: ModelInfo, space: nn.Module | None = None
    ) -> None:
        super().__init__(encoder, classifier)
        self.info, self.space = info, nn.Identity() if space is None else space
        self.remember(torch.empty(0), torch.empty(0))
        self.eval()

    def remember(self, reference: Tensor, groups: Tensor) -> None:
        self.register_buffer("reference", reference)
        self.register_buffer("reference_groups", groups)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.info.classes

    @property
    def size(self) -> int:
        return self.encoder.backbone.size

    @property
    def reference_encoder(self) -> Encoder:
        """The encoder that `reference` came from."""
        return self.encoder

    def forward(self, images: Tensor) -> Tensor:
        return self.logits(self.encoder.features(images, self.needs))

    def logits(self, features: Features) -> Tensor:
        return self.classifier(self.space(features["embeddings"]), *map(features.get, self.needs[1:]))

    def embed(self, images: Tensor) -> Tensor:
        """[B, D], in the space where the model compares images."""
        return self.space(self.reference_encoder(images))

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        """Maps [B, C, H, W], the shallowest first."""
        return [layer for layer in self.encoder.layers(images) if layer.ndim == 4]

    def read_pixels(self, pixels: np.ndarray) -> Features:
        """What `logits` takes, from uint8 images [N, size, size, 3]."""
        return pixel_features(self.encoder, pixels, self.needs)

    def read_rows(self, dataset: Dataset, rows: np.ndarray) -> Features:
        """The embeddings of a dataset's images, from the cache."""
        return {"embeddings": embeddings(self.reference_encoder, dataset, rows)}

    def probabilities(self, features: Features) -> np.ndarray:
        """[N, classes]."""
        with torch.no_grad():
            return probabilities_of(self.logits(features), (len(features["embeddings"]), len(self.classes)))

    def details(self, features: Features) -> list[Details]:
        return [Details()] * len(features["embeddings"])

    def targets(self, dataset: Dataset) -> np.ndarray:
        """[N] each image's true place in `classes`, or -1."""
        return class_numbers(dataset, self.classes)

    def stored(self) -> Weights:
        """Its file's content."""
        return self.learned(), self.info.model_dump(mode="json")


def probabilities_of(logits: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    """The softmax of a model's scores, after checking them."""
    if tuple(logits.shape) != shape:
        raise MetadermError(f"The learner's scores have shape {list(logits.shape)}, not {list(shape)}.")
    # In double precision, since saturated probabilities would tie in the AUC.
    probabilities = logits.detach().cpu().double().softmax(-1).numpy()
    if not np.isfinite(probabilities).all():
        raise MetadermError("The learner's scores are not finite. If it adapts weights, lower adapt_lr.")
    return probabilities
