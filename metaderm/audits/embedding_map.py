"""A t-SNE map of embeddings, and whether its colours cluster in the embeddings themselves."""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.neighbors import NearestNeighbors

from metaderm.data.dataset import Dataset
from metaderm.data.names import folded
from metaderm.errors import unknown
from metaderm.exhibits import Chart, Series, Table, Value

MIN_POINTS = 5
COMPONENTS = 50
MAX_COLOURS = 30
MAX_NUMBERS = 9  # an attribute with more different numbers is cut at its quartiles
MIN_SHARED = 3  # a rarer value of an attribute might name a patient or a file


def find_attribute(dataset: Dataset, name: str) -> str:
    """`class`, `part` or an attribute, as the dataset spells it."""
    known = {folded(own): own for own in ("part", *dataset.attributes)} | {"class": "class", "label": "class"}
    if folded(name) not in known:
        raise unknown(f"--by for {dataset.name}:", name, set(known.values()))
    return known[folded(name)]


def colour_names(column: pd.Series, attribute: bool = True) -> pd.Categorical:
    """What the legend calls each value. Rare ones are pooled."""
    text = column.astype(object).fillna("").astype(str).reset_index(drop=True)
    numbers = pd.to_numeric(text, errors="coerce").replace([np.inf, -np.inf], np.nan)
    if attribute and numbers.nunique() > MAX_NUMBERS and numbers.notna().sum() > (text != "").sum() / 2:
        ranges = numbers.groupby(pd.qcut(numbers, 4, duplicates="drop"), observed=True)
        for _, own in ranges:
            text[own.index] = f"{own.min():g} to {own.max():g}"
    counts = text[text != ""].value_counts()
    kept = counts.index[counts >= (MIN_SHARED if attribute else 1)][:MAX_COLOURS]
    text = text.where(text.isin(kept), np.where(text == "", "(missing)", "(other)"))
    least = numbers.groupby(text).min().fillna(np.inf)
    return pd.Categorical(text, sorted(set(text), key=lambda name: (name not in kept, least[name], name)))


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
        rows=[],
        notes=[f"Percent of the map's {len(nearest):,} images whose nearest other image has their colour."],
    )
    for by, colours in colourings.items():
        counts = np.bincount(colours.codes)
        chance = (counts * (counts - 1)).sum() / (len(nearest) * (len(nearest) - 1))
        table.rows.append(
            [by, Value(value=(colours.codes == colours.codes[nearest]).mean()), Value(value=chance)]
        )
    return table
