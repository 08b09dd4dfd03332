"""What `predict` prints, and the files of its `--out`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from metaderm.data.tables.files import csv_text
from metaderm.predict import DISCLAIMER, Contents, Prediction
from metaderm.predict.unlike import FAR
from metaderm.reports.classifier_contents import reliability
from metaderm.reports.tables import aligned
from metaderm.text import counted, file_text, printable, some

SHOWN_CLASSES = 3
SCORE = "7-point score"
BETWEEN = " | "  # the names in one cell, which often hold commas


def prediction_notes(predictions: Sequence[Prediction], contents: Contents) -> list[str]:
    """The sentences that go with the answers, in any format."""
    notes, of_all = reliability(contents), f"of {counted(len(predictions), 'answer')}"
    if contents.keeps_promise and (unsure := sum(bool(prediction.unsure) for prediction in predictions)):
        notes.append(f"Unsure: {unsure:,} {of_all}. Several classes fit, or none does.")
    if unlike := sum(prediction.unlike for prediction in predictions):
        notes.append(
            f"Unlike the images that the model knows: {unlike:,} {of_all}. "
            "Do not rely on the label of such an image, however confident it looks."
        )
    return notes


def likeliest(probabilities: Mapping[str, float]) -> str:
    ranked = sorted(probabilities.items(), key=lambda item: -item[1])[:SHOWN_CLASSES]
    return ", ".join(f"{name} {p:.0%}" for name, p in ranked)


def parts(prediction: Prediction) -> list[list[str]]:
    """The name and the answer of each level of a taxonomy, or each task of a checklist."""
    lines = [[name, likeliest(values)] for name, values in (prediction.levels | prediction.tasks).items()]
    return lines + ([] if prediction.score is None else [[SCORE, str(prediction.score)]])


def _flag(prediction: Prediction) -> str:
    if prediction.reason == FAR:
        return f"UNLIKE (distance {prediction.distance:.3g} > {prediction.threshold:.3g})"
    if prediction.unlike:
        return f"UNLIKE ({prediction.reason})"
    return "UNSURE" if prediction.unsure else "-"


def _lines(prediction: Prediction) -> list[list[str]]:
    """One for a few-shot model, and one for each level or task of the others."""
    others = f" and {len(prediction.files) - 1} more" if len(prediction.files) > 1 else ""
    first = [prediction.image + others, prediction.label, _flag(prediction)]
    if prediction.candidates is None:
        return [(["", "", ""] if place else first) + part for place, part in enumerate(parts(prediction))]
    nearest = prediction.nearest[0].image if prediction.nearest else "-"
    every = len(prediction.candidates) == len(prediction.probabilities)
    candidates = "(every class)" if every else some(prediction.candidates, 4) or "(none)"
    return [[*first, candidates, likeliest(prediction.probabilities), nearest]]


def as_table(predictions: Sequence[Prediction]) -> str:
    first = predictions[0]
    columns = (
        ["level" if first.levels else "task", "likeliest classes"]
        if first.candidates is None
        else ["candidates", "likeliest classes", "nearest support image"]
    )
    lines = [list(map(printable, line)) for prediction in predictions for line in _lines(prediction)]
    return aligned([["image", "label", "flag", *columns], *lines])


def _photos(predictions: Sequence[Prediction]) -> list[list[str]]:
    """Those of each case, or none if every answer is for one photo."""
    of_cases = any(len(prediction.files) > 1 for prediction in predictions)
    return [[file_text(str(file)) for file in prediction.files] * of_cases for prediction in predictions]


def _csv_row(prediction: Prediction, photos: list[str]) -> dict[str, Any]:
    row: dict[str, Any] = {"image": prediction.image, "label": prediction.label}
    row |= {f"p({name})": round(value, 6) for name, value in prediction.probabilities.items()}
    row |= {name: getattr(prediction, name) for name in ("unlike", "reason", "distance", "threshold")}
    row |= {f"nearest_{rank}": neighbour.image for rank, neighbour in enumerate(prediction.nearest, 1)}
    for part, values in (prediction.levels | prediction.tasks).items():
        row[f"label({part})"] = max(values, key=values.__getitem__)
        row |= {f"p({part}={name})": round(value, 6) for name, value in values.items()}
    if prediction.score is not None:
        row["score"] = prediction.score
    if prediction.candidates is not None:
        row |= {"candidates": BETWEEN.join(prediction.candidates), "unsure": prediction.unsure}
    return row | ({"photos": BETWEEN.join(photos)} if photos else {}) | {"note": DISCLAIMER}


def as_csv(predictions: Sequence[Prediction]) -> str:
    return csv_text(pd.DataFrame(map(_csv_row, predictions, _photos(predictions)))).rstrip("\n")


def _json_object(prediction: Prediction, photos: list[str]) -> dict[str, Any]:
    """Fields that this kind of model does not have are left out."""
    fields = asdict(prediction)
    fields |= {"unsure": prediction.unsure, "photos": photos, "note": DISCLAIMER}
    del fields["files"]
    for neighbour in fields["nearest"]:
        del neighbour["file"]
    return {
        name: value
        for name, value in fields.items()
        if value is not None and (value not in ([], {}) or name == "candidates")
    }


def as_json(predictions: Sequence[Prediction]) -> str:
    return json.dumps(list(map(_json_object, predictions, _photos(predictions))), indent=1)


FORMATS = {"table": as_table, "csv": as_csv, "json": as_json}
