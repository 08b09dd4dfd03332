"""Reptile (Nichol, Achiam and Schulman, 2018): adapt to a task, then move towards the adapted weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, Self

import torch
from torch import Tensor, nn

from metaderm.backbones.encoder import Encoder
from metaderm.bounds import Count, Positive, Steps, Ways
from metaderm.learners.adaptive import AdaptiveLearner, start_at_prototypes
from metaderm.training.adapt import Adaptation, State, adapt, run_body, stacked
from metaderm.training.batches import Batches
from metaderm.training.recipe import Recipe, trainable


@dataclass(frozen=True)
class ReptileTraining(Recipe):
    name: ClassVar[str] = "reptile"
    meta_learns: ClassVar[bool] = True

    steps: Steps = 400
    optimizer: Literal["adam", "sgd"] = "sgd"
    lr: Positive = 1.0  # the share of the way to the adapted weights
    schedule: Literal["cosine", "linear", "constant"] = "linear"
    train_ways: Ways | None = None  # the test's, by default
    train_shots: Count = 20
    inner_steps: Count = 5
    inner_batch: Count = 8
    inner_optimizer: Literal["adam", "sgd"] = "adam"
    inner_lr: Positive = 3e-3
    # Classes take their ways at random, so a learned head starts each task knowing nothing, and a short
    # inner loop is over before the rest of the network gets a useful gradient.
    inner_head: Literal["prototypes", "learned"] = "prototypes"

    def for_ways(self, ways: int) -> Self:
        return replace(self, train_ways=self.train_ways or ways)

    def head(self, width: int, classes: int) -> nn.Module:
        return nn.Linear(width, min(self.train_ways or classes, classes))

    def network(self, encoder: Encoder, classes: int) -> nn.Module:
        network = super().network(encoder, classes)
        if self.inner_optimizer == "adam":  # its second moments last from task to task
            network.register_buffer(
                "moments", torch.zeros(sum(w.numel() for w in trainable(network).values()) + 1)
            )
        return network

    def adapted(self, network: nn.Module, images: Tensor, labels: Tensor) -> tuple[Tensor, State]:
        """Run the inner loop, keeping its running statistics in the network."""
        state, buffers = stacked(network, 1), dict(network.named_buffers())
        settings = Adaptation(self.inner_steps, self.inner_batch, self.inner_optimizer, self.inner_lr)
        if self.inner_head == "prototypes":
            last = slice(-max(self.inner_batch, len(state["head.bias"][0])), None)
            with torch.no_grad():
                start_at_prototypes(state, labels[last], 1, run_body(network, state, images[None, last]))
        losses, moments = adapt(network, state, images[None], labels, settings, buffers.get("moments"))
        for name, tensor in (state | ({} if moments is None else {"moments": moments})).items():
            if name in buffers:
                buffers[name].copy_(tensor[0])
        return losses[0], state

    def gradients(self, network: nn.Module, batches: Batches) -> tuple[Tensor, Sequence[Tensor]]:
        task = batches.episode(self.train_ways or batches.data.classes, self.train_shots)
        loss, state = self.adapted(network, *task)
        return loss, [(weight - state[name][0]).detach() for name, weight in trainable(network).items()]


@dataclass(frozen=True)
class Reptile(AdaptiveLearner):
    """Reptile: meta-learned starting weights, fine-tuned on the support set."""

    recipe: Recipe | None = field(default_factory=ReptileTraining)
