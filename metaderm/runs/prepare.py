"""Everything that a method learns from the head, done once and kept under `--out`/models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metaderm.backbones.base import Lookup
from metaderm.backbones.space import Space
from metaderm.compute import Compute
from metaderm.data.dataset import Dataset
from metaderm.episodes.draws import uniform
from metaderm.errors import MetadermError
from metaderm.learners.prepared import Prepared
from metaderm.progress import note
from metaderm.results.record import model_path
from metaderm.runs.embed import Embedder, new_encoder
from metaderm.runs.method import Method
from metaderm.runs.trial import rows_key
from metaderm.store.keys import content_key
from metaderm.store.weights import Weights, build_once, section
from metaderm.training.batches import training_set
from metaderm.training.loop import seeded, train
from metaderm.training.recipe import Recipe

REFERENCE_STREAM = 103


def _numbers(dataset: Dataset, column: str, rows: np.ndarray) -> np.ndarray:
    return np.asarray(pd.factorize(dataset.table[column].iloc[rows], sort=column == "label")[0])


def reference_rows(dataset: Dataset, rows: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of the rows: a group's second image only after every first, and the classes in turn."""
    table = dataset.table.iloc[rows[np.argsort(uniform(REFERENCE_STREAM, np.arange(len(rows))))]]
    repeat = table.groupby("group").cumcount()
    turn = table.groupby([table["label"], repeat]).cumcount()
    return np.sort(table.index.to_numpy()[np.lexsort((turn, repeat))[:count]])


@dataclass(frozen=True)
class Preparation:
    """A method and the head images that it may learn from."""

    method: Method
    dataset: Dataset
    rows: np.ndarray
    sample_row: int  # any image that the backbone can embed; it only tells the embeddings' width
    seed: int
    compute: Compute

    def check(self) -> None:
        classes = self.dataset.table["label"].iloc[self.rows].nunique()
        learner = self.method.learner
        reads_head = learner.features != "raw" or not self.method.backbone.frozen
        if classes < (needed := 2 if learner.recipe else int(reads_head)):
            raise MetadermError(
                f"{self.method.learner_name} with {self.method.backbone_name} needs {needed} head classes "
                f"to learn from, but {classes} are left once the groups with test images are set aside."
            )
        if learner.features != "raw" and learner.reference_images < 2:
            raise MetadermError(f"features={learner.features} needs reference_images of at least 2.")

    @property
    def training_key(self) -> str:
        if self.method.backbone.frozen:
            return ""
        compute = self.compute.kind, self.compute.precision
        images = rows_key(self.dataset, self.rows)
        return content_key(self.method.network_key, self.method.recipe_key, images, self.seed, compute)

    @property
    def references(self) -> np.ndarray:
        learner = self.method.learner
        return reference_rows(
            self.dataset, self.rows, 0 if learner.features == "raw" else learner.reference_images
        )

    @property
    def key(self) -> str:
        images = rows_key(self.dataset, self.references)
        return content_key(self.method.key, self.training_key, images, self.compute.kind)

    def run(self, out: Path) -> tuple[Prepared, Embedder, dict[str, Any]]:
        """The prepared learner, its embedder, and facts for the record."""
        tensors, facts = build_once(model_path(out, self.key), lambda: self._prepare(out))
        return *restore(self.method, tensors, facts, self.compute), facts

    def _prepare(self, out: Path) -> Weights:
        method, learner = self.method, self.method.learner
        tensors: dict[str, Tensor] = {}
        facts = {"kind": "prepared", "training_key": self.training_key, "losses": [], "seconds": 0.0}
        if not method.backbone.frozen:
            path = training_path(out, self.training_key)
            checkpoint = path.with_suffix(".checkpoint")
            tensors, training = build_once(path, lambda: self._train(checkpoint))
            checkpoint.unlink(missing_ok=True)
            facts |= {"losses": training["losses"], "seconds": training["seconds"]}
        embedder = _embedder(method, tensors, self.compute)
        rows = self.references
        # One view of each head image: for the same time, more images help more than more views.
        embeddings = embedder.embeddings(
            self.dataset, rows if len(rows) else np.array([self.sample_row]), upright=True
        )
        space = Space(learner.features, embeddings.shape[1])
        if len(rows):
            space.fit(embeddings, torch.as_tensor(_numbers(self.dataset, "label", rows)), learner.ridge)
        parameters, flops = (None, None) if isinstance(method.backbone, Lookup) else embedder.encoder.cost()
        trained_on = sorted(set(self.dataset.table["label"].iloc[self.rows if learner.recipe else rows]))
        facts |= describe(method) | {"parameters": parameters, "flops": flops}
        return tensors | space.state_dict(prefix="space."), facts | {
            "trained_on": {self.dataset.name: trained_on}
        }

    def _train(self, checkpoint: Path) -> Weights:
        # Without a recipe, the network keeps its initial weights, and only reads the head's colours.
        recipe, dataset = self.method.learner.recipe or Recipe(steps=0), self.dataset
        labels, groups = (_numbers(dataset, column, self.rows) for column in ("label", "group"))
        data = training_set(
            dataset.pixels(self.method.backbone.size, self.rows), labels, groups, self.compute
        )
        if recipe.steps:
            note(
                f"Training {self.method.backbone_name} ({recipe.name}) "
                f"on {len(labels):,} images of {data.classes} classes"
            )
        encoder = new_encoder(self.method, self.seed)
        with seeded(self.seed + 1):
            network = recipe.network(encoder, data.classes)
            losses, seconds = train(network, recipe, data, self.seed, self.compute, checkpoint)
        return network.state_dict(), {
            "kind": "training",
            "losses": losses.astype(float).round(4).tolist(),
            "seconds": seconds,
        }


def training_path(out: Path, key: str) -> Path:
    return out / "models" / "training" / f"{key}.safetensors"


def describe(method: Method) -> dict[str, Any]:
    """What a model file needs to resolve its method again."""
    return {
        "learner": method.learner_reference,
        "backbone": method.backbone_reference,
        "settings": method.settings,
        "content": method.backbone.content(),
    }


def _embedder(method: Method, tensors: dict[str, Tensor], compute: Compute) -> Embedder:
    if method.backbone.frozen:
        return Embedder(method, compute)
    encoder = new_encoder(method, skeleton=True)
    encoder.load_state_dict(section(tensors, "encoder"))
    return Embedder(method, compute, encoder.to(compute.device))


def restore(
    method: Method, tensors: dict[str, Tensor], facts: dict[str, Any], compute: Compute
) -> tuple[Prepared, Embedder]:
    embedder = _embedder(method, tensors, compute)
    space = Space(method.learner.features, len(tensors["space.mean"]))
    space.load_state_dict(section(tensors, "space"))
    start = {}
    if method.learner.recipe and method.learner.recipe.meta_learns:
        start = section(tensors, "head") | {name: tensors[name] for name in tensors.keys() & {"moments"}}
    start = {name: tensor.to(compute.device) for name, tensor in start.items()}
    return Prepared(method.learner, space.to(compute.device), embedder.trained, start), embedder
