"""Learners that fit a support set by gradient steps on the network's weights."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from metaderm.backbones.embed import CPU_BATCH_PIXELS
from metaderm.backbones.encoder import Encoder
from metaderm.backbones.space import Space
from metaderm.compute import Compute
from metaderm.learners.base import Learner
from metaderm.learners.few_shot import FewShotModel
from metaderm.learners.task import Task
from metaderm.training.adapt import Adaptation, State, adapt, norm_layers, run, run_encoder, stacked
from metaderm.training.network import Network, replica


@dataclass(frozen=True)
class AdaptiveLearner(Learner):
    """A learner that fine-tunes on each support set.

    Args:
        adaptation: The steps, and the layers that they change.
        head_start: The new classifier starts as the nearest class mean, or as the meta-learned one. Where
            none was meta-learned for these ways, `learned` starts at zero.
    """

    adaptation: Adaptation = field(default_factory=Adaptation)
    head_start: Literal["prototypes", "learned"] = "prototypes"

    def build(self, encoder: Encoder, width: int) -> FewShotModel:
        return AdaptingModel(encoder, self)


class AdaptingModel(FewShotModel):
    """Its tasks hold images if the encoder adapts too, and otherwise embeddings."""

    space: Space

    def __init__(self, encoder: Encoder, learner: AdaptiveLearner) -> None:
        self.adapts_encoder = learner.adaptation.adapt_layers == "all" and not encoder.backbone.frozen
        super().__init__(encoder, nn.Identity(), ["images" if self.adapts_encoder else "embeddings"])
        self.learner, self.distance_scale = learner, learner.sharpness

    def _starts_as_learned(self, ways: int) -> bool:
        learner = self.learner
        meta_learned = learner.recipe is not None and learner.recipe.meta_learns
        fits = learner.features == "raw" and getattr(self.classifier, "out_features", 0) == ways
        return meta_learned and fits and learner.head_start == "learned"

    def network(self, ways: int) -> Network:
        """What adaptation starts from. A replica, since a shared module cannot run with other weights."""
        classifier = nn.utils.skip_init(nn.Linear, len(self.space.mean), ways, device=self.encoder.device)
        zeros = {name: torch.zeros_like(weight) for name, weight in classifier.named_parameters()}
        classifier.load_state_dict(self.classifier.state_dict() if self._starts_as_learned(ways) else zeros)
        encoder = nn.Sequential(replica(self.encoder), self.space) if self.adapts_encoder else nn.Identity()
        network = Network(encoder, classifier).eval()
        for layer in norm_layers(network).values():
            layer.momentum = 1.0  # one pass over the support set then stores its statistics
        return network

    def adapt(self, task: Task, network: Network | None = None) -> State:
        """The weights are to be run in eval mode."""
        network, settings = network or self.network(task.ways), self.learner.adaptation
        support, labels, state = task.support, task.labels, stacked(network, len(task.support))
        support_statistics = settings.adapt_norm == "support"
        for layer in norm_layers(network).values():
            layer.train(support_statistics)
        steps, whole_pass = settings.adapt_steps, math.ceil(len(labels) / settings.adapt_batch)
        start = None
        if self.learner.head_start == "prototypes":
            start = partial(start_at_prototypes, state, labels, self.learner.sharpness)
            if not (steps and whole_pass == 1):  # else the first step embeds the whole support set anyway
                with torch.no_grad():
                    start(run_encoder(network, state, support))
                start = None
        # Adam's state from meta-training is of every weight.
        resumes = self.adapts_encoder and self._starts_as_learned(task.ways)
        moments = getattr(self, "moments", None) if resumes else None
        settings = replace(settings, adapt_steps=steps and max(steps, whole_pass))
        adapt(network, state, support, labels, settings, moments, start)
        if support_statistics:
            with torch.no_grad():
                run(network, state, support)
        network.eval()
        return state

    def logits(self, task: Task) -> Tensor:
        network, step = self.network(task.ways), task.query.shape[1]
        if self.adapts_encoder:
            on_cpu = task.query.is_cpu
            step = max(1, CPU_BATCH_PIXELS // self.encoder.backbone.size**2) if on_cpu else len(task.labels)
        state = self.adapt(task, network)
        with torch.no_grad():
            return torch.cat([run(network, state, queries) for queries in task.query.split(step, 1)], 1)

    def episodes_at_once(self, compute: Compute, episode_bytes: int, support_images: int) -> int:
        if not self.adapts_encoder:
            return super().episodes_at_once(compute, episode_bytes, support_images)
        if compute.kind == "cpu":
            return 1
        return max(1, compute.batch_bytes() // self.encoder.training_bytes(support_images))

    def fitted_parts(self, task: Task, adapted: State) -> tuple[Encoder, nn.Module]:
        network = self.network(task.ways)
        # Assigned, since the replica shares its weights with this model.
        weights = {name: tensor[0].detach() for name, tensor in adapted.items()}
        network.load_state_dict(weights, strict=False, assign=True)
        return network.encoder[0] if self.adapts_encoder else self.encoder, network.classifier


@torch.no_grad()
def start_at_prototypes(state: State, labels: Tensor, sharpness: float, embeddings: Tensor) -> None:
    """Set each classifier to the nearest class mean of embeddings [E, S, D] (Triantafillou et al., 2020)."""
    prototypes = Task(embeddings, labels, embeddings, state["classifier.bias"].shape[1]).prototypes
    state["classifier.weight"].copy_(2 * sharpness * prototypes)
    state["classifier.bias"].copy_(-sharpness * prototypes.square().sum(-1))
