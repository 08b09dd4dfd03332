"""Measure the search for copies and for re-shot lesions on ISIC 2018.

    python benchmarks/duplicates.py DATA/isic2018 KNOWN_PAIRS.csv

KNOWN_PAIRS.csv has the columns from_img and to_img: duplicates that carry different lesion ids, as
confirmed by Abhishek, Jain and Hamarneh (arXiv 2401.14497).
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from metaderm import Dataset, load_dataset
from metaderm.data.copies import find_copies
from metaderm.data.dataset import COLUMNS
from metaderm.data.folders import stem
from metaderm.data.groups import components, joined
from metaderm.data.pictures import Pictures
from metaderm.data.tables import read_table
from metaderm.duplicates import find_duplicates

PLANTED = 1000


def plant_copies(dataset: Dataset, folder: Path) -> tuple[np.ndarray, list[str]]:
    """Copies at 0.5 to 1.5 times the size, JPEG quality 40 to 95, in any of the eight poses."""
    generator, turns = np.random.default_rng(0), [None, *Image.Transpose]
    rows, paths = generator.choice(len(dataset), min(PLANTED, len(dataset)), replace=False), []
    for row in rows:
        with Image.open(dataset.pictures.origins[row]) as original:
            scale, turn = generator.uniform(0.5, 1.5), turns[generator.integers(8)]
            image = original.resize((round(original.width * scale), round(original.height * scale)))
        paths.append(str(folder / f"{row}.jpg"))
        (image if turn is None else image.transpose(turn)).save(
            paths[-1], quality=int(generator.integers(40, 96))
        )
    return rows, paths


def measure_copies(dataset: Dataset) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        rows, paths = plant_copies(dataset, Path(folder))
        sets = components(len(dataset) + len(rows), find_copies(dataset.pictures + Pictures.of(paths)))
    pairs = find_copies(dataset.pictures)
    lesions = dataset.table["group"].to_numpy()[pairs]
    return {
        "planted": len(rows),
        "planted_found": int((sets[rows] == sets[len(dataset) :]).sum()),
        "pairs": len(pairs),
        "pairs_across_lesion_ids": int((lesions[:, 0] != lesions[:, 1]).sum()),
        "largest_group": int(pd.Series(joined(dataset.table["group"], pairs)).value_counts().max()),
    }


def measure_reshots(dataset: Dataset, known: np.ndarray) -> dict[str, float]:
    found = find_duplicates(dataset)
    groups = found.table["group"].to_numpy()[known]
    return found.summary() | {
        "known_pairs": len(known),
        "known_joined": int((groups[:, 0] == groups[:, 1]).sum()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("known_pairs", type=Path)
    arguments = parser.parse_args()
    dataset, ends = load_dataset("isic2018", arguments.data), ["from_img", "to_img"]
    ids = pd.Index(dataset.table["id"])
    known = read_table(arguments.known_pairs, ends)[ends].map(lambda name: ids.get_loc(stem(name))).to_numpy()
    bare = replace(dataset, table=dataset.table[list(COLUMNS)])
    results = {
        "caveats": dataset.caveats,
        "copies": measure_copies(dataset),
        "reshots": measure_reshots(dataset, known),
        "reshots_without_patient_data": measure_reshots(bare, known),
    }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
