"""Five ways in which a photograph may be worse, on batches [B, 3, H, W] in 0..1.

Each image has two draws in [0, 1) of its own. Lengths are shares of the side, so severities mean the same
at every size.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from metaderm.backbones.encoder import as_images
from metaderm.config.bounds import Share
from metaderm.data.dataset import Dataset
from metaderm.data.images.pictures import Pictures
from metaderm.episodes.draws import uniform

STREAM = 106
REFERENCE_SIDE = 224
BATCH_PIXELS = 1 << 21


@dataclass(frozen=True)
class Severities:
    """The middles of MedMNIST-C's ranges for skin, and ImageNet-P's limit on angles."""

    noise: Share = 0.15  # the standard deviation at 224 px; shrinking an image averages noise away
    blur: Annotated[float, Field(ge=0, le=0.2)] = 0.027  # the disc's radius: 6 px at 224
    contrast: Share = 0.6  # the share that remains
    rotation: Annotated[float, Field(ge=0, le=180)] = 15  # degrees, either way
    tilt: Annotated[float, Field(ge=0, le=40)] = 15  # degrees, in any direction


def noise(images: Tensor, severity: float, draws: Tensor) -> Tensor:
    seeds = (draws[:, 0] * 2**53).long().tolist()
    values = [np.random.default_rng(seed).standard_normal(images.shape[1:], np.float32) for seed in seeds]
    return images + severity * images.shape[-1] / REFERENCE_SIDE * torch.as_tensor(np.stack(values))


def disc(radius: float) -> Tensor:
    """The share of each pixel that a disc covers, so that a radius near one pixel still means something."""
    reach, fine = int(radius + 0.5), 15
    offsets = (torch.arange(fine * (2 * reach + 1)) - fine * reach - fine // 2) / fine
    covered = F.avg_pool2d((offsets[:, None].hypot(offsets) <= radius).float()[None], fine)[0]
    return covered / covered.sum()


def blur(images: Tensor, severity: float, draws: Tensor) -> Tensor:
    kernel = disc(severity * images.shape[-1])
    return F.conv2d(F.pad(images, [len(kernel) // 2] * 4, "reflect"), kernel.expand(3, 1, -1, -1), groups=3)


def contrast(images: Tensor, severity: float, draws: Tensor) -> Tensor:
    return images.mean((1, 2, 3), keepdim=True).lerp(images, severity)


def _warped(images: Tensor, matrices: Tensor) -> Tensor:
    """`matrices` [B, 3, 3] take an output point (x, y, 1), in half sides, to the point that it shows."""
    plain = F.affine_grid(torch.eye(2, 3)[None], [1, *images.shape[1:]], align_corners=False)
    points = F.pad(plain, (0, 1), value=1) @ matrices.float().mT[:, None]
    grid = points[..., :2] / points[..., 2:]
    return F.grid_sample(images, grid, "bicubic", "reflection", align_corners=False)


def _turns(angles: Tensor) -> Tensor:
    matrices = torch.eye(3, dtype=angles.dtype).repeat(len(angles), 1, 1)
    cos, sin = angles.cos(), angles.sin()
    matrices[:, :2, :2] = torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)
    return matrices


def rotation(images: Tensor, severity: float, draws: Tensor) -> Tensor:
    return _warped(images, _turns(np.radians(severity) * (2 * draws[:, 0] - 1)))


def tilt(images: Tensor, severity: float, draws: Tensor) -> Tensor:
    """The skin is a plane that leans about an axis through the centre, one image side from the camera."""
    lean, axis = np.radians(severity) * draws[:, 0], _turns(2 * np.pi * draws[:, 1])
    seen = torch.eye(3, dtype=draws.dtype).repeat(len(draws), 1, 1)
    seen[:, 1, 1], seen[:, 2, 1] = lean.cos(), lean.sin() / 2
    return _warped(images, axis @ seen.inverse() @ axis.mT)


PERTURBATIONS: dict[str, Callable[[Tensor, float, Tensor], Tensor]] = {
    kind.__name__: kind for kind in (noise, blur, contrast, rotation, tilt)
}


def perturbed(
    dataset: Dataset, rows: np.ndarray, size: int, kind: str, severity: float, seed: int
) -> Pictures:
    """These rows' pictures at this size. An image's draws depend on the seed and its row alone."""
    pixels, step, changed = dataset.pixels(size, rows), max(1, BATCH_PIXELS // size**2), []
    for start in range(0, len(rows), step):
        draws = torch.as_tensor(uniform(seed, STREAM, rows[start : start + step, None], np.arange(2)))
        images = PERTURBATIONS[kind](as_images(pixels[start : start + step]), severity, draws)
        changed += list((255 * images.clamp(0, 1)).round().byte().permute(0, 2, 3, 1).contiguous().numpy())
    return Pictures.of(changed)


def doubled(dataset: Dataset, rows: np.ndarray, pictures: Pictures) -> Dataset:
    """The dataset, and after it these rows again with other pictures.

    Any mix of clean and perturbed images is then a list of rows, and each image is embedded once.
    """
    twice = np.append(np.arange(len(dataset)), rows)
    table = dataset.table.iloc[twice].reset_index(drop=True)
    masks = [dataset.mask_origins[row] for row in twice] if dataset.mask_origins else ()
    return replace(dataset, table=table, pictures=dataset.pictures + pictures, mask_origins=masks)
