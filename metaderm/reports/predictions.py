"""What `predict` prints."""

import json
from collections.abc import Sequence
from dataclasses import asdict

import pandas as pd

from metaderm.data.tables import csv_text
from metaderm.predict import DISCLAIMER, Prediction
from metaderm.reports.tables import aligned

SHOWN_CLASSES = 3


def as_table(predictions: Sequence[Prediction]) -> str:
    rows = [["image", "label", "likeliest classes", "nearest support image"]]
    for own in predictions:
        ranked = sorted(own.probabilities.items(), key=lambda item: -item[1])[:SHOWN_CLASSES]
        rows.append(
            [
                own.image,
                own.label,
                ", ".join(f"{name} {p:.0%}" for name, p in ranked),
                own.nearest[0].image if own.nearest else "",
            ]
        )
    return f"{aligned(rows)}\n\n{DISCLAIMER}"


def as_csv(predictions: Sequence[Prediction]) -> str:
    rows = [
        {"image": own.image, "label": own.label}
        | {f"p({name})": round(value, 6) for name, value in own.probabilities.items()}
        | {f"nearest_{rank}": neighbour.image for rank, neighbour in enumerate(own.nearest, 1)}
        | {"note": DISCLAIMER}
        for own in predictions
    ]
    return csv_text(pd.DataFrame(rows)).rstrip("\n")


def as_json(predictions: Sequence[Prediction]) -> str:
    return json.dumps([asdict(own) | {"note": DISCLAIMER} for own in predictions], indent=1)


FORMATS = {"table": as_table, "csv": as_csv, "json": as_json}
