"""What `predict` prints."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from metaderm.data.tables.files import csv_text
from metaderm.predict import DISCLAIMER, Prediction
from metaderm.predict.unlike import FAR
from metaderm.reports.tables import aligned
from metaderm.text import counted, printable

SHOWN_CLASSES = 3
SCORE = "7-point score"


def unlike_warning(predictions: Sequence[Prediction]) -> str:
    if not (count := sum(own.unlike for own in predictions)):
        return ""
    return (
        f"Unlike the images that the model knows: {count:,} of {counted(len(predictions), 'image')}. "
        "Do not rely on the label of such an image, however confident it looks."
    )


def _likeliest(probabilities: Mapping[str, float]) -> str:
    ranked = sorted(probabilities.items(), key=lambda item: -item[1])[:SHOWN_CLASSES]
    return ", ".join(f"{name} {p:.0%}" for name, p in ranked)


def _flag(own: Prediction) -> str:
    if own.reason == FAR:
        return f"UNLIKE (distance {own.distance:.3g} > {own.threshold:.3g})"
    return f"UNLIKE ({own.reason})" if own.unlike else "-"


def _lines(own: Prediction) -> list[list[str]]:
    """One for a few-shot model, and one for each level or task of the others."""
    first = [own.image, own.label, _flag(own)]
    if not (own.levels or own.tasks):
        return [[*first, _likeliest(own.probabilities), own.nearest[0].image if own.nearest else "-"]]
    parts = [[name, _likeliest(values)] for name, values in (own.levels | own.tasks).items()]
    parts += [] if own.score is None else [[SCORE, str(own.score)]]
    return [(["", "", ""] if place else first) + part for place, part in enumerate(parts)]


def as_table(predictions: Sequence[Prediction]) -> str:
    first = predictions[0]
    columns = (
        ["likeliest classes", "nearest support image"]
        if not (first.levels or first.tasks)
        else ["level" if first.levels else "task", "likeliest classes"]
    )
    lines = [[printable(cell) for cell in line] for own in predictions for line in _lines(own)]
    notes = "\n".join(filter(None, [unlike_warning(predictions), DISCLAIMER]))
    return f"{aligned([['image', 'label', 'flag', *columns], *lines])}\n\n{notes}"


def _csv_row(own: Prediction) -> dict[str, Any]:
    row: dict[str, Any] = {"image": own.image, "label": own.label}
    row |= {f"p({name})": round(value, 6) for name, value in own.probabilities.items()}
    row |= {name: getattr(own, name) for name in ("unlike", "reason", "distance", "threshold")}
    row |= {f"nearest_{rank}": neighbour.image for rank, neighbour in enumerate(own.nearest, 1)}
    for part, values in (own.levels | own.tasks).items():
        row[f"label({part})"] = max(values, key=values.__getitem__)
        row |= {f"p({part}={name})": round(value, 6) for name, value in values.items()}
    return row | ({} if own.score is None else {"score": own.score}) | {"note": DISCLAIMER}


def as_csv(predictions: Sequence[Prediction]) -> str:
    return csv_text(pd.DataFrame([_csv_row(own) for own in predictions])).rstrip("\n")


def as_json(predictions: Sequence[Prediction]) -> str:
    """Fields that this kind of model does not have are left out."""
    objects = [
        {name: value for name, value in asdict(own).items() if value not in (None, [], {})}
        for own in predictions
    ]
    return json.dumps([own | {"note": DISCLAIMER} for own in objects], indent=1)


FORMATS = {"table": as_table, "csv": as_csv, "json": as_json}
