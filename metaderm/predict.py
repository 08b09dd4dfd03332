"""New images in, labels out."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from metaderm.backbones.encoder import as_images
from metaderm.data.folders import image_files
from metaderm.data.images import read_images
from metaderm.data.load import labelled_images
from metaderm.errors import MetadermError
from metaderm.learners.adaptive import AdaptiveLearner
from metaderm.learners.base import Learner
from metaderm.learners.solve import probabilities_of
from metaderm.learners.task import Task, cosines
from metaderm.progress import note
from metaderm.runs.embed import embed_batches
from metaderm.runs.saved import from_earlier_run, from_file, without_head
from metaderm.runs.settings import Settings
from metaderm.training.model import Model
from metaderm.training.weights import save_weights, section

DISCLAIMER = "For research only. This is not a diagnosis."
MAX_SUPPORT = 5000
NEAREST = 3
CHUNK = 512  # images held in memory at once

Images = str | Path | Iterable[str | Path]


@dataclass(frozen=True)
class Neighbour:
    image: str
    label: str
    similarity: float  # the cosine between embeddings


@dataclass(frozen=True)
class Prediction:
    image: str
    label: str
    probabilities: dict[str, float]
    nearest: list[Neighbour]  # among the support images


class SupportHead(nn.Module):
    """A learner and one support set, as a map from embeddings [B, D] to logits."""

    def __init__(self, learner: Learner, support: Tensor, labels: Tensor, classes: list[str]) -> None:
        super().__init__()
        self.learner, self.support, self.labels, self.classes = learner, support, labels, classes

    def forward(self, query: Tensor) -> Tensor:
        task = Task(self.support[None], self.labels, query[None], len(self.classes), [self.classes])
        return self.learner.logits(task)[0]


class Classifier:
    """Classifies new images from a few labelled ones.

    `model` is an earlier run: its `--out` folder, or one of its records. Without one, a pretrained network
    is used as it is, by the learner `portable` unless another is named. No image is cached or copied.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        *,
        learner: str | None = None,
        backbone: str | None = None,
        settings: Settings | None = None,
        device: str = "auto",
    ) -> None:
        if model is None:
            self._source = without_head(learner or "portable", backbone, settings or {}, device)
        elif settings:
            raise MetadermError("An earlier run keeps its own settings, so --set cannot go with --model.")
        else:
            opener = from_file if Path(model).suffix == ".safetensors" else from_earlier_run
            self._source = opener(Path(model), learner, backbone, device)
        if self._source.method.learner.needs:
            raise MetadermError(
                f"{self._source.method.learner_name} needs maps or masks, which only `bench` gives."
            )
        self._head: nn.Module | None = None
        if support := self._source.facts.get("support"):
            tensors = self._source.tensors
            self._remember(support["images"], support["labels"], tensors["support"])
            self._build_head().load_state_dict(section(tensors, "fitted"))

    @classmethod
    def load(cls, path: str | Path, **options: Any) -> Self:
        """A classifier that `save` wrote."""
        return cls(path, **options)

    def fit(self, images: Images, labels: Sequence[Any] | None = None, **options: Any) -> Self:
        """Fit a folder of class folders or a table; or image files with their `labels`.

        `options` say how a table is read, as for the dataset `custom`.
        """
        if labels is None and isinstance(images, str | Path):
            table = labelled_images(images, **options)
        else:
            paths = [str(path) for path in _files(images)]
            if labels is None or len(labels) != len(paths):
                raise MetadermError(f"Give one label for each of the {len(paths)} support images.")
            table = pd.DataFrame({"path": paths, "image": paths, "label": [str(label) for label in labels]})
        if table["label"].nunique() < 2 or len(table) > MAX_SUPPORT:
            raise MetadermError(
                f"A support set needs at least 2 classes and at most {MAX_SUPPORT:,} images; "
                f"this one has {table['label'].nunique()} and {len(table):,}."
            )
        table = table.iloc[
            np.lexsort((table["label"], table.groupby("label").cumcount()))
        ]  # classes alternate
        source, learner = self._source, self._source.method.learner
        pixels = read_images(list(table["path"]), source.method.backbone.size)
        embeddings = self._apply(source.embedder.encoder, pixels)
        self._remember(list(table["image"]), list(table["label"]), embeddings)
        head = self._build_head()
        if isinstance(learner, AdaptiveLearner):
            inputs = as_images(pixels, self._device) if source.prepared.adapts_encoder else self._embeddings
            state = learner.fit(head, inputs[None], self._ways, source.prepared.moments(len(self.classes)))
            head.load_state_dict({name: tensor[0] for name, tensor in state.items()}, strict=False)
        if not (source.temperatures or source.method.calibrated):
            note(
                "These probabilities are not calibrated. To calibrate a run, repeat it with "
                "--split validation."
            )
        return self

    @property
    def model(self) -> Model:
        """The fitted classifier as a torch module. Its logits are not yet divided by the temperature."""
        source = self._source
        network = (
            self._fitted
            if source.prepared.adapts_encoder
            else nn.Sequential(source.embedder.encoder, self._fitted)
        )
        return Model(network, self.classes, source.method.backbone.size, source.facts["trained_on"])

    def predict_proba(self, images: Images) -> np.ndarray:
        """[images, classes], with the columns in the order of `classes`. Folders stand for their images."""
        return self._score(_files(images))[0]

    def predict(self, images: Images) -> list[str]:
        return [self.classes[way] for way in self.predict_proba(images).argmax(1)]

    def classify(self, images: Images) -> list[Prediction]:
        """Each image's label, probabilities and nearest support images."""
        files = _files(images)
        probabilities, embeddings = self._score(files)
        space = self._source.prepared.space
        similarities, places = cosines(space(embeddings), space(self._embeddings)).topk(
            min(NEAREST, len(self._ways))
        )
        return [
            Prediction(
                str(file),
                self.classes[own.argmax()],
                dict(zip(self.classes, own.tolist(), strict=True)),
                [
                    Neighbour(self._images[i], self._labels[i], round(s, 4))
                    for i, s in zip(near, values, strict=True)
                ],
            )
            for file, own, near, values in zip(
                files, probabilities, places.tolist(), similarities.tolist(), strict=True
            )
        ]

    def save(self, path: str | Path) -> None:
        """Write one safetensors file with a JSON header. It names the support images, but holds no pixels."""
        if Path(path).suffix != ".safetensors":
            raise MetadermError(f"A classifier's file name must end in .safetensors, unlike {path}.")
        source = self._source
        tensors = {name: tensor for name, tensor in source.tensors.items() if not name.startswith("fitted.")}
        tensors |= self._fitted.state_dict(prefix="fitted.") | {"support": self._embeddings}
        support = {"images": self._images, "labels": self._labels}
        facts = {"kind": "classifier", "support": support, "temperatures": source.temperatures}
        save_weights(Path(path), tensors, source.facts | facts)

    @property
    def _device(self) -> str:
        return self._source.embedder.compute.device

    @property
    def _fitted(self) -> nn.Module:
        if self._head is None:
            raise MetadermError(
                "The classifier has no support set yet. Give it one with --support, or `fit`."
            )
        return self._head

    def _remember(self, images: list[str], labels: list[str], embeddings: Tensor) -> None:
        self.classes = sorted(set(labels))
        self._images, self._labels, self._embeddings = images, labels, embeddings.to(self._device)
        self._ways = torch.tensor([self.classes.index(label) for label in labels], device=self._device)

    def _build_head(self) -> nn.Module:
        """What follows the encoder, or with an encoder that adapts, the whole network."""
        prepared = self._source.prepared
        if isinstance(prepared.learner, AdaptiveLearner):
            self._head = prepared.classifier(len(self.classes))
        else:
            support = prepared.space(self._embeddings)
            self._head = nn.Sequential(
                prepared.space, SupportHead(prepared.learner, support, self._ways, self.classes)
            )
        return self._head

    def _apply(self, network: nn.Module, pixels: np.ndarray) -> Tensor:
        batches = embed_batches(network, pixels, self._source.embedder.compute)
        return torch.as_tensor(np.concatenate([values for _, values in batches])).to(self._device)

    def _score(self, files: list[Path]) -> tuple[np.ndarray, Tensor]:
        source, head, embedded, adapted = self._source, self._fitted, [], []
        for start in range(0, len(files), CHUNK):
            pixels = read_images(files[start : start + CHUNK], source.method.backbone.size)
            embedded.append(self._apply(source.embedder.encoder, pixels))
            if source.prepared.adapts_encoder:
                adapted.append(self._apply(head, pixels))
        embeddings = torch.cat(embedded)
        with torch.no_grad():
            logits = torch.cat(adapted) if adapted else head(embeddings)
        shots = np.median(list(Counter(self._labels).values()))
        nearest = min(source.temperatures, key=lambda known: abs(known - shots), default=0)
        scaled = logits / source.temperatures.get(nearest, 1)
        return probabilities_of(scaled, (len(files), len(self.classes))), embeddings


def _files(images: Images) -> list[Path]:
    if not (files := image_files([images] if isinstance(images, str | Path) else images)):
        raise MetadermError("There are no images to read.")
    return files
