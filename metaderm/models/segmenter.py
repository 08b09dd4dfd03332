"""The lesion segmenter: a U-Net from segmentation-models-pytorch on a timm encoder, and how it learns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metaderm.backbones.encoder import as_images
from metaderm.backbones.loaders.timm_loader import TimmLoader
from metaderm.compute import Compute
from metaderm.config.bounds import Count, Joining, Side, Steps, Widths
from metaderm.config.settings import configure
from metaderm.data.dataset import Dataset
from metaderm.errors import MetadermError
from metaderm.precision import network_precision
from metaderm.store.rows import Rows
from metaderm.store.weights import Weights
from metaderm.training.augment import Augmentation
from metaderm.training.batches import Batches, TrainingSet
from metaderm.training.recipe import Recipe

KIND = "segmenter"
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MAX_BLOCKS = 4


@dataclass(frozen=True)
class MaskedSet(TrainingSet):
    masks: Rows | None = None  # uint8 [N, H, W], 255 inside the lesion


class UNet(nn.Module):
    """From images [B, 3, H, W] in 0..1 to the logits [B, 1, H, W] that a pixel lies in the lesion."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model.to(memory_format=torch.channels_last)
        for name, values in (("mean", IMAGENET_MEAN), ("deviation", IMAGENET_DEVIATION)):
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        images = ((images - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)
        with network_precision(images.device):
            logits = self.model(images)
        return F.interpolate(logits.float(), images.shape[-2:], mode="bilinear")


@dataclass(frozen=True)
class SegmenterTraining(Recipe):
    name: ClassVar[str] = KIND

    steps: Steps = 1800
    batch: Count = 8
    encoder: str = "resnet18.a1_in1k"  # of timm
    pretrained: bool = True
    decoder: Widths = (48, 32, 16)  # its blocks, which end at half the image's size
    size: Side = 64
    duplicates: Joining = "reshots"

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.decoder) > MAX_BLOCKS:
            raise MetadermError(f"Setting decoder takes 1 to {MAX_BLOCKS} widths, not {len(self.decoder)}.")
        if self.size % (stride := 2 ** (len(self.decoder) + 1)) or self.size < 2 * stride:
            raise MetadermError(
                f"With {len(self.decoder)} decoder widths, size must be a multiple of {stride} "
                f"from {2 * stride} up, not {self.size}."
            )

    def unet(self, pretrained: bool) -> UNet:
        import segmentation_models_pytorch as smp

        TimmLoader(self.encoder).published()  # a model file may name only one of timm's own architectures
        widths = (*self.decoder, 1)
        try:
            model = smp.Unet(f"tu-{self.encoder}", len(widths), pretrained or None, decoder_channels=widths)
        except (OSError, RuntimeError, ValueError, AssertionError) as error:
            advice = " Without a network, use --set pretrained=false." * pretrained
            raise MetadermError(f"Could not build a U-Net on {self.encoder} ({error}).{advice}") from error
        # The last block has no skip connection and costs the most. Interpolation does its job.
        model.decoder.blocks = model.decoder.blocks[:-1]
        model.segmentation_head = nn.Conv2d(self.decoder[-1], 1, 3, padding=1)
        return UNet(model)

    def loss(self, network: nn.Module, batches: Batches) -> Tensor:
        """Cross-entropy plus the soft Dice loss, on images from groups drawn equally often."""
        data, rows = batches.data, batches.rows(np.zeros(self.batch, int))
        assert isinstance(data, MaskedSet) and data.masks is not None
        layers = as_images(np.concatenate([data.pixels[rows], data.masks[rows][..., None]], -1), data.device)
        # A mask moves with its image, but keeps its values.
        layers = replace(self.augmentation, jitter=0)(layers, batches.rng)
        images = Augmentation(0, 0, 0, False, self.augmentation.jitter)(layers[:, :3], batches.rng)
        logits, masks = network(images), layers[:, 3:]
        inside = logits.sigmoid()
        dice = (2 * (inside * masks).sum((1, 2, 3)) + 1) / ((inside + masks).sum((1, 2, 3)) + 1)
        return F.binary_cross_entropy_with_logits(logits, masks) + 1 - dice.mean()


class Segmenter:
    """A model file, opened."""

    def __init__(self, weights: Weights, compute: Compute) -> None:
        tensors, header = weights
        self.recipe, self.compute = configure(SegmenterTraining(), header["settings"]), compute
        self.network = self.recipe.unet(pretrained=False)
        self.network.load_state_dict(tensors)
        self.network.to(compute.device).eval()

    def lesions(self, pixels: np.ndarray, size: int) -> np.ndarray:
        """From uint8 [B, H, W, 3] at the network's size, whether each pixel is lesion [B, size, size]."""
        with torch.no_grad():
            logits = self.network(as_images(pixels, self.compute.device))
            return (F.interpolate(logits, size, mode="bilinear")[:, 0] > 0).cpu().numpy()

    def open(self, dataset: Dataset, rows: np.ndarray, size: int) -> Callable[[slice], np.ndarray]:
        """A function from places among the rows to those images' `lesions`."""
        pixels = dataset.pixels(self.recipe.size, rows)
        return lambda places: self.lesions(pixels[places], size)
