"""Everything that a method learns from the head, done once and kept under `--out`/models."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from metaderm.backbones.embed import StoredFeatures, dataset_features, embeddings
from metaderm.backbones.encoder import Encoder
from metaderm.backbones.space import BatchSpace
from metaderm.compute import Compute, one_thread, seeded
from metaderm.data.dataset import Dataset
from metaderm.episodes.balanced import reference_rows
from metaderm.errors import MetadermError
from metaderm.learners.few_shot import FewShotModel
from metaderm.learners.method import Method
from metaderm.learners.stored import restored
from metaderm.learners.with_module import StoredEncoder
from metaderm.progress import note
from metaderm.results.trial import rows_key
from metaderm.store.keys import content_key
from metaderm.store.layout import model_path, training_path
from metaderm.store.rows import Rows
from metaderm.store.weights import Weights, build_once, trained_once
from metaderm.training.batches import TrainingSet, training_set
from metaderm.training.loop import train
from metaderm.training.recipe import Recipe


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
        classes, learner = self.dataset.table["label"].iloc[self.rows].nunique(), self.method.learner
        reads_head = learner.features != "raw" or not self.method.backbone.frozen
        if classes < (needed := 2 if self._trains else int(reads_head)):
            raise MetadermError(
                f"{self.method.title} needs {needed} head classes "
                f"to learn from, but {classes} are left once the groups with test images are set aside."
            )
        if learner.features != "raw" and learner.reference_images < 2:
            raise MetadermError(f"features={learner.features} needs reference_images of at least 2.")
        if learner.module_recipe() and learner.reference_images < classes:
            raise MetadermError(f"A module needs reference_images of at least {classes}, one for each class.")

    @property
    def _trains(self) -> bool:
        return bool(self.method.learner.recipe or self.method.learner.module_recipe())

    @cached_property
    def training_key(self) -> str:
        if self.method.backbone.frozen:
            return ""
        compute = self.compute.kind, self.compute.precision
        images = rows_key(self.dataset, self.rows)
        return content_key(self.method.network_key, self.method.recipe_key, images, self.seed, compute)

    @cached_property
    def references(self) -> np.ndarray:
        return reference_rows(self.dataset, self.rows, self.method.learner.reference_count)

    @cached_property
    def key(self) -> str:
        images = rows_key(self.dataset, self.references)
        seed = [self.seed] * bool(self.method.learner.module_recipe())
        return content_key(self.method.key, self.training_key, images, self.compute.kind, *seed)

    def model(self, out: Path, frozen: Encoder | None = None) -> FewShotModel:
        """From the store, or trained and stored. Folds may share a `frozen` encoder that is already built."""
        encoder = (frozen or self.method.encoder(self.seed)).to(self.compute.device)
        weights = build_once(model_path(out, self.key), lambda: self._prepared(encoder, out).stored())
        return restored(self.method, encoder, weights)

    def _prepared(self, encoder: Encoder, out: Path) -> FewShotModel:
        """Train the backbone, then fit the whitening, then train the learner's module."""
        learner, dataset, rows = self.method.learner, self.dataset, self.references
        trained_on = sorted(set(dataset.table["label"].iloc[self.rows if learner.recipe else rows]))
        sample = np.array([self.sample_row])
        width = len(
            encoder.probe() if encoder.backbone.reads_pixels else embeddings(encoder, dataset, sample)[0]
        )
        with seeded(self.seed + 1):
            model = self.method.model(encoder, width, len(trained_on))
        space, losses, seconds = learner.space(encoder, width).to(encoder.device), [], 0.0
        if not encoder.backbone.frozen:
            tensors, training = trained_once(
                training_path(out, self.training_key), partial(self._train, model)
            )
            model.load_learned(tensors)
            losses, seconds = training["losses"], training["seconds"]
        model.space = space
        if len(rows):
            # One view of each head image: for the same time, more images help more than more views.
            needs = model.needs if learner.module_recipe() else ["embeddings"]
            stored = dataset_features(model.eval().encoder, dataset, rows, needs, upright=True)
            space.fit(
                torch.as_tensor(stored["embeddings"]),
                torch.as_tensor(self._numbers("label", rows)),
                learner.ridge,
            )
            if recipe := learner.module_recipe():
                more_losses, more_seconds = self._train_module(model, recipe, model.compared(stored))
                losses, seconds = losses + more_losses, seconds + more_seconds
        parameters, flops = encoder.cost() if encoder.backbone.reads_pixels else (None, None)
        learned = {"training_key": self.training_key, "trained_on": {dataset.name: trained_on}}
        measured = {"losses": losses, "seconds": seconds, "parameters": parameters, "flops": flops}
        model.info = model.info.model_copy(update=learned | measured)
        return model

    def _numbers(self, column: str, rows: np.ndarray) -> np.ndarray:
        return np.asarray(pd.factorize(self.dataset.table[column].iloc[rows], sort=column == "label")[0])

    def _training_set(self, inputs: Rows | StoredEncoder, rows: np.ndarray) -> TrainingSet:
        return training_set(inputs, self._numbers("label", rows), self._numbers("group", rows), self.compute)

    def _train(self, model: FewShotModel, checkpoint: Path) -> Weights:
        # Without a recipe, the network keeps its initial weights, and only reads the head's colours.
        learner = self.method.learner
        recipe = learner.recipe or Recipe(steps=0)
        data = self._training_set(self.dataset.pixels(self.method.backbone.size, self.rows), self.rows)
        if recipe.steps:
            note(
                f"Training {self.method.backbone_id.name} ({recipe.name}) "
                f"on {len(self.rows):,} images of {data.classes} classes"
            )
        # Learners without a module share this training, so their `features` must not change it.
        model.space = BatchSpace(learner.features if learner.module_recipe() else "raw")
        losses, seconds = train(model, recipe, data, self.seed, self.compute, checkpoint)
        return model.learned(), {"kind": "training", "losses": _rounded(losses), "seconds": seconds}

    def _train_module(
        self, model: FewShotModel, recipe: Recipe, stored: StoredFeatures
    ) -> tuple[list[float], float]:
        before = [weight.detach().clone() for weight in model.module.parameters()]
        if not before:
            return [], 0.0
        encoder = StoredEncoder(stored, model.encoder.device)
        network = FewShotModel(encoder, model.module, model.needs, model.sharpness)
        network.classifier = model.classifier
        data = self._training_set(encoder, self.references)
        with one_thread():
            losses, seconds = train(network, recipe, data, self.seed, Compute(self.compute.device))
        if recipe.steps and all(map(torch.equal, before, model.module.parameters())):
            raise MetadermError(
                f"The module of {self.method.learner_id.name} learned nothing, since the loss of its recipe "
                "does not depend on it. Use metaderm.ModuleTraining, or call network.logits in your own."
            )
        return _rounded(losses), seconds


def _rounded(losses: np.ndarray) -> list[float]:
    return losses.astype(float).round(4).tolist()
