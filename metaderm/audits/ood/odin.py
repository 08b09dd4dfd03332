"""A model's activations, before and after ODIN's perturbation (Liang et al., 2018)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from metaderm.backbones.embed import CPU_BATCH_PIXELS
from metaderm.backbones.encoder import as_images
from metaderm.backbones.readout import read_out
from metaderm.backbones.space import Space
from metaderm.errors import MetadermError
from metaderm.models.model import Model
from metaderm.progress import in_batches
from metaderm.training.recipe import gradient_of

EMBEDDING = "embedding"
EPSILONS = (0.0005, 0.001, 0.002, 0.004, 0.008, 0.016)  # of pixels in 0..1
GPU_BATCHES = 8  # times the CPU's; the backward pass keeps every map


@dataclass(frozen=True)
class Reading:
    """What a model makes of N images, on the CPU."""

    logits: Tensor  # [N, known classes]
    embeddings: Tensor  # [N, D], the encoder's own
    layers: dict[str, Tensor]  # [N, nodes] each, the shallowest first

    @classmethod
    def joined(cls, parts: Sequence["Reading"]) -> Self:
        return cls(
            torch.cat([part.logits for part in parts]),
            torch.cat([part.embeddings for part in parts]),
            {name: torch.cat([part.layers[name] for part in parts]) for name in parts[0].layers},
        )


def confidence(logits: Tensor, temperature: float = 1) -> Tensor:
    """[N] the logarithm of the largest probability. Doubles keep its digits at high temperatures."""
    return (logits.cpu().double() / temperature).log_softmax(1).amax(1)


class Probe:
    """Runs a model and reads its layers.

    A layer's nodes are its channels, averaged under the readout's central window, or over each cell of a
    `grid`. The last layer is the embedding, whitened if the model whitens it.
    """

    def __init__(self, model: Model, known: Sequence[str], grid: int = 1) -> None:
        self.model, self.grid = model, grid
        self.columns = [place for place, name in enumerate(model.classes) if name in known]
        whitens = isinstance(model.space, Space) and model.space.features.startswith("whitened")
        self.space: Any = model.space if whitens else None

    def forward(self, images: Tensor) -> tuple[Tensor, Reading]:
        """The differentiable logits, and the reading. Of several views, the first gives the maps."""
        model, outputs = self.model, []
        with model.encoder.network.register_forward_hook(lambda _, __, output: outputs.append(output)):
            features = model.encoder.features(images, model.needs)
        logits = model.logits(features)[:, self.columns]
        with torch.no_grad():
            first = [outputs[0]] if isinstance(outputs[0], Tensor) else outputs[0]
            maps = [layer for layer in first if layer.ndim == 4]
            layers = {f"layer {depth}": self._nodes(layer, images) for depth, layer in enumerate(maps, 1)}
            last = features["embeddings"].detach()
            layers[EMBEDDING] = self.space.unscaled(last) if self.space else last
            layers = {name: nodes.float().cpu() for name, nodes in layers.items()}
            return logits, Reading(logits.detach().cpu(), last.cpu(), layers)

    def _nodes(self, maps: Tensor, images: Tensor) -> Tensor:
        if self.grid > 1:
            return F.adaptive_avg_pool2d(maps.cpu(), min(self.grid, maps.shape[-1])).flatten(1)
        return read_out("layers", images, [maps], 1)[:, images.shape[1] :]

    def direction(self, images: Tensor, temperature: float) -> tuple[Reading, Tensor]:
        """The clean reading, and the sign of the step that makes the model surer of its own answer."""
        with torch.enable_grad():
            logits, reading = self.forward(images := images.detach().requires_grad_())
            if not logits.requires_grad:
                raise MetadermError("This model has no gradient by its input, which ODIN needs.")
            return reading, gradient_of(confidence(logits, temperature).sum(), [images])[0].sign()

    def clean(self, images: Tensor) -> Reading:
        with torch.no_grad():
            return self.forward(images)[1]

    def read(self, pixels: np.ndarray, title: str) -> Reading:
        """Of uint8 images [N, size, size, 3]."""
        return self._batched(pixels, title, lambda images: [self.clean(images)])[0]

    def perturbed(
        self, pixels: np.ndarray, title: str, temperature: float, epsilons: Sequence[float]
    ) -> list[Reading]:
        """The clean reading, then one after a step of each size."""

        def read(images: Tensor) -> list[Reading]:
            reading, sign = self.direction(images, temperature)
            return [reading, *(self.clean(images + epsilon * sign) for epsilon in epsilons)]

        return self._batched(pixels, title, read)

    def best_epsilon(self, pixels: np.ndarray, temperature: float) -> float:
        """Half the step that makes the model surest of familiar images (Hsu et al., 2020): no anomalies."""
        _, *readings = self.perturbed(pixels, "Choosing ODIN's step", temperature, EPSILONS)
        return EPSILONS[np.argmax([confidence(after.logits, temperature).mean() for after in readings])] / 2

    def _batched(
        self, pixels: np.ndarray, title: str, read: Callable[[Tensor], list[Reading]]
    ) -> list[Reading]:
        device = self.model.encoder.device
        budget = CPU_BATCH_PIXELS * (1 if device.type == "cpu" else GPU_BATCHES)
        batches = in_batches(title, len(pixels), max(2, budget // self.model.size**2))
        parts = [read(as_images(pixels[batch], device)) for batch in batches]
        return [Reading.joined(readings) for readings in zip(*parts, strict=True)]
