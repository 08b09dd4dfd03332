"""The checklist classifier: a gated network with its label columns. The audits see the first."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metaderm.backbones.encoder import Features, as_images
from metaderm.compute import plan_compute, seeded
from metaderm.config.settings import configure
from metaderm.data.dataset import Dataset
from metaderm.episodes.protocols import group_numbers
from metaderm.errors import MetadermError
from metaderm.models.checklist.columns import LabelColumn, has_criteria
from metaderm.models.checklist.network import GatedColumns, gated_network
from metaderm.models.checklist.recipe import ChecklistTraining, label_pool
from metaderm.models.checklist.seven_point import seven_point_score
from metaderm.models.model import Details
from metaderm.models.whole import WholeInfo, WholeModel
from metaderm.training.batches import TrainingSet
from metaderm.training.loop import train
from metaderm.training.network import Network

STATISTICS_IMAGES = 128


class ChecklistInfo(WholeInfo):
    kind: str = "checklist"
    variant: str
    columns: list[LabelColumn]


class ChecklistModel(WholeModel):
    """An embedding holds every column's pooled features."""

    info: ChecklistInfo

    def __init__(self, info: ChecklistInfo) -> None:
        recipe, counts = configure(ChecklistTraining(), info.settings), [len(c.classes) for c in info.columns]
        sharing = info.variant != "gates-off"
        with seeded(info.seed):
            network = gated_network(counts, recipe.size, sharing, recipe.width, recipe.dropout)
        super().__init__(network.encoder, network.classifier, info)
        self.recipe, self.columns, self.class_counts = recipe, info.columns, counts

    def untrained(self) -> Self:
        return type(self)(self.info)

    @property
    def gated(self) -> GatedColumns:
        assert isinstance(self.encoder.network, GatedColumns)
        return self.encoder.network

    def logits(self, features: Features) -> Tensor:
        return super().logits(features)[:, 0, : len(self.classes)]

    def column_probabilities(self, features: Features) -> dict[str, np.ndarray]:
        """[N, its classes] for each label column."""
        with torch.no_grad():
            padded = super().logits(features).cpu().double().softmax(2).numpy()
        return {column.name: padded[:, at, : len(column.classes)] for at, column in enumerate(self.columns)}

    def details(self, features: Features) -> list[Details]:
        found = self.column_probabilities(features)
        scores = [None] * len(features["embeddings"])
        if has_criteria(self.columns):
            scores = seven_point_score({name: found[name].argmax(1) for name in found}).tolist()

        def named(column: LabelColumn, row: int) -> dict[str, float]:
            return dict(zip(column.classes, found[column.name][row].tolist(), strict=True))

        return [
            Details(tasks={column.name: named(column, row) for column in self.columns}, score=score)
            for row, score in enumerate(scores)
        ]

    def targets(self, dataset: Dataset) -> np.ndarray:
        return self.columns[0].targets(dataset.table)

    def column_targets(self, dataset: Dataset) -> np.ndarray:
        """[N, columns], with -1 for a missing label."""
        return np.stack([column.targets(dataset.table) for column in self.columns], 1)

    def learn(self, dataset: Dataset, rows: np.ndarray, checkpoint: Path | None) -> None:
        targets, compute = self.column_targets(dataset)[rows], plan_compute(str(self.encoder.device))
        for column, labels in zip(self.columns, targets.T, strict=True):
            if not (labels >= 0).any():
                raise MetadermError(
                    f"No training image has a label for {column.name!r}. Choose other --tasks."
                )
        pixels, device = dataset.pixels(self.size, rows), compute.device
        # The first block has two filters a column, which images that are not centred could both switch off.
        sample = as_images(pixels[np.arange(0, len(rows), 1 + len(rows) // STATISTICS_IMAGES)])
        self.gated.mean[:, 0, 0] = sample.mean((0, 2, 3))
        self.gated.deviation[:, 0, 0] = sample.std((0, 2, 3)).clamp(min=0.02)
        pool = label_pool(targets, self.class_counts, group_numbers(dataset)[rows])
        data = TrainingSet(compute.hold(pixels), pool, device, torch.as_tensor(targets).to(device))
        train(Network(self.encoder, self.classifier), self.recipe, data, self.info.seed, compute, checkpoint)
