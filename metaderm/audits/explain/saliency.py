"""Saliency maps of any `Model`, and the same model with random weights."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from metaderm.audits.explain.grad_cam import grad_cam, traced
from metaderm.backbones.embed import CPU_BATCH_PIXELS
from metaderm.backbones.encoder import Encoder, as_images
from metaderm.compute import seeded
from metaderm.errors import MetadermError
from metaderm.models.model import Model
from metaderm.training.recipe import gradient_of

METHODS = {"gradient": "Gradient", "grad_cam": "Grad-CAM"}


@dataclass(frozen=True)
class Saliency:
    explained: np.ndarray  # [N] places in the model's classes
    maps: dict[str, np.ndarray]  # for each method [N, size, size], summing to 1 or, if empty, to 0


def log_odds(logits: Tensor, classes: Tensor) -> Tensor:
    """[B] of each image's class against all the others.

    The loss is softplus(-log_odds), so their gradients differ by one factor for the whole image. The loss's
    rounds to zero where the model is sure. Unlike a logit, this ignores what all classes' scores share.
    """
    others = logits.scatter(1, classes[:, None], -torch.inf)
    return logits.gather(1, classes[:, None])[:, 0] - others.logsumexp(1)


def _batch_size(model: Model) -> int:
    if model.transductive:
        return 1  # else one image's gradient would hold the others' scores
    encoders = [module for module in model.encoder.modules() if isinstance(module, Encoder)]
    views = math.prod(len(encoder.backbone.all_views) for encoder in encoders)
    return max(1, CPU_BATCH_PIXELS // (model.size**2 * views))


def _unit_sum(maps: Tensor) -> np.ndarray:
    values = maps.detach().cpu().double().numpy()
    if not np.isfinite(values).all():
        raise MetadermError("The model's gradients are not finite, so it has no saliency maps.")
    totals = values.sum((1, 2), keepdims=True)
    return (values / np.where(totals > 0, totals, 1)).astype(np.float32)


@torch.enable_grad()
def saliency(
    model: Model,
    pixels: np.ndarray,
    classes: np.ndarray | None = None,
    windowed: bool = True,
    done: Callable[[int], object] = lambda count: None,
) -> Saliency:
    """Maps of uint8 images [N, size, size, 3] for `classes` [N], or for the predicted ones.

    `gradient` is that of Esteva et al. (2017): the L1 norm over RGB of the loss's gradient.
    """
    step, device, explained = _batch_size(model), model.encoder.device, np.empty(len(pixels), np.int64)
    maps = {method: np.empty(pixels.shape[:3], np.float32) for method in METHODS}
    for batch in (slice(start, start + step) for start in range(0, len(pixels), step)):
        images = as_images(pixels[batch], device).requires_grad_()
        with traced(model.encoder) as views:
            logits = model(images)
        if not logits.requires_grad:
            raise MetadermError("This model's scores have no gradient, so it has no saliency maps.")
        explained[batch] = logits.argmax(1).cpu().numpy() if classes is None else classes[batch]
        score = log_odds(logits, torch.as_tensor(explained[batch]).to(device)).sum()
        maps["grad_cam"][batch] = _unit_sum(grad_cam(score, images, views, windowed))
        (gradient,) = gradient_of(score, [images])
        maps["gradient"][batch] = _unit_sum(gradient.abs().sum(1))
        done(len(images))
    return Saliency(explained, maps)


@torch.no_grad()
def with_random_weights(model: Model, seed: int) -> Model:
    """A copy in which every weight is drawn afresh: the sanity check of Adebayo et al. (2018).

    Layers that know their initialisation get it, and other weights keep only their mean and spread.
    """
    other = copy.deepcopy(model).cpu()  # where the seeded generator is
    with seeded(seed):
        for module in other.modules():
            if callable(reset := getattr(module, "reset_parameters", None)):
                reset()
        for weight, old in zip(other.parameters(), model.parameters(), strict=True):
            if torch.equal(weight, old.cpu()):
                weight.normal_(float(weight.mean()), float(weight.std(correction=0)))
    return other.to(model.encoder.device)
