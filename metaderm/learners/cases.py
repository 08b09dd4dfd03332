"""From the photos of a case to one shot or query."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from metaderm.episodes.suite import Episodes


def pooled(vectors: Tensor, cases: np.ndarray) -> Tensor:
    """One vector for each case [C, D], in the order of `np.unique(cases)`.

    It is the mean of the case's photos, at their mean length. A lone photo stays as it is, and a case of
    several is not taken for a fainter one.

    Args:
        vectors: [N, D] embeddings of photos, best taken after whitening.
        cases: [N] a number or a name for each photo's case.
    """
    names, numbers = np.unique(cases, return_inverse=True)
    photos = torch.cat([vectors, vectors.norm(dim=1, keepdim=True), torch.ones_like(vectors[:, :1])], 1)
    places = (torch.as_tensor(numbers, device=vectors.device),)
    sums = photos.new_zeros(len(names), photos.shape[1]).index_put(places, photos, accumulate=True)
    return F.normalize(sums[:, :-2], dim=1) * sums[:, -2:-1] / sums[:, -1:]


def photo_episodes(episodes: Episodes) -> Iterator[tuple[np.ndarray, Episodes, np.ndarray]]:
    """Episodes of cases as episodes of their photos, for learners that read more than vectors.

    A support case with fewer photos than another repeats them, so that the cases weigh alike. Yields episode
    numbers, those episodes, and for each of their photo queries [E, Q'] the place of its case, or -1.
    """
    counts = np.bincount(episodes.photos(episodes.support.ravel())[0]).reshape(episodes.support.shape)
    most = counts.max((1, 2))
    for copies in np.unique(most):
        numbers = np.flatnonzero(most == copies)
        chosen, sizes = episodes[numbers], counts[numbers][:, None]
        firsts = (sizes.cumsum() - sizes.ravel()).reshape(sizes.shape)
        support = chosen.photos(chosen.support.ravel())[1][firsts + np.arange(copies)[:, None, None] % sizes]
        episode, place = np.nonzero(chosen.query >= 0)
        owners, photos = chosen.photos(chosen.query[episode, place])
        episode, place = episode[owners], place[owners]
        column = np.arange(len(episode)) - np.searchsorted(episode, episode)
        query, places = np.full((2, len(numbers), column.max() + 1), -1)
        query[episode, column], places[episode, column] = photos, place
        target = np.where(places >= 0, np.take_along_axis(chosen.target, places, 1), -1)
        support = support.reshape(len(numbers), -1, episodes.ways)
        yield numbers, replace(chosen, support=support, query=query, target=target, cases=None), places


def case_probabilities(probabilities: np.ndarray, places: np.ndarray, width: int) -> np.ndarray:
    """[E, width, W]: the softmax of the mean of each case's photos' logits.

    Args:
        probabilities: [E, Q', W] of the photos.
        places: [E, Q'] from `photo_episodes`.
        width: The queries of an episode of cases, with its padding.
    """
    members = (places[:, None] == np.arange(width)[:, None]).astype(float)
    photos = members.sum(2, keepdims=True)
    odds = np.exp(members @ np.log(probabilities.clip(1e-300)) / photos.clip(1))
    return np.asarray(odds / odds.sum(2, keepdims=True) * (photos > 0))
