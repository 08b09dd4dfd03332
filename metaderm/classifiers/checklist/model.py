"""The checklist classifier: a gated network with its tasks. To the audits it is its first task."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from metaderm.backbones.encoder import as_images
from metaderm.classifiers.base import Details, WholeClassifier
from metaderm.classifiers.checklist.network import READ, GatedColumns, GatedNetwork
from metaderm.classifiers.checklist.recipe import ChecklistTraining, label_pool
from metaderm.classifiers.checklist.seven_point import seven_point_score
from metaderm.classifiers.checklist.tasks import LabelTask, has_criteria
from metaderm.compute import Compute
from metaderm.config.settings import configure, flatten
from metaderm.data.dataset import Dataset
from metaderm.episodes.protocols import group_numbers
from metaderm.errors import MetadermError
from metaderm.runs.embed import embed_batches
from metaderm.training.batches import TrainingSet
from metaderm.training.loop import seeded, train

STATISTICS_IMAGES = 128


def describe(
    tasks: Sequence[LabelTask], variant: str, recipe: ChecklistTraining, seed: int
) -> dict[str, Any]:
    return {
        "kind": ChecklistClassifier.kind,
        "variant": variant,
        "tasks": [asdict(task) for task in tasks],
        "settings": flatten(recipe),
        "size": recipe.size,
        "seed": seed,
        "classes": list(tasks[0].classes),
        "trained_on": {},
    }


class FirstTask(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes

    def forward(self, logits: Tensor) -> Tensor:
        return logits[:, 0, : self.classes]


class ChecklistClassifier(WholeClassifier):
    """An embedding holds every task's pooled features."""

    kind = "checklist"

    def __init__(self, tensors: dict[str, Tensor], facts: dict[str, Any], compute: Compute) -> None:
        super().__init__(tensors, facts, compute)
        self.tasks = [LabelTask(**task) for task in facts["tasks"]]
        self.recipe = configure(ChecklistTraining(), facts["settings"])
        self.class_counts = [len(task.classes) for task in self.tasks]

    def _new_network(self) -> GatedNetwork:
        with seeded(self.facts["seed"]):
            sharing = self.facts["variant"] != "gates-off"
            return GatedNetwork(self.class_counts, sharing, self.recipe.width, self.recipe.dropout)

    @cached_property
    def network(self) -> GatedNetwork:
        network = self._new_network()
        network.load_state_dict({name: self.tensors[name] for name in network.state_dict()})
        return network.to(self.compute.device).eval()

    @property
    def encoder(self) -> GatedColumns:
        return self.network.encoder

    @cached_property
    def head(self) -> nn.Module:
        return nn.Sequential(self.network.heads, FirstTask(len(self.classes))).eval()

    def embeddings(self, dataset: Dataset, rows: np.ndarray) -> Tensor:
        found = torch.empty(len(rows), len(self.tasks) * READ[-1])
        if len(rows):
            for batch, values in embed_batches(self.encoder, dataset.pixels(self.size, rows), self.compute):
                found[batch] = torch.as_tensor(values)
        return found

    def task_probabilities(self, embeddings: Tensor) -> dict[str, np.ndarray]:
        """[N, its classes] for each task."""
        with torch.no_grad():
            padded = self.network.heads(embeddings.to(self.compute.device)).cpu().double().softmax(2).numpy()
        return {task.name: padded[:, place, : len(task.classes)] for place, task in enumerate(self.tasks)}

    def details(self, embeddings: Tensor) -> list[Details]:
        found = self.task_probabilities(embeddings)
        scores = [None] * len(embeddings)
        if has_criteria(self.tasks):
            scores = seven_point_score({name: own.argmax(1) for name, own in found.items()}).tolist()

        def named(task: LabelTask, row: int) -> dict[str, float]:
            return dict(zip(task.classes, found[task.name][row].tolist(), strict=True))

        return [
            Details({task.name: named(task, row) for task in self.tasks}, score)
            for row, score in enumerate(scores)
        ]

    def targets(self, dataset: Dataset) -> np.ndarray:
        return self.tasks[0].targets(dataset.table)

    def task_targets(self, dataset: Dataset) -> np.ndarray:
        """[N, T], with -1 for a missing label."""
        return np.stack([task.targets(dataset.table) for task in self.tasks], 1)

    def refit(self, dataset: Dataset, rows: np.ndarray, checkpoint: Path | None = None) -> Self:
        targets, compute = self.task_targets(dataset)[rows], self.compute
        for task, own in zip(self.tasks, targets.T, strict=True):
            if not (own >= 0).any():
                raise MetadermError(f"No training image has a label for {task.name!r}. Choose other --tasks.")
        network, pixels = self._new_network(), dataset.pixels(self.size, rows)
        # A column starts with two filters, which images that are not centred could both switch off.
        sample = as_images(pixels[np.arange(0, len(rows), 1 + len(rows) // STATISTICS_IMAGES)])
        network.encoder.mean[:, 0, 0] = sample.mean((0, 2, 3))
        network.encoder.deviation[:, 0, 0] = sample.std((0, 2, 3)).clamp(min=0.02)
        pool = label_pool(targets, self.class_counts, group_numbers(dataset)[rows])
        on_device = torch.as_tensor(targets).to(compute.device)
        data = TrainingSet(compute.hold(pixels), pool, compute.device, on_device)
        with seeded(self.facts["seed"]):  # dropout reseeds torch's generator
            train(network, self.recipe, data, self.facts["seed"], compute, checkpoint)
        return type(self)(dict(network.cpu().state_dict()), self.facts, compute)
