"""The one entry to every kind of model."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from PIL import Image

from metaderm.backbones.embed import pixel_features
from metaderm.compute import local_compute
from metaderm.config.settings import Settings
from metaderm.data.folders import image_files, is_image
from metaderm.data.images.reading import bad_images, read_batches, read_image, read_images, squeeze
from metaderm.errors import MetadermError
from metaderm.learners.few_shot import FewShotModel, FittedModel
from metaderm.learners.stored import without_head
from metaderm.learners.support import Support
from metaderm.models.model import Model
from metaderm.models.whole import WholeModel
from metaderm.predict.prediction import Prediction
from metaderm.predict.support import check_support, joined_to_saved, nearest_examples, read_support
from metaderm.predict.unlike import MIN_GROUPS, Reference
from metaderm.progress import note
from metaderm.results.lookup import find_result, temperatures
from metaderm.results.model_files import open_model
from metaderm.results.record import Record
from metaderm.results.study import Study
from metaderm.store.inputs import protect
from metaderm.store.outputs import write_output
from metaderm.store.weights import weights_bytes
from metaderm.text import comma_list, counted, file_text, some

Images = str | Path | Iterable[str | Path]


class Classifier:
    """Classifies new images, from a few labelled ones or with a model trained on a whole dataset.

    No image is cached or copied. scikit-learn's `clone` and `cross_val_score` work with it.

    Args:
        model: The `--out` folder of `bench` or `train`, a record or study, or a file from `save`. Without
            one, a pretrained network is used as it is.
        learner: Chooses among the runs in `model`, or names your own code. Without a model, the default is
            `portable`.
        backbone: The same, for the backbone. The default is the learner's own.
        settings: Changes to the learner and the backbone. An earlier run keeps its own.
        device: auto, cpu, cuda, cuda:N or mps.
    """

    def __init__(
        self,
        model: str | Path | Record | Study | None = None,
        *,
        learner: str | None = None,
        backbone: str | None = None,
        settings: Settings | None = None,
        device: str = "auto",
    ) -> None:
        self._params = {
            "model": model,
            "learner": learner,
            "backbone": backbone,
            "settings": settings,
            "device": device,
        }
        opened: Model | FewShotModel
        if model is None:
            opened = without_head(learner or "portable", backbone, settings or {}).to(
                local_compute(device).device
            )
        elif settings:
            raise MetadermError("An earlier run keeps its own settings, so --set cannot go with --model.")
        else:
            opened = _opened(model, learner, backbone, device)
        self._opened = opened
        self._fitted = opened if isinstance(opened, Model) else None

    @classmethod
    def load(cls, path: str | Path, **options: Any) -> Self:
        """A classifier that `save` wrote.

        Args:
            path: Its file.
            options: `learner`, `backbone` and `device`, as for `Classifier`.
        """
        return cls(path, **options)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments that it was made with."""
        return dict(self._params)

    def set_params(self, **params: Any) -> Self:
        """Start afresh, with these arguments of `Classifier` changed."""
        self.__init__(**self._params | params)  # type: ignore[misc]
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags  # slow to import, and rarely needed

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __repr__(self) -> str:
        return f"<Classifier, {self.kind}: {some(self.classes) or 'no support set yet'}>"

    @property
    def kind(self) -> str:
        """few-shot, taxonomy or checklist. Only the first takes a support set."""
        return self._opened.info.kind if isinstance(self._opened, WholeModel) else "few-shot"

    @property
    def size(self) -> int:
        """The side of the square that images are squeezed to."""
        return self._opened.encoder.backbone.size

    @property
    def classes(self) -> list[str]:
        return list(self._fitted.classes) if self._fitted else []

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self.model.classes)

    @property
    def model(self) -> Model:
        """The fitted classifier as a torch module. Its logits are not yet divided by the temperature."""
        if self._fitted is None:
            raise MetadermError(
                "The classifier has no support set yet. Give it one with --support, or `fit`."
            )
        return self._fitted

    def fit(
        self,
        images: Images,
        labels: Sequence[Any] | None = None,
        groups: Sequence[Any] | None = None,
        **options: Any,
    ) -> Self:
        """Fit one or more tables or folders of class folders; or image files with their `labels`.

        They replace the examples of an earlier `fit`, and are added to those of a saved classifier.

        Args:
            images: Tables, folders of class folders, or image files.
            labels: One for each image file.
            groups: The files' lesions or patients, which set the threshold for unlike images.
            options: How a table is read, as for the dataset `custom`.
        """
        info = self._few_shot().info
        saved = info.support_labels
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
        self._fit(pixels, *(list(table[column]) for column in ("label", "image", "group")))
        if saved:
            added = counted(len(self.model.reference) - len(saved), "example")
            note(f"Added {added} to the saved {len(saved):,}. The classes are now: {some(self.classes, 20)}.")
        if info.transductive:
            note("This learner is transductive: an image's label depends on the others that go with it.")
        if not (info.temperatures or info.calibrated):
            note(
                "These probabilities are not calibrated. To calibrate a run, repeat it with "
                "--split validation."
            )
        return self

    def fit_pixels(
        self, pixels: np.ndarray, labels: Sequence[Any], groups: Sequence[Any] | None = None
    ) -> Self:
        """As `fit`, for images in memory. They are named by their positions.

        Args:
            pixels: uint8 [N, H, W, 3].
            labels: One for each image.
            groups: Their lesions or patients.
        """
        names = [str(at) for at in range(len(pixels))]
        joins = names if groups is None else _texts(groups, len(pixels), "group")
        self._fit(self._squeezed(pixels), _texts(labels, len(pixels)), names, joins)
        return self

    def fit_names(self, classes: str | Sequence[str]) -> Self:
        """Classify by the classes' names alone, with a learner such as `zeroshot`.

        Args:
            classes: Their names, or one text with commas between them.
        """
        source, names = self._few_shot(), comma_list(classes)
        if not source.info.uses_names:
            raise MetadermError("Only a learner that reads names needs no examples. Try --learner zeroshot.")
        if len(set(names)) < 2:
            raise MetadermError("--classes takes the names of at least 2 classes, with commas between them.")
        self._fitted = source.fit(Support.of_names(source.encoder, names))
        return self

    def embed(self, pixels: np.ndarray) -> np.ndarray:
        """Embeddings [N, D], in the space where the model compares them.

        Args:
            pixels: uint8 [N, H, W, 3].
        """
        model = self._opened.source if isinstance(self._opened, FittedModel) else self._opened
        return model.space(pixel_features(model.encoder, self._squeezed(pixels))["embeddings"]).cpu().numpy()

    def predict_proba(self, images: Images) -> np.ndarray:
        """[images, classes], with the columns in the order of `classes`.

        Args:
            images: Files, or folders that stand for their images.
        """
        model, chunks = self.model, self._chunks(_files(images))
        return np.concatenate([model.probabilities(model.read_pixels(pixels)) for _, pixels in chunks])

    def predict(self, images: Images) -> list[str]:
        """Each image's likeliest class.

        Args:
            images: Files, or folders that stand for their images.
        """
        return [self.classes[way] for way in self.predict_proba(images).argmax(1)]

    def score(self, images: Images, labels: Sequence[Any]) -> float:
        """The share of the images that get their label.

        Args:
            images: Image files.
            labels: The true class of each.
        """
        predicted = self.predict(images)
        return float(np.mean(np.array(predicted) == np.array(_texts(labels, len(predicted)))))

    def classify(
        self, images: Images, max_distance: float | None = None, skip_bad_images: bool = False
    ) -> list[Prediction]:
        """Each image's label and probabilities, whether it is unlike the model's own images, and the rest.

        Args:
            images: Files, or folders that stand for their images.
            max_distance: Replaces the threshold on the distance to the nearest of the model's own images.
            skip_bad_images: Go on without those that cannot be read.
        """
        if max_distance is not None and not 0 <= max_distance <= 2:
            raise MetadermError(f"--max-distance is a cosine distance, from 0 to 2, not {max_distance}.")
        model, predictions = self.model, []
        reference = Reference(model.reference, model.reference_groups.cpu().numpy(), model.info.plain)
        threshold = reference.threshold if max_distance is None else max_distance
        for files, pixels in self._chunks(_files(images), skip_bad_images):
            features = model.read_pixels(pixels)
            probabilities, details = model.probabilities(features), model.details(features)
            if model.reference_encoder is not model.encoder:
                features = pixel_features(model.reference_encoder, pixels)
            distances, reasons = reference.judge(pixels, features["embeddings"], threshold)
            nearest = nearest_examples(model, features["embeddings"])
            predictions += [
                Prediction(
                    image=file_text(str(file)),
                    label=self.classes[probabilities[at].argmax()],
                    probabilities=dict(zip(self.classes, probabilities[at].tolist(), strict=True)),
                    unlike=bool(reasons[at]),
                    reason=str(reasons[at]),
                    distance=round(float(distances[at]), 6),
                    threshold=round(threshold, 6),
                    nearest=nearest[at],
                    **vars(details[at]),
                )
                for at, file in enumerate(files)
            ]
        if not len(model.reference):
            note("Without examples to compare with, only blank images and those without skin are flagged.")
        elif max_distance is None and not reference.calibrated:
            note(
                f"With fewer than {MIN_GROUPS} groups of images to compare with, a fixed distance of "
                f"{threshold} decides which are unlike them. It suits the default model; "
                "--max-distance sets another."
            )
        return predictions

    def save(self, path: str | Path) -> None:
        """Write one safetensors file with a JSON header. It names the support images, but holds no pixels.

        Args:
            path: A name that ends in .safetensors.
        """
        if Path(path).suffix != ".safetensors":
            raise MetadermError(f"A classifier's file name must end in .safetensors, unlike {path}.")
        write_output(Path(path), weights_bytes(*self.model.stored()))

    def _few_shot(self) -> FewShotModel:
        if isinstance(self._opened, FittedModel):
            return self._opened.source
        if isinstance(self._opened, Model):
            raise MetadermError(
                f"A {self.kind} classifier has learned its classes from a whole dataset, and takes no "
                "support set. Leave out --support, or give a run of `metaderm bench` as --model."
            )
        return self._opened

    def _fit(self, pixels: np.ndarray, labels: list[str], names: list[str], groups: list[str]) -> None:
        source = self._few_shot()
        support = Support.read(source.encoder, source.needs, pixels, labels, names, groups)
        if isinstance(self._opened, FittedModel):
            support = joined_to_saved(support, self._opened.support)
        check_support(support.labels)
        self._fitted = source.fit(support)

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
        return np.stack([np.asarray(squeeze(Image.fromarray(image), self.size)) for image in pixels])


def _opened(
    model: str | Path | Record | Study, learner: str | None, backbone: str | None, device: str
) -> Model | FewShotModel:
    if isinstance(model, str | Path) and (path := Path(model).expanduser()).suffix == ".safetensors":
        if not path.is_file():
            raise MetadermError(f"There is no run or model at {path}.")
        protect(path)
        return open_model(path, learner, backbone, device)
    result = find_result(model, learner, backbone)
    opened = result.open_model(learner=learner, backbone=backbone, device=device)
    if isinstance(result, Record):
        opened.info = opened.info.model_copy(update={"temperatures": temperatures(result)})
    return opened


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
