"""The taxonomy classifier: it learns fine training classes, and sums their probabilities up the tree."""

import math
from collections import OrderedDict
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from metaderm.backbones.space import Space
from metaderm.classifiers.base import Details, WholeClassifier
from metaderm.classifiers.taxonomy.recipe import TaxonomyTraining
from metaderm.classifiers.taxonomy.tree import Taxonomy
from metaderm.compute import Compute, one_thread
from metaderm.config.settings import configure, flatten
from metaderm.data.dataset import Dataset
from metaderm.episodes.pool import pool_of
from metaderm.episodes.protocols import group_numbers
from metaderm.errors import MetadermError
from metaderm.runs.embed import Embedder, new_encoder
from metaderm.runs.method import Body, resolve_body
from metaderm.store.weights import section
from metaderm.training.batches import TrainingSet
from metaderm.training.loop import seeded, train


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


def describe(
    body: Body, recipe: TaxonomyTraining, tree: Taxonomy, dataset: Dataset, seed: int
) -> dict[str, Any]:
    """The facts that all the folds' models share."""
    partition = tree.partition(dataset.table["label"].value_counts().to_dict(), recipe.max_class_size)
    if len(set(partition.values())) < 2:
        raise MetadermError(
            "All images fall in one training class. Lower max_class_size, or report more levels."
        )
    return {
        "kind": TaxonomyClassifier.kind,
        "backbone": body.backbone_reference,
        "content": body.backbone.content(),
        "settings": flatten(body.backbone) | flatten(recipe),
        "size": body.backbone.size,
        "seed": seed,
        "taxonomy": asdict(tree),
        "partition": partition,
        "classes": sorted({tree.ancestor(node, len(tree.levels)) for node in partition.values()}),
        "trained_on": {},
    }


class TaxonomyClassifier(WholeClassifier):
    """`classes` are those of the deepest reported level."""

    kind = "taxonomy"

    def __init__(
        self, tensors: dict[str, Tensor], facts: dict[str, Any], compute: Compute, body: Body | None = None
    ) -> None:
        super().__init__(tensors, facts, compute)
        self.body = body or resolve_body(facts["backbone"], [facts["settings"]])
        self.recipe, self.tree = (
            configure(TaxonomyTraining(), facts["settings"]),
            Taxonomy(**facts["taxonomy"]),
        )
        self.fine = sorted(set(facts["partition"].values()))
        if self.body.backbone.frozen and self.body.backbone.content() != facts["content"]:
            raise MetadermError(f"The weights of {self.body.backbone_name} have changed since this training.")

    def members(self, depth: int) -> tuple[list[str], np.ndarray]:
        """A level's nodes, and [training classes, nodes] whether a class lies under a node."""
        above = np.array([self.tree.ancestor(node, depth) for node in self.fine], object)
        return (nodes := sorted(set(above))), above[:, None] == np.array(nodes, object)

    def fine_targets(self, dataset: Dataset) -> np.ndarray:
        return np.asarray(
            pd.Index(self.fine).get_indexer(dataset.table["label"].map(self.facts["partition"]))
        )

    def targets(self, dataset: Dataset) -> np.ndarray:
        return np.append(self.members(len(self.tree.levels))[1].argmax(1), -1)[self.fine_targets(dataset)]

    @cached_property
    def _embedder(self) -> Embedder:
        if self.body.backbone.frozen:
            return Embedder(self.body, self.compute)
        encoder = new_encoder(self.body, skeleton=True)
        encoder.load_state_dict(section(self.tensors, "encoder"))
        return Embedder(self.body, self.compute, encoder)

    @property
    def encoder(self) -> nn.Module:
        return self._embedder.encoder

    def embeddings(self, dataset: Dataset, rows: np.ndarray) -> Tensor:
        return self._embedder.embeddings(dataset, rows)

    def _new_head(self, width: int) -> nn.Sequential:
        space = UnitVariance("whitened" if self.body.backbone.frozen else "raw", width)
        return nn.Sequential(OrderedDict(space=space, head=self.recipe.head(width, len(self.fine))))

    @cached_property
    def _fine_head(self) -> nn.Module:
        head = self._new_head(len(self.tensors["space.mean"]))
        head.load_state_dict({name: self.tensors[name] for name in head.state_dict()})
        return head.to(self.compute.device).eval()

    @cached_property
    def head(self) -> nn.Module:
        summed = Summed(self.members(len(self.tree.levels))[1]).to(self.compute.device)
        return nn.Sequential(self._fine_head, summed).eval()

    def fine_probabilities(self, embeddings: Tensor) -> np.ndarray:
        """[N, training classes]."""
        with torch.no_grad():
            return self._fine_head(embeddings.to(self.compute.device)).cpu().double().softmax(1).numpy()

    def details(self, embeddings: Tensor) -> list[Details]:
        fine, levels = self.fine_probabilities(embeddings), {}
        for depth, level in enumerate(self.tree.levels, 1):
            nodes, members = self.members(depth)
            levels[level] = [dict(zip(nodes, own, strict=True)) for own in (fine @ members).tolist()]
        return [Details({level: own[row] for level, own in levels.items()}) for row in range(len(fine))]

    def refit(self, dataset: Dataset, rows: np.ndarray, checkpoint: Path | None = None) -> Self:
        recipe, compute, seed = self.recipe, self.compute, self.facts["seed"]
        if recipe.epochs:
            recipe = replace(
                recipe, steps=math.ceil(recipe.epochs * len(rows) / (recipe.batch * recipe.tasks))
            )
        labels = self.fine_targets(dataset)[rows]
        with seeded(seed):
            if self.body.backbone.frozen:
                embeddings = Embedder(self.body, compute).embeddings(dataset, rows)
                network = self._new_head(embeddings.shape[1])
                space, trained = network
                assert isinstance(space, Space)
                space.fit(embeddings, torch.as_tensor(labels), recipe.ridge)
                inputs: Any = space(embeddings).to(compute.device)
            else:
                encoder = new_encoder(self.body, seed)
                layers = self._new_head(len(encoder.probe())).named_children()
                trained = network = nn.Sequential(OrderedDict([("encoder", encoder), *layers]))
                inputs = compute.hold(dataset.pixels(self.size, rows))
            pool = pool_of(np.arange(len(rows)), labels, group_numbers(dataset)[rows], len(self.fine))
            data = TrainingSet(inputs, pool, compute.device, shares=self._shares(pool.sizes > 0))
            with one_thread() if self.body.backbone.frozen else nullcontext():
                train(trained, recipe, data, seed, compute, checkpoint)
        return type(self)(dict(network.cpu().state_dict()), self.facts, compute, self.body)

    def _shares(self, present: np.ndarray) -> np.ndarray:
        """Reported classes are drawn equally often, however finely each is divided."""
        members = self.members(len(self.tree.levels))[1] & present[:, None]
        shares = (members / members.sum(0).clip(1)).sum(1)
        return shares / shares.sum()
