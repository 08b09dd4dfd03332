"""A backbone's network with its readout and views: images in, one embedding each out."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from metaderm.backbones.base import Backbone
from metaderm.backbones.gconv import transform
from metaderm.backbones.readout import read_out
from metaderm.backbones.winograd import direct_convolutions


def as_images(pixels: np.ndarray | Tensor, device: torch.device | str = "cpu") -> Tensor:
    """uint8 [..., H, W, 3] to floats in 0..1 [..., 3, H, W], channels-last in memory."""
    return torch.as_tensor(pixels).to(device, non_blocking=True).movedim(-1, -3) / 255


def _zoom(images: Tensor, width: float) -> Tensor:
    side = images.shape[-1]
    margin = min(round(side * (1 - width) / 2), (side - 1) // 2)
    if margin == 0:
        return images
    return F.interpolate(images[..., margin:-margin, margin:-margin], side, mode="bicubic")


class Encoder(nn.Module):
    def __init__(self, backbone: Backbone, network: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone
        self.network = network

    def layers(self, images: Tensor) -> list[Tensor]:
        # Spelled with permutes, because vmap does not know memory formats.
        output = self.network(images.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2))
        return [output] if isinstance(output, Tensor) else list(output)

    def view(self, images: Tensor, width: float = 1, element: int = 0) -> Tensor:
        """The embeddings of one crop, under one of the square's symmetries."""
        if width < 1:
            images = _zoom(images, width)
        images = transform(images, element) if element else images
        return read_out(self.backbone.readout, images, self.layers(images), self.backbone.order)

    def forward(self, images: Tensor) -> Tensor:
        """[B, 3, H, W] to [B, D]. Training sees one view, which augmentation varies."""
        if self.training:
            return self.view(images)
        return torch.stack([self.view(images, *view) for view in self.backbone.all_views]).mean(0)

    def probe(self) -> Tensor:
        """The embedding of one grey image, which tells the width and leaves the statistics alone."""
        device = next(self.parameters(), torch.empty(0)).device
        training, side = self.training, self.backbone.size
        with torch.no_grad():
            embedding = self.eval().view(torch.full((1, 3, side, side), 0.5, device=device))
        self.train(training)
        return embedding[0]

    def training_bytes(self, images: int) -> int:
        """About the memory that adapting one copy of the weights on this many images takes."""
        saved: list[int] = []
        device, side = next(self.parameters()).device, self.backbone.size

        def count(tensor: Tensor) -> Tensor:
            saved.append(tensor.nbytes)
            return tensor

        def activations(batch: int) -> int:
            saved.clear()
            with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
                self.eval()(torch.zeros(batch, 3, side, side, device=device))
            return sum(saved)

        one, two = activations(1), activations(2)
        return 2 * (one + (two - one) * (images - 1)) + 6 * sum(weight.nbytes for weight in self.parameters())

    def cost(self) -> tuple[int, int]:
        """The number of parameters, and the FLOPs (two a multiply-add) that embedding one image takes."""
        # Fused attention hides its products from the counter.
        with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH), direct_convolutions():
            self.probe()
        views = len(self.backbone.all_views)
        return sum(weight.numel() for weight in self.parameters()), views * counter.get_total_flops()
