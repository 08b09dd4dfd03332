"""How a model fared on each image, from its saved predictions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from metaderm.data.dataset import Dataset


@dataclass(frozen=True)
class Outcomes:
    """I images, each judged once or in several episodes, and the M probabilities that they were given."""

    rows: np.ndarray  # [I] of the dataset
    labels: np.ndarray  # [I] numbers of the dataset's labels
    groups: np.ndarray  # [I] numbers
    times: np.ndarray  # [I] how often each was judged
    right: np.ndarray  # [I] and how often rightly
    # Sorted by contest, then by probability. A contest is one class in one episode.
    image: np.ndarray  # [M] places in `rows`
    contest: np.ndarray  # [M]
    probability: np.ndarray  # [M]
    positive: np.ndarray  # [M] whether that class is the image's

    def auc_of(self, chosen: np.ndarray) -> Callable[[np.ndarray], float]:
        """The one-against-rest AUC among the `chosen` [I] images, given how often each counts [I].

        It is the mean share of a contest's negatives that a positive outscores, so classes weigh by size.
        """
        kept = chosen[self.image]
        image, positive, probability = self.image[kept], self.positive[kept], self.probability[kept]
        contest = np.unique(self.contest[kept], return_inverse=True)[1]
        tie = np.cumsum((np.diff(contest, prepend=-1) != 0) | (np.diff(probability, prepend=-1) != 0)) - 1
        winner, its_tie, its_contest = image[positive], tie[positive], contest[positive]

        def auc(counts: np.ndarray) -> float:
            negatives = counts[image] * ~positive
            tied, rivals = np.bincount(tie, negatives), np.bincount(contest, negatives)
            below = (tied.cumsum() - tied / 2)[its_tie] - (rivals.cumsum() - rivals)[its_contest]
            weights = counts[winner] * (rivals[its_contest] > 0)
            wins = weights @ (below / rivals[its_contest].clip(1))
            return float(wins / weights.sum()) if weights.any() else np.nan

        return auc


def outcomes_from(dataset: Dataset, table: pd.DataFrame) -> Outcomes:
    """From a row for each class of each query: `episode`, `row`, `label`, `class`, `probability`."""
    table = table.reset_index(drop=True)
    rows, image = np.unique(table["row"], return_inverse=True)
    positive, probability = (table["label"] == table["class"]).to_numpy(), table["probability"].to_numpy()
    answers = table.groupby(["episode", "row"])["probability"].idxmax().to_numpy()  # a tie goes to the first
    contest = table.groupby(["episode", "class"]).ngroup().to_numpy()
    order = np.lexsort((probability, contest))
    labels, groups = (pd.factorize(dataset.table[name].iloc[rows])[0] for name in ("label", "group"))
    times, right = np.bincount(image[answers]), np.bincount(image[answers], positive[answers])
    ranked = (values[order] for values in (image, contest, probability, positive))
    return Outcomes(rows, labels, groups, times, right, *ranked)
