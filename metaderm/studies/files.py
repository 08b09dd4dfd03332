"""What `train` leaves under `--out` besides its study: models and held-out predictions."""

import gzip
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from metaderm.data.dataset import Dataset
from metaderm.data.tables.files import csv_text
from metaderm.models.whole import WholeModel
from metaderm.progress import note
from metaderm.results.study import Study
from metaderm.store.files import write_bytes
from metaderm.store.layout import model_path, predictions_path
from metaderm.store.weights import Weights, trained_once
from metaderm.text import counted

Whole = TypeVar("Whole", bound=WholeModel)


def trained_model(
    design: Whole, dataset: Dataset, rows: np.ndarray, out: Path, key: str, title: str
) -> Whole:
    """A model of this design that was trained on these rows: from the store, or trained and stored."""

    def train(checkpoint: Path) -> Weights:
        note(f"Training {title} on {counted(len(rows), 'image')}")
        return design.refit(dataset, rows, checkpoint).remembering(dataset, rows).stored()

    return design.untrained().to(design.encoder.device).load(trained_once(model_path(out, key), train))


def write_held_out(
    study: Study, model: WholeModel, dataset: Dataset, rows: np.ndarray, folds: np.ndarray, scores: np.ndarray
) -> None:
    """One row for each class of each held-out image: fold, image, label, class, probability.

    `scores` [rows, classes] are the probabilities of the model's classes.
    """
    names, each = np.array(model.classes, object), np.arange(len(rows)).repeat(len(model.classes))
    columns = {
        "fold": folds[each],
        "image": dataset.table["image"].to_numpy(object)[rows[each]],
        "label": names[model.targets(dataset)[rows[each]]],
        "class": np.tile(names, len(rows)),
        "probability": scores.ravel(),
    }
    write_bytes(predictions_path(study.path), gzip.compress(csv_text(pd.DataFrame(columns)).encode(), 1))
