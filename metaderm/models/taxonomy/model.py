"""The taxonomy classifier: it learns fine training classes, and sums their probabilities up the tree."""

import math
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from metaderm.backbones.encoder import Encoder, Features
from metaderm.backbones.named import NamedBackbone
from metaderm.backbones.space import Space
from metaderm.compute import one_thread, plan_compute, seeded
from metaderm.config.settings import configure, flatten
from metaderm.data.dataset import Dataset
from metaderm.episodes.pool import pool_of
from metaderm.episodes.protocols import group_numbers
from metaderm.errors import MetadermError
from metaderm.models.model import Details
from metaderm.models.taxonomy.recipe import TaxonomyTraining
from metaderm.models.taxonomy.tree import Taxonomy
from metaderm.models.whole import WholeInfo, WholeModel
from metaderm.training.batches import TrainingSet
from metaderm.training.loop import train
from metaderm.training.network import Network


class UnitVariance(Space):
    """Whitened embeddings whose entries, not whose lengths, are about 1."""

    def forward(self, embeddings: Tensor) -> Tensor:
        return super().forward(embeddings) * (1 if self.features == "raw" else math.sqrt(len(self.mean)))


class Summed(nn.Module):
    """From logits of training classes to log-probabilities of the nodes that hold them."""

    outside: Tensor

    def __init__(self, members: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("outside", torch.as_tensor(~members.T), persistent=False)

    def forward(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(1)[:, None].masked_fill(self.outside, -math.inf).logsumexp(2)


class TaxonomyInfo(WholeInfo):
    """`classes` are those of the deepest reported level."""

    kind: str = "taxonomy"
    taxonomy: Taxonomy
    partition: dict[str, str]  # each label's training class


class TaxonomyModel(WholeModel):
    info: TaxonomyInfo
    space: UnitVariance

    def __init__(self, info: TaxonomyInfo, named: NamedBackbone, encoder: Encoder) -> None:
        recipe, width = configure(TaxonomyTraining(), info.settings), len(encoder.probe())
        fine = sorted(set(info.partition.values()))
        with seeded(info.seed):
            classifier = recipe.classifier(width, len(fine))
        space = UnitVariance("whitened" if named.backbone.frozen else "raw", width)
        super().__init__(encoder, classifier, info, space)
        self.named, self.recipe, self.tree, self.fine = named, recipe, info.taxonomy, fine
        self.summed = Summed(self.members(len(self.tree.levels))[1])

    @classmethod
    def design(
        cls, named: NamedBackbone, recipe: TaxonomyTraining, tree: Taxonomy, dataset: Dataset, seed: int
    ) -> Self:
        """Untrained, with the training classes that suit this dataset."""
        partition = tree.partition(dataset.table["label"].value_counts().to_dict(), recipe.max_class_size)
        if len(set(partition.values())) < 2:
            raise MetadermError(
                "All images fall in one training class. Lower max_class_size, or report more levels."
            )
        info = TaxonomyInfo(
            backbone=named.backbone_id.reference,
            content=named.backbone.content(),
            settings=flatten(named.backbone) | flatten(recipe),
            seed=seed,
            taxonomy=tree,
            partition=partition,
            classes=tuple(sorted({tree.ancestor(node, len(tree.levels)) for node in partition.values()})),
        )
        return cls(info, named, named.encoder(seed))

    def untrained(self) -> Self:
        encoder = self.encoder if self.named.backbone.frozen else self.named.encoder(self.info.seed)
        return type(self)(self.info, self.named, encoder)

    def members(self, depth: int) -> tuple[list[str], np.ndarray]:
        """A level's nodes, and [training classes, nodes] whether a class lies under a node."""
        above = np.array([self.tree.ancestor(node, depth) for node in self.fine], object)
        return (nodes := sorted(set(above))), above[:, None] == np.array(nodes, object)

    def fine_targets(self, dataset: Dataset) -> np.ndarray:
        return np.asarray(pd.Index(self.fine).get_indexer(dataset.table["label"].map(self.info.partition)))

    def targets(self, dataset: Dataset) -> np.ndarray:
        return np.append(self.members(len(self.tree.levels))[1].argmax(1), -1)[self.fine_targets(dataset)]

    def logits(self, features: Features) -> Tensor:
        return self.summed(super().logits(features))

    def fine_probabilities(self, features: Features) -> np.ndarray:
        """[N, training classes]."""
        with torch.no_grad():
            return super().logits(features).cpu().double().softmax(1).numpy()

    def details(self, features: Features) -> list[Details]:
        fine, levels = self.fine_probabilities(features), {}
        for depth, level in enumerate(self.tree.levels, 1):
            nodes, members = self.members(depth)
            levels[level] = [dict(zip(nodes, shares, strict=True)) for shares in (fine @ members).tolist()]
        return [Details({level: levels[level][row] for level in levels}) for row in range(len(fine))]

    def learn(self, dataset: Dataset, rows: np.ndarray, checkpoint: Path | None) -> None:
        recipe, frozen = self.recipe, self.named.backbone.frozen
        compute, labels = plan_compute(str(self.encoder.device)), self.fine_targets(dataset)[rows]
        if recipe.epochs:
            steps = math.ceil(recipe.epochs * len(rows) / (recipe.batch * recipe.tasks))
            recipe = replace(recipe, steps=steps)
        if frozen:
            embeddings = self.read_rows(dataset, rows)["embeddings"]
            inputs = self.space.fit(embeddings, torch.as_tensor(labels), recipe.ridge)(embeddings)
        else:
            inputs = compute.hold(dataset.pixels(self.size, rows))
        pool = pool_of(np.arange(len(rows)), labels, group_numbers(dataset)[rows], len(self.fine))
        data = TrainingSet(inputs, pool, compute.device, shares=self._shares(pool.sizes > 0))
        with one_thread() if frozen else nullcontext():
            network = Network(nn.Identity() if frozen else self.encoder, self.classifier)
            train(network, recipe, data, self.info.seed, compute, checkpoint)

    def _shares(self, present: np.ndarray) -> np.ndarray:
        """Reported classes are drawn equally often, however finely each is divided."""
        members = self.members(len(self.tree.levels))[1] & present[:, None]
        shares = (members / members.sum(0).clip(1)).sum(1)
        return shares / shares.sum()
