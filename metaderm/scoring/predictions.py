"""The table of predictions, from which every score can be computed again."""

from pathlib import Path

import numpy as np
import pandas as pd

from metaderm.data.dataset import Dataset
from metaderm.data.tables.files import numbers, read_table, refuse_rows, whole_numbers
from metaderm.episodes.exchange import image_rows
from metaderm.episodes.suite import Episodes
from metaderm.errors import MetadermError
from metaderm.text import folded

ROUNDING, MAX_ROUNDING = 0.005, 0.05  # of a query's sum: for each class, and in all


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


def read_predictions(path: Path, dataset: Dataset, episodes: Episodes) -> np.ndarray:
    """Probabilities [E, Q, W] from such a table, which must answer every query exactly once.

    A case is answered under any of its photos. Answers for several of them are averaged.
    """
    table = read_table(path, ("episode", "image", "class", "probability"), encoding=dataset.encoding)
    if table.empty:
        raise MetadermError(f"{path} holds no predictions.")
    values, episode = numbers(table["probability"]), whole_numbers(table, "episode", path)
    refuse_rows(
        table, ~((values >= 0) & (values <= 1)), path, "{probability!r} is not a probability from 0 to 1"
    )
    refuse_rows(
        table,
        episode >= len(episodes),
        path,
        f"there is no episode {{episode}} among the {len(episodes):,} scored",
    )
    asked, place = np.nonzero(episodes.query >= 0)
    queries = pd.Index(asked * len(dataset) + episodes.query[asked, place])
    photo = image_rows(dataset, table, path)
    query = queries.get_indexer(
        episode * len(dataset) + (photo if episodes.cases is None else episodes.cases[photo])
    )
    refuse_rows(table, query < 0, path, "{image} is not a query of episode {episode} under these options")
    numbered = {folded(name): number for number, name in enumerate(episodes.names)}
    codes, spellings = pd.factorize(table["class"])
    matches = (
        episodes.classes[episode]
        == np.array([numbered.get(folded(spelling), -1) for spelling in spellings])[codes, None]
    )
    refuse_rows(table, ~matches.any(1), path, "{class} is not a class of episode {episode}")
    cells = query * episodes.ways + matches.argmax(1)
    repeated = pd.Index(cells * len(dataset) + photo).duplicated()
    refuse_rows(table, repeated, path, "episode {episode} already has {class} for {image}")
    given = np.full((len(queries), episodes.ways), np.nan)
    answers = np.bincount(cells)[cells]
    given.flat[cells] = np.bincount(cells, values)[cells] / answers
    for number, way in np.argwhere(np.isnan(given))[:1]:
        image = dataset.table["image"].iloc[episodes.query[asked[number], place[number]]]
        name = episodes.names[episodes.classes[asked[number], way]]
        shorter = f" If it holds only {asked[number]:,} episodes, add --episodes {asked[number]}."
        raise MetadermError(
            f"{path} has no row for episode {asked[number]}, image {image}, class "
            f"{name}. Missing in all: {np.isnan(given).sum():,}."
            + shorter
            * bool(asked[number] > episode.max())
        )
    totals = given.sum(1)[query]
    unsummed = np.abs(totals - 1) > min(ROUNDING * episodes.ways, MAX_ROUNDING) + 1e-9
    refuse_rows(
        table.assign(total=totals), unsummed, path, "the probabilities for {image} sum to {total:.4g}, not 1"
    )
    probabilities = np.zeros((*episodes.query.shape, episodes.ways))
    probabilities[asked, place] = given
    return probabilities
