"""What `train` leaves under `--out`: models, held-out predictions and a study."""

import gzip
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from metaderm.classifiers.base import WholeClassifier
from metaderm.compute import local_compute
from metaderm.config.plugins import load_class
from metaderm.data.dataset import Dataset
from metaderm.data.tables.files import csv_text
from metaderm.errors import MetadermError
from metaderm.results.record import model_path
from metaderm.results.study import Study
from metaderm.runs.prepare import training_path
from metaderm.runs.saved import trusted_backbone
from metaderm.store.files import write_bytes
from metaderm.store.weights import Weights, build_once, load_weights

KINDS = {
    "taxonomy": "metaderm.classifiers.taxonomy.model:TaxonomyClassifier",
    "checklist": "metaderm.classifiers.checklist.model:ChecklistClassifier",
}


def trained_once(out: Path, key: str, fit: Callable[[Path], Weights]) -> Weights:
    """A model's content, from the store or from `fit`, which gets the path for its checkpoints."""
    checkpoint = training_path(out, key).with_suffix(".checkpoint")
    weights = build_once(model_path(out, key), lambda: fit(checkpoint))
    checkpoint.unlink(missing_ok=True)
    return weights


def held_out_path(out: Path, name: str) -> Path:
    return out / "predictions" / f"{name}.csv.gz"


def write_held_out(
    path: Path,
    dataset: Dataset,
    rows: np.ndarray,
    folds: np.ndarray,
    classes: Sequence[str],
    target: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    """One row for each class of each held-out image: fold, image, label, class, probability."""
    names, each = np.array(classes, object), np.arange(len(rows)).repeat(len(classes))
    columns = {
        "fold": folds[each],
        "image": dataset.table["image"].to_numpy(object)[rows[each]],
        "label": names[target[each]],
        "class": np.tile(names, len(rows)),
        "probability": probabilities.ravel(),
    }
    write_bytes(path, gzip.compress(csv_text(pd.DataFrame(columns)).encode(), 1))


def model_file(study: Study, out: Path, fold: int | None = None) -> Path:
    """The model to use, or the one that held out a fold."""
    if not (file := model_path(out, study.models[0 if fold is None else 1 + fold])).exists():
        raise MetadermError(f"The model {file} is missing. Make it with: {study.command}")
    return file


def open_classifier(file: Path, device: str = "auto", backbone: str | None = None) -> WholeClassifier:
    """`backbone` names a user's own code, which a file alone may not choose."""
    tensors, facts = load_weights(file)
    if facts["kind"] not in KINDS:
        raise MetadermError(f"{file} holds a {facts['kind']} model, not a {' or '.join(KINDS)} classifier.")
    if "backbone" in facts:
        facts["backbone"] = trusted_backbone(file, facts["backbone"], backbone)
    return load_class(KINDS[facts["kind"]], WholeClassifier)[0](tensors, facts, local_compute(device))
