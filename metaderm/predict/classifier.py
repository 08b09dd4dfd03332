"""The one entry to every kind of model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from metaderm.backbones.embed import pixel_features
from metaderm.compute import local_compute
from metaderm.config.settings import Settings
from metaderm.data.cases import case_leaders
from metaderm.data.images.reading import read_images
from metaderm.errors import MetadermError, unknown
from metaderm.learners.few_shot import FewShotModel, FittedModel
from metaderm.learners.stored import without_head
from metaderm.learners.support import Support
from metaderm.models.model import Model
from metaderm.models.whole import WholeModel
from metaderm.predict.answers import Answerer
from metaderm.predict.contents import Contents, contents_of
from metaderm.predict.left_out import leave_out
from metaderm.predict.photos import Case, Images, named_cases, read_cases, squeezed
from metaderm.predict.prediction import Prediction
from metaderm.predict.support import check_support, joined_to_saved, support_table, texts
from metaderm.predict.unlike import MIN_GROUPS
from metaderm.predict.whitening import check_whitening, whiten_by_files
from metaderm.progress import note
from metaderm.results.lookup import find_result, temperatures
from metaderm.results.model_files import open_model
from metaderm.results.record import Record
from metaderm.results.study import Study
from metaderm.store.inputs import protect
from metaderm.store.outputs import write_output
from metaderm.store.weights import weights_bytes
from metaderm.text import comma_list, counted, some

UNITS = ("image", "case")


class Classifier:
    """Classifies new images, from a few labelled ones or with a model trained on a whole dataset.

    No image is cached or copied. scikit-learn's `clone` and `cross_val_score` work with it.

    Args:
        model: The `--out` folder of `bench` or `train`, a record or study, or a file from `save`. Without
            one, a pretrained network is used as it is.
        learner: Chooses among the runs in `model`, or names your own code. Without a model, the default is
            `portable`, or `best` if there is a `reference`.
        backbone: The same, for the backbone. The default is the learner's own.
        settings: Changes to the learner and the backbone. An earlier run keeps its own.
        reference: Unlabelled images to whiten by, in place of a head: files, folders or tables.
        unit: With "case", the photos in one folder, or of one lesion in a table, are one example or query.
            The default is that of a saved classifier, or "image".
        encoding: Of those tables that are not UTF-8.
        device: auto, cpu, cuda, cuda:N or mps.
    """

    def __init__(
        self,
        model: str | Path | Record | Study | None = None,
        *,
        learner: str | None = None,
        backbone: str | None = None,
        settings: Settings | None = None,
        reference: Images | None = None,
        unit: str | None = None,
        encoding: str | None = None,
        device: str = "auto",
    ) -> None:
        self._params = {
            "model": model,
            "learner": learner,
            "backbone": backbone,
            "settings": settings,
            "reference": reference,
            "unit": unit,
            "encoding": encoding,
            "device": device,
        }
        if unit not in (None, *UNITS):
            raise unknown("unit", str(unit), UNITS)
        whitens = reference is not None
        self._reference = (
            []
            if reference is None
            else [file for case in named_cases(reference, encoding=encoding) for file in case]
        )
        opened: Model | FewShotModel
        if model is None:
            opened = without_head(
                learner or ("best" if whitens else "portable"), backbone, settings or {}, whitens, encoding
            )
            opened.to(local_compute(device).device)
        elif settings:
            raise MetadermError("An earlier run keeps its own settings, so --set cannot go with --model.")
        else:
            opened = _opened(model, learner, backbone, device, unit or UNITS[0])
        self._opened = opened
        self._fitted = opened if isinstance(opened, Model) else None
        self._support = opened.support if isinstance(opened, FittedModel) else None
        self.unit = unit or ("case" if self._support and self._support.cases is not None else "image")
        if whitens:
            check_whitening(self._few_shot("--reference"), len(self._reference))
            if self._support is not None:
                self._take(self._support)

    @classmethod
    def load(cls, path: str | Path, **options: Any) -> Self:
        """A classifier that `save` wrote.

        Args:
            path: Its file.
            options: The other arguments of `Classifier`.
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

    @property
    def contents(self) -> Contents:
        """Its classes and examples, and its leave-one-out accuracy."""
        return contents_of(self._tried())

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
            images: Tables, folders of class folders, image files, or a list of files for each case.
            labels: One for each image file or case.
            groups: Their lesions or patients, which are left out together.
            options: How a table is read, as for the dataset `custom`.
        """
        info = self._few_shot().info
        saved = info.support_labels
        options = {"encoding": self._params["encoding"]} | options
        table = support_table(images, labels, groups, set(saved), self.unit, options)
        check_support([*dict.fromkeys(saved), *table["label"]])  # before the images are read
        pixels = read_images(list(table["path"]), self.size)
        self._fit(pixels, table)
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
        joins = names if groups is None else texts(groups, len(pixels), "group")
        table = pd.DataFrame({"image": names, "label": texts(labels, len(pixels)), "group": joins})
        self._fit(squeezed(pixels, self.size), table.assign(path=None))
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
        self._take(Support.of_names(source.encoder, names))
        return self

    def embed(self, pixels: np.ndarray) -> np.ndarray:
        """Embeddings [N, D], in the space where the model compares them.

        Args:
            pixels: uint8 [N, H, W, 3].
        """
        model = self._opened if isinstance(self._opened, WholeModel) else self._whitened()
        embeddings = pixel_features(model.encoder, squeezed(pixels, self.size))["embeddings"]
        return model.space(embeddings).cpu().numpy()

    def predict_proba(self, images: Images) -> np.ndarray:
        """[images, classes], with the columns in the order of `classes`.

        Args:
            images: Files, folders or tables that stand for their images, or a list of files for each case.
        """
        model, parts = self.model, []
        for _, pixels, cases in read_cases(self._queries(images), self.size):
            features = model.read_pixels(pixels)
            if isinstance(model, FittedModel):
                parts.append(model.case_probabilities(features, cases))
            else:
                parts.append(model.probabilities(features))
        return np.concatenate(parts)

    def predict(self, images: Images) -> list[str]:
        """Each image's likeliest class.

        Args:
            images: Files, folders or tables that stand for their images, or a list of files for each case.
        """
        return [self.classes[way] for way in self.predict_proba(images).argmax(1)]

    def score(self, images: Images, labels: Sequence[Any]) -> float:
        """The share of the images that get their label.

        Args:
            images: Image files.
            labels: The true class of each.
        """
        predicted = self.predict(images)
        return float(np.mean(np.array(predicted) == np.array(texts(labels, len(predicted)))))

    def classify(
        self, images: Images, max_distance: float | None = None, skip_bad_images: bool = False
    ) -> list[Prediction]:
        """Each query's label, probabilities and candidates, and whether it is unlike the model's own images.

        Args:
            images: Files, folders or tables that stand for their images, or a list of files for each case.
            max_distance: Replaces the threshold on the distance to the nearest of the model's own images.
            skip_bad_images: Go on without those that cannot be read.
        """
        if max_distance is not None and not 0 <= max_distance <= 2:
            raise MetadermError(f"--max-distance is a cosine distance, from 0 to 2, not {max_distance}.")
        model, predictions = self._tried(), []
        answer = Answerer(model, max_distance)
        for photos, pixels, cases in read_cases(self._queries(images), self.size, skip_bad_images):
            features = unadapted = model.read_pixels(pixels)
            if model.reference_encoder is not model.encoder:
                unadapted = pixel_features(model.reference_encoder, pixels)
            predictions += answer(photos, pixels, cases, features, unadapted["embeddings"])
        if not len(model.reference):
            note("Without examples to compare with, only blank images and those without skin are flagged.")
        elif max_distance is None and not answer.reference.calibrated:
            note(
                f"With fewer than {MIN_GROUPS} groups of images to compare with, a fixed distance of "
                f"{answer.threshold} decides which are unlike them. It suits the default model; "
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
        write_output(Path(path), weights_bytes(*self._tried().stored()))

    def _few_shot(self, option: str = "--support") -> FewShotModel:
        if isinstance(self._opened, FittedModel):
            return self._opened.source
        if isinstance(self._opened, Model):
            raise MetadermError(
                f"A {self.kind} classifier has learned its classes from a whole dataset, and takes no "
                f"support set. Leave out {option}, or give a run of `metaderm bench` as --model."
            )
        return self._opened

    def _whitened(self) -> FewShotModel:
        """The reference images are read only now, so that a mistake in the support set shows at once."""
        if self._reference:
            whiten_by_files(self._few_shot(), self._reference)
            self._reference = []
        return self._few_shot()

    def _fit(self, pixels: np.ndarray, table: pd.DataFrame) -> None:
        source = self._few_shot()
        columns = (list(table[column]) for column in ("label", "image", "group"))
        support = replace(
            Support.read(source.encoder, source.needs, pixels, *columns), files=list(table["path"])
        )
        if "case" in table:
            support = replace(support, cases=pd.factorize(case_leaders(table["case"], table["label"]))[0])
        if isinstance(self._opened, FittedModel):
            support = joined_to_saved(support, self._opened.support)
        check_support(support.labels)
        self._take(support)

    def _take(self, support: Support) -> None:
        source = self._whitened()
        if "images" in source.needs and "images" not in support.features:
            raise MetadermError("This learner trains on its support images, which a saved classifier lacks.")
        self._support = support.in_turns()
        self._fitted = source.fit(self._support)
        if source.info.calibrated:
            leave_out(self._fitted, self._support, with_temperature=True)

    def _tried(self) -> Model:
        """The model, once its examples have been left out. That takes further fits, so it is done late."""
        model = self.model
        if isinstance(model, FittedModel) and self._support is not None and model.info.left_out is None:
            leave_out(model, self._support)
        return model

    def _queries(self, images: Images) -> list[Case]:
        cases = named_cases(images, self.unit, encoding=self._params["encoding"])
        if isinstance(self._opened, WholeModel) and any(len(case) > 1 for case in cases):
            raise MetadermError(f"A {self.kind} classifier reads single photos. Leave out --unit case.")
        return cases


def _opened(
    model: str | Path | Record | Study, learner: str | None, backbone: str | None, device: str, unit: str
) -> Model | FewShotModel:
    if isinstance(model, str | Path) and (path := Path(model).expanduser()).suffix == ".safetensors":
        if not path.is_file():
            raise MetadermError(f"There is no run or model at {path}.")
        protect(path)
        return open_model(path, learner, backbone, device)
    result = find_result(model, learner, backbone)
    opened = result.open_model(learner=learner, backbone=backbone, device=device)
    if isinstance(result, Record):
        opened.info = opened.info.model_copy(update={"temperatures": temperatures(result, unit=unit)})
    return opened
