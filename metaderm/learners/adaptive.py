"""Learners that fit a support set by gradient steps on the network's weights."""

import copy
import math
from collections import OrderedDict
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from metaderm.learners.base import Learner
from metaderm.learners.task import Task
from metaderm.training.adapt import Adaptation, State, adapt, norm_layers, run, run_body, stacked


@dataclass(frozen=True)
class AdaptiveLearner(Learner):
    adaptation: Adaptation = field(default_factory=Adaptation)
    # The new linear head starts as the nearest class mean, or as the meta-learned head (else at zero).
    head_start: Literal["prototypes", "learned"] = "prototypes"

    def classifier(self, body: nn.Module, width: int, ways: int, learned: State) -> nn.Module:
        """A private copy of `body` with a linear head. `learned` is the meta-learned head, if one fits."""
        head = nn.utils.skip_init(nn.Linear, width, ways)
        head.load_state_dict(
            {name: learned.get(name, torch.zeros(t.shape)) for name, t in head.named_parameters()}
        )
        network = nn.Sequential(OrderedDict(body=copy.deepcopy(body), head=head)).eval()
        for layer in norm_layers(network).values():
            layer.momentum = 1.0  # one pass over the support set then stores its statistics
        return network

    def fit(
        self, network: nn.Module, support: Tensor, labels: Tensor, moments: Tensor | None = None
    ) -> State:
        """Each episode's adapted weights, from its support [E, S, ...]. They are to be run in eval mode."""
        state = stacked(network, len(support))
        own_statistics = self.adaptation.adapt_norm == "support"
        for layer in norm_layers(network).values():
            layer.train(own_statistics)
        steps, whole_pass = self.adaptation.adapt_steps, math.ceil(len(labels) / self.adaptation.adapt_batch)
        start = (
            partial(start_at_prototypes, state, labels, self.sharpness)
            if self.head_start == "prototypes"
            else None
        )
        if start and not (
            steps and whole_pass == 1
        ):  # else the first step embeds the whole support set anyway
            with torch.no_grad():
                start(run_body(network, state, support))
            start = None
        settings = replace(self.adaptation, adapt_steps=steps and max(steps, whole_pass))
        adapt(network, state, support, labels, settings, moments, start)
        if own_statistics:
            with torch.no_grad():
                run(network, state, support)
        network.eval()
        return state


@torch.no_grad()
def start_at_prototypes(state: State, labels: Tensor, sharpness: float, embeddings: Tensor) -> None:
    """Set each head to the nearest class mean of embeddings [E, S, D] (Triantafillou et al., 2020)."""
    prototypes = Task(embeddings.float(), labels, embeddings, state["head.bias"].shape[1]).prototypes
    state["head.weight"].copy_(2 * sharpness * prototypes)
    state["head.bias"].copy_(-sharpness * prototypes.square().sum(-1))
