"""The space in which embeddings are compared.

Images of one disease vary in lighting, skin and framing much as those of another do. Whitening by the
head's within-class covariance turns those directions down, for classes that it has never seen.
"""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metaderm.errors import MetadermError

MAX_WHITENED_WIDTH = 8192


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

    def forward(self, embeddings: Tensor) -> Tensor:
        if self.features == "raw":
            return embeddings
        centered = embeddings - self.mean
        return F.normalize(centered @ self.matrix if self.features == "whitened" else centered, dim=-1)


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
