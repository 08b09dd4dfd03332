"""The one entry to every kind of model."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from metaderm.classifiers.files import KINDS, model_file, open_classifier
from metaderm.classifiers.lookup import Training, find_model
from metaderm.config.settings import Settings
from metaderm.data.folders import image_files, is_image
from metaderm.data.images.reading import bad_images, read_batches, read_image, read_images, squeeze
from metaderm.errors import MetadermError
from metaderm.predict.few_shot import FewShot, applied
from metaderm.predict.prediction import Prediction
from metaderm.predict.support import check_support, read_support
from metaderm.predict.unlike import MIN_GROUPS
from metaderm.predict.whole import Whole
from metaderm.progress import note
from metaderm.runs.saved import FEW_SHOT_KINDS, from_file, from_run, without_head
from metaderm.store.inputs import protect
from metaderm.store.outputs import write_output
from metaderm.store.weights import load_weights, weights_bytes
from metaderm.text import counted, file_text, some
from metaderm.training.model import Model

Images = str | Path | Iterable[str | Path]


class Classifier:
    """Classifies new images, from a few labelled ones or with a model trained on a whole dataset.

    `model` is the `--out` folder of `bench` or `train`, a record or study in it, or a file from `save`.
    Without one, a pretrained network is used as it is, by the learner `portable` unless another is named.
    No image is cached or copied.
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
        self._own: FewShot | Whole
        if model is None:
            self._own = FewShot(without_head(learner or "portable", backbone, settings or {}, device))
        elif settings:
            raise MetadermError("An earlier run keeps its own settings, so --set cannot go with --model.")
        else:
            self._own = _opened(Path(model).expanduser(), learner, backbone, device)

    @classmethod
    def load(cls, path: str | Path, **options: Any) -> Self:
        """A classifier that `save` wrote."""
        return cls(path, **options)

    @property
    def kind(self) -> str:
        """few-shot, taxonomy or checklist. Only the first takes a support set."""
        return self._own.classifier.kind if isinstance(self._own, Whole) else "few-shot"

    @property
    def size(self) -> int:
        """The side of the square that images are squeezed to."""
        return self._own.size

    @property
    def classes(self) -> list[str]:
        return self._own.classes

    @property
    def model(self) -> Model:
        """The fitted classifier as a torch module. Its logits are not yet divided by the temperature."""
        return self._own.model

    def fit(
        self,
        images: Images,
        labels: Sequence[Any] | None = None,
        groups: Sequence[Any] | None = None,
        **options: Any,
    ) -> Self:
        """Fit one or more tables or folders of class folders; or image files with their `labels`.

        They replace the examples of an earlier `fit`, and are added to those of a saved classifier.
        `groups` are the files' lesions or patients, which set the threshold for unlike images.
        `options` say how a table is read, as for the dataset `custom`.
        """
        own = self._few_shot()
        saved = own.saved.labels if own.saved else []
        places = [images] if isinstance(images, str | Path) else list(images)
        if labels is None and places and all(map(_holds_labels, places)):
            table = read_support([Path(place).expanduser() for place in places], set(saved), options)
        else:
            paths = [str(path) for path in _files(places)]
            table = pd.DataFrame(
                {"path": paths, "image": paths, "label": _texts(labels, len(paths)), "group": ""}
            )
        if groups is not None:
            table["group"] = _texts(groups, len(table), "group")
        check_support([*dict.fromkeys(saved), *table["label"]])  # before the images are read
        pixels = read_images(list(table["path"]), self.size)
        own.fit(pixels, list(table["label"]), list(table["image"]), list(table["group"]))
        if saved:
            added = counted(len(own.support) - len(saved), "example")
            note(f"Added {added} to the saved {len(saved):,}. The classes are now: {some(own.classes, 20)}.")
        if own.source.method.learner.transductive:
            note("This learner is transductive: an image's label depends on the others that go with it.")
        if not (own.source.temperatures or own.source.method.calibrated):
            note(
                "These probabilities are not calibrated. To calibrate a run, repeat it with "
                "--split validation."
            )
        return self

    def fit_pixels(
        self, pixels: np.ndarray, labels: Sequence[Any], groups: Sequence[Any] | None = None
    ) -> Self:
        """Fit uint8 images [N, H, W, 3]. They are named by their positions."""
        own, names = self._few_shot(), [str(at) for at in range(len(pixels))]
        joins = names if groups is None else _texts(groups, len(pixels), "group")
        own.fit(self._squeezed(pixels), _texts(labels, len(pixels)), names, joins)
        return self

    def embed(self, pixels: np.ndarray) -> np.ndarray:
        """From uint8 images [N, H, W, 3] to float32 [N, D], in the space where the model compares them."""
        with torch.no_grad():
            return self._own.compared(self._embed(self._squeezed(pixels))).cpu().numpy()

    def predict_proba(self, images: Images) -> np.ndarray:
        """[images, classes], with the columns in the order of `classes`. Folders stand for their images."""
        chunks = self._chunks(_files(images))
        return np.concatenate([self._own.probabilities(own, self._embed(own)) for _, own in chunks])

    def predict(self, images: Images) -> list[str]:
        return [self.classes[way] for way in self.predict_proba(images).argmax(1)]

    def classify(
        self, images: Images, max_distance: float | None = None, skip_bad_images: bool = False
    ) -> list[Prediction]:
        """Each image's label and probabilities, whether it is unlike the model's own images, and the rest.

        `max_distance` replaces the threshold on the distance to the nearest of those.
        """
        if max_distance is not None and not 0 <= max_distance <= 2:
            raise MetadermError(f"--max-distance is a cosine distance, from 0 to 2, not {max_distance}.")
        own, predictions = self._own, []
        for files, pixels in self._chunks(_files(images), skip_bad_images):
            embeddings = self._embed(pixels)
            probabilities, details = own.probabilities(pixels, embeddings), own.details(embeddings)
            threshold = own.reference.threshold if max_distance is None else max_distance
            distances, reasons = own.reference.judge(pixels, embeddings, threshold)
            predictions += [
                Prediction(
                    image=file_text(str(file)),
                    label=self.classes[probabilities[at].argmax()],
                    probabilities=dict(zip(self.classes, probabilities[at].tolist(), strict=True)),
                    unlike=bool(reasons[at]),
                    reason=str(reasons[at]),
                    distance=round(float(distances[at]), 6),
                    threshold=round(threshold, 6),
                    **details[at],
                )
                for at, file in enumerate(files)
            ]
        if max_distance is None and not own.reference.calibrated:
            note(
                f"With fewer than {MIN_GROUPS} groups of images to compare with, a fixed distance of "
                f"{own.reference.threshold} decides which are unlike them. It suits the default model; "
                "--max-distance sets another."
            )
        return predictions

    def save(self, path: str | Path) -> None:
        """Write one safetensors file with a JSON header. It names the support images, but holds no pixels."""
        if Path(path).suffix != ".safetensors":
            raise MetadermError(f"A classifier's file name must end in .safetensors, unlike {path}.")
        write_output(Path(path), weights_bytes(*self._own.content()))

    def _few_shot(self) -> FewShot:
        if isinstance(self._own, Whole):
            raise MetadermError(
                f"A {self.kind} classifier has learned its classes from a whole dataset, and takes no "
                "support set. Leave out --support, or give a run of `metaderm bench` as --model."
            )
        return self._own

    def _embed(self, pixels: np.ndarray) -> Tensor:
        return applied(self._own.encoder, pixels, self._own.compute)

    def _chunks(self, files: list[Path], skip: bool = False) -> Iterator[tuple[list[Path], np.ndarray]]:
        """Unless bad images are skipped, those after the first are only read, to name them all."""
        problems: dict[int, str] = {}
        for places, pixels in read_batches(
            lambda at: read_image(files[at], self.size), range(len(files)), problems
        ):
            if skip or not problems:
                yield [files[at] for at in places], pixels
        listed = [problems[at] for at in sorted(problems)]
        if len(listed) == len(files) or (listed and not skip):
            raise bad_images(listed, "Fix or remove them, or go on without them with --skip-bad-images.")
        if listed:
            note(str(bad_images(listed, "They have no label in the output.")))

    def _squeezed(self, pixels: np.ndarray) -> np.ndarray:
        pixels = np.asarray(pixels[:])
        if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] != 3 or not pixels.size:
            raise MetadermError(
                f"Pixels must be uint8 [images, height, width, 3], not {pixels.dtype} {list(pixels.shape)}."
            )
        if pixels.shape[1:3] == (self.size, self.size):
            return pixels
        return np.stack([np.asarray(squeeze(Image.fromarray(own), self.size)) for own in pixels])


