"""A network's first step: colours that are centred, uncorrelated and equally strong.

Red, green and blue rise and fall together, so a filter on raw pixels reads little but brightness.
"""

import torch
from torch import Tensor, nn

FLOOR = 1e-3  # directions with a smaller share of the variance are noise, like the colours of grey images


class Decorrelation(nn.Module):
    """Its statistics are taken once, from the training images, and are saved with the weights."""

    mean: Tensor
    matrix: Tensor
    fitted: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.full((3,), 0.5))
        self.register_buffer("matrix", torch.eye(3))
        self.register_buffer("fitted", torch.tensor(False))

    def fit(self, images: Tensor) -> None:
        """From images [N, 3, H, W] in 0..1."""
        pixels = images.movedim(1, -1).reshape(-1, 3).cpu().double()
        variances, directions = torch.linalg.eigh(pixels.T.cov())
        variances = variances.clamp(min=0)
        gains = variances.sqrt() / (variances + FLOOR * variances.sum() + 1e-8)
        self.mean.copy_(pixels.mean(0))
        self.matrix.copy_(directions * gains @ directions.T)
        self.fitted.fill_(True)

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):  # it magnifies rounding
            return ((images.permute(0, 2, 3, 1) - self.mean) @ self.matrix).permute(0, 3, 1, 2)
