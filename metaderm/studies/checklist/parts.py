"""Which images train a checklist classifier, and which are held out."""

from dataclasses import dataclass

import numpy as np

from metaderm.config.bounds import Joining
from metaderm.data.dataset import Dataset
from metaderm.errors import MetadermError
from metaderm.studies.folds import components, deal_folds
from metaderm.text import counted

FOLDS = 5
PARTS_SEED = 0  # every training seed and variant is scored on the same images


@dataclass(frozen=True)
class Parts:
    train: np.ndarray
    held_out: np.ndarray
    groups: np.ndarray  # [N]
    account: str  # of every image, in words


def choose_parts(dataset: Dataset, split: str, duplicates: Joining) -> Parts:
    """The dataset's own parts if it has them, else a fifth of the groups. Validation never sees the test."""
    part, labels = dataset.table["part"].to_numpy(), dataset.table["label"].to_numpy()
    test, validation = part == "test", part == "validation"
    official = test.any() and not (test | validation).all()
    groups = components(dataset, "none" if official else duplicates)

    def fifth(among: np.ndarray) -> np.ndarray:
        if (count := len(np.unique(groups[among]))) < FOLDS:
            raise MetadermError(
                f"Holding out a fifth takes {FOLDS} groups, but {dataset.name} gives {count}."
            )
        chosen = among.copy()
        chosen[among] = deal_folds(labels[among], groups[among], FOLDS, PARTS_SEED) == 0
        return chosen

    if not official:
        test, validation = fifth(np.ones(len(dataset), bool)), np.zeros(len(dataset), bool)
    tested = np.isin(groups, groups[test])
    if split == "validation":
        official = (validation & ~tested).any()
        validation = validation & ~tested if official else fifth(~tested)
    held_out = test if split == "test" else validation
    train = ~(tested | validation | np.isin(groups, groups[held_out]))
    if not train.any():
        raise MetadermError(f"Every training image of {dataset.name} shares its group with a held-out one.")
    aside = (test | validation) & ~held_out
    account = f"Trained on {counted(int(train.sum()), 'image')}, and scored on the {held_out.sum():,} of " + (
        f"the dataset's own {split} part." if official else f"a {split} part that is a fifth of the groups."
    )
    if aside.any():
        account += f" Set aside for {'validation' if split == 'test' else 'the test'}: {aside.sum():,}."
    if (crossing := ~(train | held_out | aside)).any():
        account += f" Left out because their group is also in another part: {crossing.sum():,}."
    return Parts(np.flatnonzero(train), np.flatnonzero(held_out), groups, account)
