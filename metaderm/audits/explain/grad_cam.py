"""Grad-CAM (Selvaraju et al., 2017) for embeddings that read several maps, networks and views.

Each map that feeds the embedding gives the usual sum of its channels, weighted by their mean gradients. The
sums are moved into the image's frame and added before the ReLU. With one map, that is the paper's formula.

The mean gradient assumes that all positions count alike. The `layers` readouts weigh them by a central
window, so their maps keep the gradient of each position. Under plain averaging the two are the same.
"""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metaderm.backbones.encoder import Encoder

CANDIDATES = 16  # the last activations of a network, among which to look for the map behind its vector


@dataclass(frozen=True)
class View:
    """One pass through an encoder."""

    images: Tensor  # as it saw them: perhaps turned or cropped
    read: list[Tensor]  # aliases of its layers, whose gradients come from the readout and no deeper layer
    inner: list[list[Tensor]]  # each joined network's last spatial activations, deepest first


def as_map(activation: Tensor) -> Tensor | None:
    """[B, C, H, W] from that, from [B, H, W, C], or from tokens [B, N, C] that end with the patches."""
    if activation.ndim == 3 and (side := math.isqrt(activation.shape[1])) > 1:
        return activation[:, -side * side :].mT.unflatten(2, (side, side))
    if activation.ndim == 4 and activation.shape[2] == activation.shape[3]:
        return activation if activation.shape[2] > 1 else None
    if activation.ndim == 4 and activation.shape[1] == activation.shape[2] > 1:
        return activation.movedim(3, 1)
    return None


def _keep(kept: deque[Tensor], module: nn.Module, _: object, output: object) -> None:
    if not isinstance(output, Tensor) or as_map(output) is None:
        return
    if output.ndim == 4 or isinstance(module, nn.LayerNorm):  # tokens count as attention reads them
        kept.appendleft(output)


@contextmanager
def traced(encoder: Encoder) -> Iterator[list[View]]:
    """Collects the views that the encoder takes within the block."""
    network = encoder.network
    while isinstance(network, Encoder):  # a trained classifier as a backbone nests two
        network = network.network
    parts = list(network) if isinstance(network, nn.ModuleList) else [network]
    views, kept = list[View](), [deque[Tensor](maxlen=CANDIDATES) for _ in parts]

    def end_view(_: nn.Module, inputs: tuple[Tensor], output: Tensor | list[Tensor]) -> list[Tensor]:
        read = [layer.view_as(layer) for layer in ([output] if isinstance(output, Tensor) else output)]
        views.append(View(inputs[0], read, [list(activations) for activations in kept]))
        for activations in kept:
            activations.clear()
        return read

    with ExitStack() as hooks:
        for part, activations in zip(parts, kept, strict=True):
            for module in part.modules():
                hooks.enter_context(module.register_forward_hook(partial(_keep, activations)))
        hooks.enter_context(network.register_forward_hook(end_view))
        yield views


def _gradient(output: Tensor, source: Tensor, weights: Tensor | None = None) -> Tensor | None:
    if not source.requires_grad:
        return None
    return torch.autograd.grad(output, source, weights, retain_graph=True, allow_unused=True)[0]


def _behind(vector: Tensor, weights: Tensor, candidates: list[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """The deepest map that the vector depends on. A class token does not depend on the final patches."""
    for activation in candidates:
        if (gradient := _gradient(vector, activation, weights)) is not None:
            maps, slopes = as_map(activation), as_map(gradient)
            if maps is not None and slopes is not None and slopes.any():
                yield maps, slopes.mean((2, 3), keepdim=True)
                return


def _sources(score: Tensor, view: View, windowed: bool) -> Iterator[tuple[Tensor, Tensor]]:
    """Each map [B, C, H, W] that feeds the embedding, with its channels' weights."""
    for layer in view.read:
        if (gradient := _gradient(score, layer)) is None:
            continue
        if layer.ndim == 4:
            yield layer, gradient if windowed else gradient.mean((2, 3), keepdim=True)
        else:
            for candidates in view.inner:
                yield from _behind(layer, gradient, candidates)


def grad_cam(score: Tensor, images: Tensor, views: list[View], windowed: bool = True) -> Tensor:
    """[B, H, W] for the sum of the images' scores. It is zero for a network without maps."""
    total = torch.zeros_like(images[:, 0])
    for view in views:
        evidence = torch.zeros_like(view.images[:, :1])
        for maps, weights in _sources(score, view, windowed):
            coarse = (maps.detach() * weights).sum(1, keepdim=True)
            spread = F.interpolate(coarse, evidence.shape[2:], mode="bilinear")
            evidence += spread * coarse[0].numel() / spread[0].numel()  # so that each layer keeps its sum
        # A view is linear in the image, so its transpose undoes the turn, flip and crop.
        moved = _gradient(view.images, images, evidence.expand_as(view.images))
        total += 0 if moved is None else moved.mean(1)
    return total.relu()
