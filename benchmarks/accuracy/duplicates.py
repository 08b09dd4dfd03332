"""Measure the search for copies and for re-shot lesions on ISIC 2018.

    python benchmarks/accuracy/duplicates.py DATA/isic2018 KNOWN_PAIRS.csv [--fitzpatrick17k FOLDER]

KNOWN_PAIRS.csv has the columns from_img and to_img: duplicates that carry different lesion ids, as
confirmed by Abhishek, Jain and Hamarneh (arXiv 2401.14497).
"""

import argparse
import json
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from metaderm import Dataset, load_dataset
from metaderm.data.folders import stem
from metaderm.data.grouping.copies import find_copies
from metaderm.data.grouping.groups import components, joined
from metaderm.data.images.pictures import Pictures
from metaderm.data.source import COLUMNS
from metaderm.data.tables.files import read_table
from metaderm.duplicates import find_duplicates

PLANTED = 500  # of each kind
POSES = [None, *Image.Transpose]


def resized(image: Image.Image, generator: np.random.Generator) -> Image.Image:
    return image.resize(np.round(generator.uniform(0.5, 1.5) * np.array(image.size)).astype(int).tolist())


def shifted(image: Image.Image, generator: np.random.Generator) -> Image.Image:
    """By up to 6% each way. The frame keeps its size, and what comes into it is black."""
    left, top = generator.uniform(-0.06, 0.06, 2) * image.size
    return image.crop((left, top, left + image.width, top + image.height))


def cropped(image: Image.Image, generator: np.random.Generator, most: float = 1) -> Image.Image:
    """Anywhere, to between 80% and `most` of the width and of the height."""
    size = generator.uniform(0.8, most, 2) * image.size
    corner = generator.random(2) * (image.size - size)
    return image.crop((*corner, *(corner + size)))


KINDS = {"resized": resized, "shifted": shifted, "cropped": cropped, "cropped_80": partial(cropped, most=0.8)}


def plant_copies(dataset: Dataset, folder: Path) -> pd.DataFrame:
    """The `row`, `kind` and `path` of each copy. Each takes any pose, and JPEG quality 40 to 95."""
    generator, planted = np.random.default_rng(0), []
    for row, kind in zip(generator.permutation(len(dataset)), [*KINDS] * PLANTED, strict=False):
        with Image.open(dataset.pictures.origins[row]) as original:
            image, pose = KINDS[kind](original.convert("RGB"), generator), POSES[generator.integers(8)]
        path = str(folder / f"{row}.jpg")
        (image if pose is None else image.transpose(pose)).save(path, quality=int(generator.integers(40, 96)))
        planted.append({"row": row, "kind": kind, "path": path})
    return pd.DataFrame(planted)


def measure_copies(dataset: Dataset) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        planted = plant_copies(dataset, Path(folder))
        pictures = dataset.pictures + Pictures.of(planted["path"].tolist())
        sets = components(len(dataset) + len(planted), find_copies(pictures))
    found = pd.Series(sets[planted["row"]] == sets[len(dataset) :]).groupby(planted["kind"])
    pairs, groups = find_copies(dataset.pictures), dataset.table["group"]
    return {
        "caveats": dataset.caveats,
        "planted": found.size().to_dict(),
        "planted_found": found.sum().to_dict(),
        "images_with_a_copy": len(np.unique(pairs)),
        "groups_before": groups.nunique(),
        "groups": len(set(joined(groups, pairs))),
        "largest_group": int(pd.Series(joined(groups, pairs)).value_counts().max()),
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
    parser.add_argument("--fitzpatrick17k", type=Path, help="Also look for copies in these clinical images.")
    arguments = parser.parse_args()
    dataset, ends = load_dataset("isic2018", arguments.data, copies="ignore"), ["from_img", "to_img"]
    ids = pd.Index(dataset.table["id"])
    known = read_table(arguments.known_pairs, ends)[ends].map(lambda name: ids.get_loc(stem(name))).to_numpy()
    bare = replace(dataset, table=dataset.table[list(COLUMNS)])
    results = {
        "copies": measure_copies(dataset),
        "reshots": measure_reshots(dataset, known),
        "reshots_without_patient_data": measure_reshots(bare, known),
    }
    if arguments.fitzpatrick17k:
        clinical = load_dataset("fitzpatrick17k", arguments.fitzpatrick17k, copies="ignore")
        results["copies_in_fitzpatrick17k"] = measure_copies(clinical)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
