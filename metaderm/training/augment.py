"""Augmentation of whole batches, on tensors."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from metaderm.compute import send
from metaderm.config.bounds import NonNegative, PositiveShare, Share


def _like(values: np.ndarray, images: Tensor) -> Tensor:
    return send(torch.as_tensor(values, dtype=images.dtype), images.device)


@dataclass(frozen=True)
class Augmentation:
    rotation: Annotated[float, Field(ge=0, le=180)] = 180  # degrees either way
    scale: Annotated[float, Field(ge=0, lt=1)] = 0.2
    shift: Share = 0.05  # of the side
    flip: bool = True
    jitter: Share = 0.2  # of brightness and contrast; each colour's gain varies by a quarter of it
    train_crop: PositiveShare = (
        1  # of the side: only this centre is kept, at its resolution, which is cheaper
    )

    def __call__(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        """[B, 3, H, W] in 0..1, each image changed by its own draw."""
        if self.rotation or self.scale or self.shift or self.flip or self.train_crop < 1:
            images = self._warp(images, rng)
        return self._recolor(images, rng) if self.jitter else images

    def magnification(self, angle: np.ndarray) -> np.ndarray | float:
        """How far to zoom into an image that is turned by this angle."""
        return 1

    def _warp(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        turn, zoom, right, down, side = rng.uniform(-1, 1, (5, len(images)))
        angle = np.radians(self.rotation * turn)
        zoom = (1 + self.scale * zoom) * self.magnification(angle)
        kept = max(1, round(images.shape[-1] * self.train_crop))
        zoom = zoom * (images.shape[-1] / kept)
        cos, sin = np.cos(angle) / zoom, np.sin(angle) / zoom
        mirror = np.where(self.flip & (side < 0), -1, 1)
        rows = [mirror * cos, -sin, 2 * self.shift * right, mirror * sin, cos, 2 * self.shift * down]
        matrices = _like(np.stack(rows, 1).reshape(-1, 2, 3), images)
        grid = F.affine_grid(matrices, [*images.shape[:2], kept, kept], align_corners=False)
        return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)

    def _recolor(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        draws = _like(self.jitter * rng.uniform(-1, 1, (len(images), 5, 1, 1)), images)
        gain, contrast = (1 + draws[:, :1]) * (1 + draws[:, 1:4] / 4), draws[:, 4:]
        offset = -contrast * images.mean((2, 3), keepdim=True)
        return torch.addcmul(gain * offset, images, gain * (1 + contrast)).clamp_(0, 1)


@dataclass(frozen=True)
class Mixing:
    """MixUp (Zhang et al., 2018) and CutMix (Yun et al., 2019). With both, each batch gets one."""

    mixup: NonNegative = 0  # the Beta distribution's parameter; 0 is off
    cutmix: NonNegative = 0

    def __call__(self, images: Tensor, targets: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Mix images [B, ..., H, W], and their class probabilities [B, ..., C] in the same proportion."""
        if not (self.mixup or self.cutmix):
            return images, targets
        partners = send(rng.permutation(len(images)), images.device)
        if self.cutmix and not (self.mixup and rng.random() < 0.5):
            side = images.shape[-1]
            cut = round(side * np.sqrt(rng.beta(self.cutmix, self.cutmix)))
            top, left = rng.integers(side - cut + 1, size=2)
            box = (..., slice(top, top + cut), slice(left, left + cut))
            mixed, share = images.clone(), (cut / side) ** 2
            mixed[box] = images[partners][box]
        else:
            share = rng.beta(self.mixup, self.mixup)
            mixed = images.lerp(images[partners], share)
        return mixed, targets.lerp(targets[partners], share)
