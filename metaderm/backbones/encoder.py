"""A backbone's network with its readout and views: images in, one embedding each out."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from metaderm.backbones.base import Backbone, network_key
from metaderm.backbones.gconv import transform
from metaderm.backbones.lora import lora_state
from metaderm.backbones.readout import join_parts, read_out, readout_parts
from metaderm.backbones.winograd import direct_convolutions
from metaderm.compute import send
from metaderm.errors import MetadermError
from metaderm.precision import network_precision

# What a model may read of some images, by name: "embeddings" [..., D], the deepest "maps" [..., C, H, W],
# lesion "masks" [..., size, size], or the "images" themselves [..., 3, size, size].
Features = dict[str, Tensor]


def as_images(pixels: np.ndarray | Tensor, device: torch.device | str = "cpu") -> Tensor:
    """uint8 [..., H, W, 3] to floats in 0..1 [..., 3, H, W], channels-last in memory."""
    return send(pixels, device).movedim(-1, -3) / 255


def _zoom(images: Tensor, width: float) -> Tensor:
    side = images.shape[-1]
    margin = min(round(side * (1 - width) / 2), (side - 1) // 2)
    if margin == 0:
        return images
    return F.interpolate(images[..., margin:-margin, margin:-margin], side, mode="bicubic")


class Encoder(nn.Module):
    """`key` names everything besides trained weights that decides the embedding of one view."""

    anchor: Tensor

    def __init__(self, backbone: Backbone, network: nn.Module, key: str = "") -> None:
        super().__init__()
        self.backbone, self.network, self.key = backbone, network, key
        self.register_buffer("anchor", torch.empty(0), persistent=False)  # a network may have no weights

    @property
    def device(self) -> torch.device:
        return self.anchor.device

    def learned(self) -> dict[str, Tensor]:
        """What a model's file has to hold. A frozen network is named there, not copied."""
        if self.backbone.frozen:
            return {}
        return lora_state(self) if self.backbone.lora else self.state_dict()

    @cached_property
    def branches(self) -> list["Encoder"]:
        """An encoder for each network of a `Joined`. They share its weights."""
        if not isinstance(self.network, nn.ModuleList):
            return []
        pairs = zip(self.backbone.networks(), self.network, strict=False)
        return [Encoder(one, network, network_key(one)) for one, network in pairs]

    @cached_property
    def widths(self) -> list[int]:
        """Of the parts of an embedding: the colours, each layer that is read, and each network's output."""
        if self.branches:
            each = [branch.to(self.device).widths for branch in self.branches]
            return [*each[0][:-1][:1], *(w for ws in each for w in ws[1:-1]), *(ws[-1] for ws in each)]
        training = self.network.training
        with torch.no_grad():
            self.network.eval()
            widths = [part.shape[1] for part in self.parts(self.grey())]
        self.network.train(training)
        return widths

    @property
    def text_columns(self) -> slice:
        """Where an embedding holds the output of the first network that has a text tower."""
        has_text = [branch.backbone.has_text_tower() for branch in self.branches or [self]]
        place = has_text.index(True) - len(has_text)
        return slice(start := sum(self.widths[:place]), start + self.widths[place])

    def layers(self, images: Tensor) -> list[Tensor]:
        """The network's maps [B, C, H, W] and vectors [B, D], shallowest first."""
        self.backbone.check_reads_pixels()
        with network_precision(images.device):
            # Spelled with permutes, because vmap does not know memory formats.
            output = self.network(images.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2))
        return [output] if isinstance(output, Tensor) else list(output)

    def view(self, images: Tensor, width: float = 1, element: int = 0) -> Tensor:
        """The embeddings of one crop, under one of the square's symmetries."""
        return join_parts(self.backbone.readout, self.parts(images, width, element))

    def parts(self, images: Tensor, width: float = 1, element: int = 0) -> list[Tensor]:
        """What `view` joins."""
        if width < 1:
            images = _zoom(images, width)
        images = transform(images, element) if element else images
        return readout_parts(self.backbone.readout, images, self.layers(images), self.backbone.order)

    def forward(self, images: Tensor) -> Tensor:
        """[B, 3, H, W] to [B, D]. Training sees one view, which augmentation varies."""
        if self.training:
            return self.view(images)
        return torch.stack([self.view(images, *view) for view in self.backbone.all_views]).mean(0)

    def features(self, images: Tensor, needs: Collection[str] = ()) -> Features:
        """The embeddings, and the deepest maps of the upright images if `needs` names them."""
        if "maps" not in needs:
            return {"embeddings": self(images)}
        backbone, layers = self.backbone, self.layers(images)
        if not (maps := [layer for layer in layers if layer.ndim == 4]):
            raise MetadermError("This backbone gives no feature maps. Try --set readout=layers.")
        upright = self.training or backbone.all_views == [(1, 0)]
        embeddings = read_out(backbone.readout, images, layers, backbone.order) if upright else self(images)
        return {"embeddings": embeddings, "maps": maps[-1].float()}

    def grey(self) -> Tensor:
        """One image [1, 3, size, size], with which to find the shapes of the outputs."""
        return torch.full((1, 3, self.backbone.size, self.backbone.size), 0.5, device=self.device)

    def probe(self) -> Tensor:
        """The embedding of a grey image, which tells the width and leaves the statistics alone."""
        training = self.training
        with torch.no_grad():
            embedding = self.eval().view(self.grey())
        self.train(training)
        return embedding[0]

    def training_bytes(self, images: int) -> int:
        """About the memory that adapting one copy of the weights on this many images takes."""
        saved: list[int] = []
        device, side = self.device, self.backbone.size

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
