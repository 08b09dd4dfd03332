"""Cross-validation in which no lesion, case, patient or duplicate is on both sides."""

import numpy as np
import pandas as pd

from metaderm.config.bounds import Joining
from metaderm.data.dataset import Dataset
from metaderm.data.grouping.copies import find_copies
from metaderm.data.grouping.groups import joined
from metaderm.duplicates import BACKBONE, find_duplicates
from metaderm.episodes.draws import uniform
from metaderm.errors import MetadermError

FOLDS_STREAM = 104


def components(dataset: Dataset, duplicates: Joining) -> np.ndarray:
    """[N] numbers of the dataset's groups, joined by copies, or by copies and likely re-shots."""
    if dataset.missing_groups:
        raise MetadermError(dataset.missing_groups.replace(", or use --protocol imagewise", ""))
    groups = dataset.table["group"]
    if duplicates == "copies":
        groups = joined(groups, find_copies(dataset.pictures))
    elif duplicates == "reshots":
        # By the network's output, which the folds of stored studies rest on.
        groups = find_duplicates(dataset, backbone=BACKBONE).table["group"]
    return np.asarray(pd.factorize(groups)[0])


def deal_folds(labels: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """[N] each image's fold. A group goes with its rarest label, whose groups are dealt in turn."""
    groups, labels = pd.factorize(groups)[0], pd.factorize(labels, sort=True)[0]
    if (total := groups.max() + 1) < count:
        raise MetadermError(f"{count} folds need {count} groups, but there are {total}. Use fewer --folds.")
    rarity = np.bincount(labels).argsort(kind="stable").argsort()
    rarest = np.full(total, len(rarity))
    np.minimum.at(rarest, groups, rarity[labels])
    order = np.lexsort((uniform(seed, FOLDS_STREAM, np.arange(total)), rarest))
    return (order.argsort() % count)[groups]
