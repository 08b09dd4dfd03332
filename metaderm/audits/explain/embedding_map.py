"""A t-SNE map of embeddings, and whether its colours cluster in the embeddings themselves."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.neighbors import NearestNeighbors

from metaderm.audits.attributes import ITA, Bins, attribute_bins
from metaderm.audits.skin_tone.colour import skin_colours
from metaderm.data.dataset import Dataset
from metaderm.results.exhibits import Chart, Series, Table
from metaderm.scoring.value import Value

MIN_POINTS = 5
COMPONENTS = 50
MAX_COLOURS = 30
RANGES = 4  # that numbers are cut into
MIN_SHARED = 10  # groups that a value needs to be named among many: a rarer one might name a patient


def colour_names(bins: Bins) -> pd.Categorical:
    """What the legend calls each image. Past its limit, the smallest bins are pooled."""
    names = pd.Series(bins.names, dtype=object)
    kept = names[names != ""].value_counts().index[:MAX_COLOURS]
    names = names.where(names.isin(kept), np.where(names == "", "(missing)", "(other)"))
    order = dict.fromkeys([*bins.order, "(other)", "(missing)"])
    return pd.Categorical(names, list(order)).remove_unused_categories()


def attribute_colours(dataset: Dataset, rows: np.ndarray, attribute: str) -> pd.Categorical:
    """Bins come from the whole dataset: a small sample would not show that a column names patients."""
    if attribute == ITA:
        return colour_names(Bins(ITA, np.array(skin_colours(dataset, rows)["tone"], str)))
    bins = attribute_bins(dataset, np.arange(len(dataset)), attribute, RANGES, MIN_SHARED)
    return colour_names(replace(bins, names=bins.names[rows]))


def layout(embeddings: np.ndarray, perplexity: float, seed: int) -> np.ndarray:
    """[N, D] to [N, 2]."""
    if not np.ptp(embeddings, axis=0).any():
        return np.zeros((len(embeddings), 2))
    if min(embeddings.shape) > COMPONENTS:
        embeddings = PCA(COMPONENTS, random_state=seed).fit_transform(embeddings)
    perplexity = min(perplexity, (len(embeddings) - 1) / 3)
    start = "pca" if embeddings.shape[1] > 1 else "random"
    return TSNE(perplexity=perplexity, init=start, random_state=seed).fit_transform(embeddings)


def map_chart(points: np.ndarray, colours: pd.Categorical, by: str, title: str) -> Chart:
    series = []
    for name in colours.categories:
        x, y = points[colours == name].astype(float).round(2).T.tolist()
        series.append(Series(name=name, x=x, y=y))
    return Chart(
        title=f"t-SNE by {by}: {title}",
        style="points",
        x_label="t-SNE 1",
        y_label="t-SNE 2",
        series=series,
        percent=False,
    )


def neighbour_table(embeddings: np.ndarray, colourings: dict[str, pd.Categorical]) -> Table:
    """t-SNE can invent clusters and hide them. This is measured before it."""
    nearest = NearestNeighbors(n_neighbors=1).fit(embeddings).kneighbors(return_distance=False)[:, 0]
    table = Table(
        title="Nearest neighbours in the embedding",
        columns=["coloured by", "same colour", "by chance"],
        notes=[f"Percent of the map's {len(nearest):,} images whose nearest other image has their colour."],
    )
    for by, colours in colourings.items():
        counts = np.bincount(colours.codes)
        chance = (counts * (counts - 1)).sum() / (len(nearest) * (len(nearest) - 1))
        same = (colours.codes == colours.codes[nearest]).mean()
        table.rows.append([by, Value(value=same), Value(value=chance)])
    return table
