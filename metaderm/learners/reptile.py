"""Reptile (Nichol, Achiam and Schulman, 2018): adapt to an episode, then move towards the adapted weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, Self

import torch
from torch import Tensor, nn

from metaderm.config.bounds import Count, Positive, Steps, Ways
from metaderm.config.settings import Settings
from metaderm.learners.adaptive import AdaptiveLearner, start_at_prototypes
from metaderm.training.adapt import Adaptation, State, adapt, run_encoder, stacked
from metaderm.training.batches import Batches
from metaderm.training.contrast import Contrastive
from metaderm.training.muon import Muon
from metaderm.training.network import Network
from metaderm.training.recipe import Recipe, trainable


@dataclass(frozen=True)
class ReptileTraining(Contrastive):
    name: ClassVar[str] = "reptile"
    meta_learns: ClassVar[bool] = True
    muon_rate: ClassVar[float] = 0.02  # Muon ignores the way's length, so this is its rate where `lr` is 1
    rate: ClassVar[str] = "inner_lr"
    when_tuning: ClassVar[Settings] = {
        **Contrastive.when_tuning,
        **{"steps": 400, "optimizer": "sgd", "schedule": "linear", "train_shots": 20},
        **{"inner_steps": 5, "inner_batch": 8, "inner_optimizer": "adam"},
    }

    steps: Steps = 100
    lr: Positive = 1.0  # under SGD, the share of the way to the adapted weights
    train_ways: Ways | None = None  # the test's, by default
    train_shots: Count = 48
    inner_steps: Count = 3
    inner_batch: Count = 32
    inner_optimizer: Literal["adam", "sgd", "muon"] = "muon"
    inner_lr: Positive = 2e-3
    # Classes take their ways at random, so a learned classifier starts each episode knowing nothing, and a
    # short inner loop is over before the rest of the network gets a useful gradient.
    inner_head: Literal["prototypes", "learned"] = "prototypes"

    def for_ways(self, ways: int) -> Self:
        return replace(self, train_ways=self.train_ways or ways)

    def optimizer_for(self, weights: dict[str, Tensor]) -> torch.optim.Optimizer:
        if self.optimizer == "muon":
            return Muon(weights.values(), self.muon_rate * self.lr, self.weight_decay)
        return super().optimizer_for(weights)

    def classifier(self, width: int, classes: int) -> nn.Module:
        return nn.Linear(width, min(self.train_ways or classes, classes))

    def equip(self, network: Network, width: int, classes: int) -> Network:
        network = super().equip(network, width, classes)
        if self.inner_optimizer != "sgd":  # Adam's second moments last from episode to episode
            network.register_buffer(
                "moments", torch.zeros(sum(w.numel() for w in trainable(network).values()) + 1)
            )
        return network

    def adapted(self, network: Network, images: Tensor, labels: Tensor) -> tuple[Tensor, State]:
        """Run the inner loop, keeping its running statistics in the network."""
        state, buffers = stacked(network, 1), dict(network.named_buffers())
        batch = self.inner_batch * self.copies
        settings = Adaptation(self.inner_steps, batch, self.inner_optimizer, self.inner_lr)
        if self.inner_head == "prototypes":
            last = slice(-max(batch, self.copies * len(state["classifier.bias"][0])), None)
            with torch.no_grad():
                start_at_prototypes(state, labels[last], 1, run_encoder(network, state, images[None, last]))
        losses, moments = adapt(
            network,
            state,
            images[None],
            labels,
            settings,
            buffers.get("moments"),
            added_loss=lambda embeddings: self.contrast(embeddings[0]),
        )
        for name, tensor in (state | ({} if moments is None else {"moments": moments})).items():
            if name in buffers:
                buffers[name].copy_(tensor[0])
        return losses[0], state

    def gradients(self, network: Network, batches: Batches) -> tuple[Tensor, Sequence[Tensor]]:
        episode = batches.episode(self.train_ways or batches.data.classes, self.train_shots, self.copies)
        loss, state = self.adapted(network, *episode)
        return loss, [(weight - state[name][0]).detach() for name, weight in trainable(network).items()]


@dataclass(frozen=True)
class Reptile(AdaptiveLearner):
    """Reptile: meta-learned starting weights, fine-tuned on the support set."""

    recipe: Recipe | None = field(default_factory=ReptileTraining)