def _opened(path: Path, learner: str | None, backbone: str | None, device: str) -> FewShot | Whole:
    if path.suffix != ".safetensors":
        found = find_model(path, learner, backbone)
        if isinstance(found, Training):
            return Whole(open_classifier(model_file(found.study, found.out), device, backbone))
        return FewShot(from_run(found, learner, backbone, device))
    if not path.is_file():
        raise MetadermError(f"There is no run or model at {path}.")
    protect(path)
    if (kind := load_weights(path)[1]["kind"]) in KINDS:
        return Whole(open_classifier(path, device, backbone))
    if kind not in FEW_SHOT_KINDS:
        raise MetadermError(
            f"{path} holds a {kind} file, which cannot classify. Give the --out folder of `metaderm bench`, "
            f"`train {'` or `train '.join(KINDS)}`, or a file from --save."
        )
    return FewShot(from_file(path, learner, backbone, device))


def _holds_labels(place: object) -> bool:
    return isinstance(place, str | Path) and not is_image(Path(place).name)


def _texts(labels: Sequence[Any] | None, count: int, kind: str = "label") -> list[str]:
    if labels is None or len(labels) != count:
        raise MetadermError(f"Give one {kind} for each of the {count} support images.")
    return [str(label) for label in labels]


def _files(images: Images) -> list[Path]:
    if not (files := image_files(images)):
        raise MetadermError("There are no images to read.")
    return files
