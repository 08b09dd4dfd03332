"""Lesions that were photographed again: components of known groups, copies, and near neighbours.

Skin images look so alike that any plain threshold on similarity joins most of a dataset. So a link needs two
images that are each other's nearest, or nearly so where their patients' data agree.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet
from sklearn.metrics import pair_confusion_matrix
from sklearn.neighbors import NearestNeighbors

from metaderm.data.dataset import Dataset
from metaderm.data.grouping.copies import find_copies
from metaderm.data.grouping.groups import equal_pairs, joined
from metaderm.data.source import NO_GROUP_IDS
from metaderm.data.tables.files import column_key
from metaderm.errors import MetadermError

BACKBONE = "timm:resnet18.a1_in1k"
LAYERS_SIZE, OUTPUT_SIZE = 96, 160  # for reading that network's layers, and any network's output alone
PART_STARTS = (3, 131, 387, 899)  # after the colours: its last three stages, and its output
OUTPUT_WEIGHT = 0.4
MAX_IMAGES = 200_000  # the search compares all pairs
MAX_GROUP = 20
SHRINKAGE = 0.3
NEIGHBOURS = 4
# The least cosine between whitened features, by what else two images have in common.
ANY_LABEL, SAME_LABEL, SAME_PATIENT_DATA = 0.6, 0.4, 0.3
PATIENT_COLUMNS = ("age", "sex", "gender", "localization", "location", "region", "site", "bodysite")


@dataclass(frozen=True)
class Duplicates:
    table: pd.DataFrame  # `image`, `label`, `before` and `group`, in the dataset's order
    copies: np.ndarray  # pairs of rows [P, 2]
    reshots: np.ndarray  # pairs of rows [P, 2]
    refused: int  # links that would have made a group too large
    # Over pairs of images: what is found without the dataset's own groups, against them.
    precision: float | None
    recall: float | None

    def summary(self) -> dict[str, Any]:
        return {
            "images": len(self.table),
            "groups_before": self.table["before"].nunique(),
            "groups": self.table["group"].nunique(),
            "largest_group": int(self.table["group"].value_counts().max()),
            "copy_links": len(self.copies),
            "reshot_links": len(self.reshots),
            "refused_links": self.refused,
            "precision": self.precision,
            "recall": self.recall,
        }


def find_duplicates(
    dataset: Dataset,
    features: np.ndarray | None = None,
    backbone: str | None = None,
    size: int | None = None,
    device: str = "auto",
) -> Duplicates:
    """Join the dataset's groups further.

    Args:
        dataset: From `load_dataset`.
        features: Embeddings [N, D] that stand in for the pretrained backbone's.
        backbone: A pretrained network whose output compares the images. By default, ResNet-18's layers do.
        size: The side of the images that it gets: 96 by default, or 160 for a named backbone.
        device: auto, cpu, cuda, cuda:N or mps.
    """
    if not 2 <= len(dataset) <= MAX_IMAGES:
        raise MetadermError(
            f"The search for duplicates takes 2 to {MAX_IMAGES:,} images, not {len(dataset):,}."
        )
    if features is None:
        features = _features(dataset, backbone, size, device)
    if features.ndim != 2 or len(features) != len(dataset) or not np.isfinite(features).all():
        raise MetadermError(
            f"The features must be finite, with one row for each of the {len(dataset):,} images."
        )
    table, copies = dataset.table, find_copies(dataset.pictures)
    links = _links(table, _whitened(features))
    known = joined(table["group"], copies)
    reshots = _within_limit(known, links)

    precision = recall = None
    if NO_GROUP_IDS not in dataset.caveats and not table["group"].is_unique:
        alone = joined(table["id"], copies)
        found = joined(alone, _within_limit(alone, links))
        (_, extra), (missed, agreed) = pair_confusion_matrix(table["group"].to_numpy(), found)
        precision = float(agreed / (agreed + extra)) if agreed + extra else None
        recall = float(agreed / (agreed + missed))
    result = table[["image", "label"]].assign(before=table["group"], group=joined(known, reshots))
    return Duplicates(result, copies, reshots, len(links) - len(reshots), precision, recall)


def _features(dataset: Dataset, backbone: str | None, size: int | None, device: str) -> np.ndarray:
    from metaderm.backbones.embed import embed_dataset

    size = (OUTPUT_SIZE if backbone else LAYERS_SIZE) if size is None else size
    if backbone:
        return embed_dataset(dataset, backbone, device, size=size)
    # Middle layers tell one lesion from a similar one better than the output does, and from fewer pixels.
    parts = embed_dataset(dataset, BACKBONE, device, size=size, readout="unit-layers")
    *shallow, _, output = np.split(parts, PART_STARTS, axis=1)
    return np.hstack([*shallow, OUTPUT_WEIGHT * output])


def _whitened(features: np.ndarray) -> np.ndarray:
    """Unit vectors in which what all skin images share counts for little."""
    count, width = features.shape
    centred = features - features.mean(0, dtype=np.float64)
    variances, axes = np.linalg.eigh(centred.T @ centred / count)
    # Few images estimate the covariance badly, and full whitening would make them all equally far apart.
    floor = max(SHRINKAGE, width / count) * variances.sum() / min(count, width)
    white = centred @ (axes / np.sqrt(variances.clip(0) + floor + 1e-12))
    return (white / np.linalg.norm(white, axis=1, keepdims=True).clip(1e-12)).astype(np.float32)


def _links(table: pd.DataFrame, vectors: np.ndarray) -> np.ndarray:
    """Pairs of rows [P, 2] that probably show one lesion, the most alike first."""
    count, kept = len(vectors), min(NEIGHBOURS, len(vectors) - 1)
    distances, nearest = NearestNeighbors(n_neighbors=kept, algorithm="brute").fit(vectors).kneighbors()
    first, second, cosine = np.arange(count).repeat(kept), nearest.ravel(), 1 - distances.ravel() ** 2 / 2
    mutual = (nearest[second] == first[:, None]).any(1) & (first < second)
    closest = (nearest[first, 0] == second) & (nearest[second, 0] == first)

    def agree(column: str) -> np.ndarray:
        values = table[column].to_numpy()
        return (values[first] == values[second]) & (values[first] != "")

    same_label = agree("label")
    columns = [column for column in table.columns if column_key(column) in PATIENT_COLUMNS]
    same_data = np.all([same_label, *map(agree, columns)], axis=0) & (len(columns) > 1)
    linked = closest & (cosine >= np.where(same_label, SAME_LABEL, ANY_LABEL))
    rows = np.flatnonzero(mutual & (linked | (same_data & (cosine >= SAME_PATIENT_DATA))))
    return np.column_stack([first, second])[rows[np.argsort(-cosine[rows], kind="stable")]]


def _within_limit(groups: np.ndarray, links: np.ndarray) -> np.ndarray:
    """The links, in order, that leave no joined group above MAX_GROUP images."""
    sets = DisjointSet(range(len(groups)))
    for one, other in equal_pairs(groups).tolist():
        sets.merge(one, other)
    kept = np.zeros(len(links), bool)
    for number, (one, other) in enumerate(links.tolist()):
        if sets.connected(one, other) or sets.subset_size(one) + sets.subset_size(other) <= MAX_GROUP:
            sets.merge(one, other)
            kept[number] = True
    return links[kept]
