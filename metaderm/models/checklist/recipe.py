"""How the gated network is trained: batches that hold every label of every column, and a focal loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from metaderm.config.bounds import Count, Joining, NonNegative, Positive, Side, Steps
from metaderm.episodes.pool import Pool, pool_of
from metaderm.training.batches import Batches
from metaderm.training.recipe import Recipe

VARIANTS = ("standard", "binary", "gates-off")


def label_pool(targets: np.ndarray, classes: Sequence[int], groups: np.ndarray) -> Pool:
    """A pool whose classes are all columns' labels in turn. `targets` is [N, T], with -1 where missing."""
    rows, columns = np.nonzero(targets >= 0)
    firsts = np.cumsum(classes) - classes
    return pool_of(rows, firsts[columns] + targets[rows, columns], groups[rows], sum(classes))


def focal_loss(logits: Tensor, targets: Tensor, gamma: float) -> Tensor:
    """The sum over columns of the mean over labelled images. Logits are [B, T, C], and targets [B, T] or -1.

    An image weighs the count of its column's commonest label in the batch over the count of its own.
    """
    known, place = targets >= 0, targets.clamp(min=0)
    counts = (F.one_hot(place, logits.shape[2]) * known[..., None]).sum(0)
    weights = known * counts.amax(1) / counts.T.gather(0, place).clamp(min=1)
    log_p = logits.log_softmax(2).gather(2, place[..., None])[..., 0]
    # Below a gamma of 1 the power's slope at 0 is infinite.
    losses = -weights * (1 - log_p.exp()).clamp(min=1e-12) ** gamma * log_p
    return (losses.sum(0) / known.sum(0).clamp(min=1)).sum()


@dataclass(frozen=True)
class ChecklistTraining(Recipe):
    name: ClassVar[str] = "checklist"

    steps: Steps = 1000
    tasks: Count = 1  # the loop's batches a step, not the label columns
    lr: Positive = 3e-3
    weight_decay: NonNegative = 1e-4
    gate_lr: NonNegative = 0.1
    gamma: NonNegative = 2
    per_label: Count = 6
    max_batch: Annotated[int, Field(ge=2, le=4096)] = 256
    size: Side = 64
    width: Annotated[int, Field(ge=1, le=16)] = 1  # multiplies the blocks' filters
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.3
    missing: str = "unknown|unk|na|n/a|nan|?"  # besides an empty cell
    melanoma: str = ""  # the diagnoses that count as melanoma, if their names do not tell
    duplicates: Joining = "reshots"

    def optimizer_for(self, weights: dict[str, Tensor]) -> torch.optim.Optimizer:
        gates = [weight for name, weight in weights.items() if name.endswith(".gate")]
        others = [weight for name, weight in weights.items() if not name.endswith(".gate")]
        groups: list[dict[str, Any]] = [{"params": others}, {"params": gates, "lr": self.gate_lr}]
        kind = torch.optim.Adam if self.optimizer == "adam" else torch.optim.SGD
        return kind(groups[: 1 + bool(gates)], lr=self.lr, weight_decay=self.weight_decay, fused=True)

    def draw(self, batches: Batches) -> np.ndarray:
        """Rows with `per_label` cases of each label that occurs; past `max_batch`, of random labels."""
        labels = batches.rng.permutation(np.flatnonzero(batches.data.pool.sizes))
        return batches.rows(np.resize(labels, np.clip(self.per_label * len(labels), 2, self.max_batch)))

    def loss(self, network: nn.Module, batches: Batches) -> Tensor:
        rows, targets = self.draw(batches), batches.data.targets
        assert targets is not None
        return focal_loss(network(batches.images(rows)), targets[batches.send(rows)], self.gamma)
