"""The space in which embeddings are compared.

Images of one disease vary in lighting, skin and framing much as those of another do. Whitening by the
head's within-class covariance turns those directions down, for classes that it has never seen.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metaderm.backbones.part_weights import LEAST_CLASS, fitted_weights, margins
from metaderm.errors import MetadermError

Comparison = Literal["raw", "centered", "whitened", "whitened-parts"]
MAX_WHITENED_WIDTH = 8192
FULL_PART = 192  # a narrower part, such as the colours, counts less: its direction is noisier
OUTPUT_WEIGHT = 2.0  # of the last network's output, against each other part
CLASS_AXES = 32  # at most so many directions in which the head's classes differ are stretched
STRETCH = 0.3


class Space(nn.Module):
    mean: Tensor
    matrix: Tensor

    def __init__(self, features: str, width: int) -> None:
        super().__init__()
        if features == "whitened" and width > MAX_WHITENED_WIDTH:
            raise MetadermError(
                f"Embeddings of {width:,} numbers are over whitening's limit of {MAX_WHITENED_WIDTH:,}. "
                "Use --set features=centered."
            )
        self.features = features
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("matrix", torch.eye(width if features == "whitened" else 0))

    def fit(self, embeddings: Tensor, labels: Tensor, ridge: float) -> Self:
        """From head images' embeddings [N, D] and class numbers [N]."""
        self.mean.copy_(embeddings.mean(0))
        if self.features != "whitened":
            return self
        values, labels = embeddings.cpu().double(), labels.cpu()
        spread = values.std(0, correction=0)
        spread = spread + 1e-3 * spread.mean() + 1e-12  # a dead unit must not become loud
        sums = values.new_zeros(int(labels.max()) + 1, values.shape[1]).index_add_(0, labels, values)
        residuals = (values - sums[labels] / labels.bincount()[labels, None]) / spread
        covariance = residuals.T @ residuals / len(values)
        floor = ridge * covariance.trace().clamp(min=1e-6)
        identity = torch.eye(len(covariance), dtype=values.dtype)
        root = torch.linalg.cholesky(covariance + floor * identity)
        self.matrix.copy_(torch.linalg.solve_triangular(root, identity / spread, upper=False).T)
        return self

    def unscaled(self, embeddings: Tensor) -> Tensor:
        """Before they are given length 1, which hides how far out an image lies."""
        centered = embeddings - self.mean
        return centered @ self.matrix if self.features == "whitened" else centered

    def forward(self, embeddings: Tensor) -> Tensor:
        if self.features == "raw":
            return embeddings
        return F.normalize(self.unscaled(embeddings), dim=-1)


class PartSpace(Space):
    """Whitens each part of an embedding alone, since small covariances need fewer images than a large one.

    The parts that tell the head's classes apart then count more, and so do the directions in which those
    classes differ: both tell new classes apart too.
    """

    weights: Tensor
    axes: Tensor

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__("whitened-parts", sum(widths))
        self.widths, self.spaces = list(widths), nn.ModuleList(Space("whitened", width) for width in widths)
        self.usual = [*(min(1, width / FULL_PART) ** 0.5 for width in widths[:-1]), OUTPUT_WEIGHT]
        self.register_buffer("weights", torch.tensor(self.usual))
        self.register_buffer("axes", torch.zeros(CLASS_AXES, sum(widths)))

    def _parts(self, embeddings: Tensor) -> Iterator[tuple[Any, Tensor, Tensor]]:
        return zip(self.spaces, embeddings.split(self.widths, -1), self.weights, strict=True)

    def _fit_parts(self, embeddings: Tensor, labels: Tensor, ridge: float) -> None:
        for space, part, _ in self._parts(embeddings):
            space.fit(part, labels, ridge)

    def _held_out_margins(self, embeddings: Tensor, labels: Tensor, ridge: float) -> Iterator[Tensor]:
        """Of each half of the images, whitened by the other: whitening flatters the images that it saw."""
        halves = labels.argsort(stable=True)[0::2], labels.argsort(stable=True)[1::2]
        for seen, unseen in (halves, halves[::-1]):
            self._fit_parts(embeddings[seen], labels[seen], ridge)
            yield margins(
                [space(part).cpu() for space, part, _ in self._parts(embeddings[unseen])], labels[unseen]
            )

    def fit(self, embeddings: Tensor, labels: Tensor, ridge: float) -> Self:
        labels, weights = labels.cpu(), torch.tensor(self.usual)
        if len(weights) > 1 and (labels.bincount() >= LEAST_CLASS).sum() > 1:
            weights = fitted_weights(weights, torch.cat([*self._held_out_margins(embeddings, labels, ridge)]))
        self.weights.copy_(weights)
        self._fit_parts(embeddings, labels, ridge)
        self.axes.zero_()
        members = F.normalize(F.one_hot(labels.cpu()).T.float(), p=1)
        means = members @ self(embeddings).cpu()
        count = min(CLASS_AXES, len(means) - 1, len(self.mean))
        self.axes[:count] = torch.linalg.svd(means - means.mean(0), full_matrices=False).Vh[:count]
        return super().fit(embeddings, labels, ridge)

    def unscaled(self, embeddings: Tensor) -> Tensor:
        return torch.cat(
            [weight * space.unscaled(part) for space, part, weight in self._parts(embeddings)], -1
        )

    def forward(self, embeddings: Tensor) -> Tensor:
        joined = torch.cat([weight * space(part) for space, part, weight in self._parts(embeddings)], -1)
        return F.normalize(joined + STRETCH * joined @ self.axes.T @ self.axes, dim=-1)


class BatchSpace(nn.Module):
    """Stands in for `Space` while the network still learns, with each batch's own mean and spread."""

    def __init__(self, features: str) -> None:
        super().__init__()
        self.features = features

    def forward(self, embeddings: Tensor) -> Tensor:
        if self.features == "raw":
            return embeddings
        if self.features == "centered":
            return F.normalize(embeddings - embeddings.mean(0))
        return F.normalize(F.batch_norm(embeddings, None, None, training=True))
