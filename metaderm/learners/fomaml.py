"""First-order MAML (Finn, Abbeel and Levine, 2017): the queries' gradient at the adapted weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import torch.nn.functional as F
from torch import Tensor

from metaderm.config.bounds import Count, Positive, Steps
from metaderm.config.settings import Settings
from metaderm.learners.adaptive import AdaptiveLearner
from metaderm.learners.reptile import ReptileTraining
from metaderm.training.adapt import run_encoder
from metaderm.training.batches import Batches
from metaderm.training.contrast import Contrastive
from metaderm.training.network import Network
from metaderm.training.recipe import Recipe, gradient_of, trainable


@dataclass(frozen=True)
class FomamlTraining(ReptileTraining):
    name: ClassVar[str] = "fomaml"
    muon_rate: ClassVar[float] = 1
    rate: ClassVar[str] = "lr"
    when_tuning: ClassVar[Settings] = {
        **Contrastive.when_tuning,
        **{"steps": 400, "schedule": "linear", "train_queries": 8, "inner_lr": 0.1},
    }

    steps: Steps = 300
    lr: Positive = 8e-3
    train_shots: Count = 5
    train_queries: Count = 16
    inner_steps: Count = 3
    inner_batch: Count = 10
    inner_optimizer: Literal["adam", "sgd", "muon"] = "sgd"
    inner_lr: Positive = 0.01

    def gradients(self, network: Network, batches: Batches) -> tuple[Tensor, Sequence[Tensor]]:
        shots = self.train_shots + self.train_queries
        images, labels = batches.episode(self.train_ways or batches.data.classes, shots, self.copies)
        cut = len(labels) // shots * self.train_shots
        _, state = self.adapted(network, images[:cut], labels[:cut])
        embeddings = run_encoder(network, state, images[None, cut:])[0]
        logits = F.linear(embeddings, state["classifier.weight"][0], state["classifier.bias"][0])
        loss = F.cross_entropy(logits, labels[cut:]) + self.contrast(embeddings)
        return loss, [
            gradient[0] for gradient in gradient_of(loss, [state[name] for name in trainable(network)])
        ]


@dataclass(frozen=True)
class Fomaml(AdaptiveLearner):
    """First-order MAML: meta-learned starting weights, fine-tuned on the support set."""

    recipe: Recipe | None = field(default_factory=FomamlTraining)
