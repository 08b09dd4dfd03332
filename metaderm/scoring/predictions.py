"""The table of predictions, from which every score can be computed again."""

import numpy as np
import pandas as pd

from metaderm.data.dataset import Dataset
from metaderm.episodes.suite import Episodes


def prediction_table(dataset: Dataset, episodes: Episodes, probabilities: np.ndarray) -> pd.DataFrame:
    """One row for each class of each query: episode, image, class, probability."""
    episode, place = np.nonzero(episodes.query >= 0)
    images = episodes.query[episode, place].repeat(episodes.ways)
    return pd.DataFrame(
        {
            "episode": episode.repeat(episodes.ways),
            "image": dataset.table["image"].to_numpy(object)[images],
            "class": np.array(episodes.names, object)[episodes.classes[episode].ravel()],
            "probability": probabilities[episode, place].ravel(),
        }
    )
