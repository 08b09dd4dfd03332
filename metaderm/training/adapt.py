"""The one adaptation loop: gradient steps on support sets, for several episodes at once.

Each episode has its own copy of the weights, stacked along a first axis E.
A network's classifier is linear here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from metaderm.backbones.winograd import direct_convolutions
from metaderm.config.bounds import Count, Positive, Steps
from metaderm.store.weights import section
from metaderm.training.muon import filter_direction, is_filter
from metaderm.training.network import Network
from metaderm.training.recipe import gradient_of, trainable

State = dict[str, Tensor]
BETA2 = 0.999


@dataclass(frozen=True)
class Adaptation:
    adapt_steps: Steps = 5
    adapt_batch: Count = 10
    adapt_optimizer: Literal["adam", "sgd", "muon"] = "sgd"  # none has momentum, as in Reptile's paper
    adapt_lr: Positive = 1e-3
    # Batch norm uses the statistics stored in training, or the support set's. Never the queries'.
    adapt_norm: Literal["stored", "support"] = "stored"
    adapt_layers: Literal["classifier", "all"] = "classifier"


def norm_layers(network: nn.Module) -> dict[str, _BatchNorm]:
    return {name: module for name, module in network.named_modules() if isinstance(module, _BatchNorm)}


def stacked(network: nn.Module, episodes: int) -> State:
    """A copy of the trainable weights and batch-norm statistics for each episode."""
    tensors = trainable(network)
    for name, layer in norm_layers(network).items():
        tensors |= dict(layer.named_buffers(name))
    return {
        name: tensor.detach().expand(episodes, *tensor.shape).clone().requires_grad_(tensor.requires_grad)
        for name, tensor in tensors.items()
    }


class _FlatBatchNorm(TorchFunctionMode):
    """Gives every batch norm its input as [N, C, positions].

    For channels-last maps, cuDNN's asks about the memory format, which vmap cannot answer.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.batch_norm and args[0].ndim > 3:
            return func(args[0].flatten(2), *args[1:], **kwargs or {}).view_as(args[0])
        return func(*args, **kwargs or {})


def run(network: nn.Module, state: State, inputs: Tensor) -> Tensor:
    """Each episode's network on its own inputs: [E, N, ...] to [E, N, ways]."""
    if len(inputs) == 1:  # vmap would cost the channels-last layout
        return functional_call(network, {name: t.squeeze(0) for name, t in state.items()}, inputs[0])[None]
    with direct_convolutions(), _FlatBatchNorm():
        return vmap(lambda weights, batch: functional_call(network, weights, batch))(state, inputs)


def run_encoder(network: Network, state: State, inputs: Tensor) -> Tensor:
    """As `run`, up to the classifier: [E, N, D]."""
    return run(network.encoder, section(state, "encoder"), inputs)


def adapt(
    network: Network,
    state: State,
    inputs: Tensor,
    labels: Tensor,
    settings: Adaptation,
    moments: Tensor | None = None,
    start_classifier: Callable[[Tensor], None] | None = None,
    added_loss: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Take gradient steps on each episode's support set.

    Args:
        network: Its mode decides that of batch norm.
        state: From `stacked`. It is updated in place.
        inputs: [E, S, ...]. Batches are consecutive images, so the classes should alternate.
        labels: Their ways [S].
        settings: The steps and the optimiser.
        moments: Adam's state [P + 1] from earlier tasks: the squared gradients' running mean, then that
            mean's total weight.
        start_classifier: May set the classifier from the first batch's embeddings [E, N, D].
        added_loss: Gives a further loss [E] from each batch's embeddings.

    Returns:
        The last batch's losses [E], and each episode's moments [E, P + 1].
    """
    weights = [tensor for tensor in state.values() if tensor.requires_grad]
    sizes = [weight[0].numel() for weight in weights]
    episodes, shots = inputs.shape[:2]
    batch = min(settings.adapt_batch, shots)
    # Classes count equally, however many images they have.
    balance = 1 / (labels[:, None] == labels).sum(1)
    losses = inputs.new_zeros(episodes)
    if settings.adapt_optimizer != "sgd":
        moments = inputs.new_zeros(sum(sizes) + 1) if moments is None else moments
        moments = moments.repeat(episodes, 1)
    for step in range(settings.adapt_steps):
        picked = torch.arange(step * batch, (step + 1) * batch, device=inputs.device) % shots
        with torch.enable_grad():
            embeddings = run_encoder(network, state, inputs if batch == shots else inputs[:, picked])
            if start_classifier and step == 0:
                start_classifier(embeddings.detach())
            logits = torch.baddbmm(
                state["classifier.bias"][:, None], embeddings, state["classifier.weight"].mT
            )
            each = F.cross_entropy(logits.mT, labels[picked].expand(episodes, -1), reduction="none")
            losses = (each * balance[picked]).sum(1) / balance[picked].sum()
            losses = losses + added_loss(embeddings) if added_loss else losses
            directions = gradients = gradient_of(losses.sum(), weights)
        with torch.no_grad():
            if settings.adapt_optimizer != "sgd" and moments is not None:
                flat = torch.cat(
                    [*(d.reshape(episodes, -1) for d in directions), losses.new_ones(episodes, 1)], 1
                )
                moments.mul_(BETA2).addcmul_(flat, flat, value=1 - BETA2)
                scaled = flat[:, :-1] / (moments[:, :-1] / moments[:, -1:]).sqrt_().add_(1e-8)
                directions = [d.view(w.shape) for d, w in zip(scaled.split(sizes, 1), weights, strict=True)]
            if settings.adapt_optimizer == "muon":
                directions = [
                    filter_direction(gradient, weight) if is_filter(weight[0]) else direction
                    for weight, gradient, direction in zip(weights, gradients, directions, strict=True)
                ]
            torch._foreach_add_(weights, list(directions), alpha=-settings.adapt_lr)
    return losses.detach(), moments
