"""Class probabilities for whole suites of episodes, many episodes at a time."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from metaderm.backbones.embed import StoredFeatures, dataset_features, gathered
from metaderm.compute import Compute
from metaderm.data.dataset import Dataset
from metaderm.episodes.suite import Episodes
from metaderm.learners.cases import case_probabilities, photo_episodes, pooled
from metaderm.learners.few_shot import FewShotModel
from metaderm.learners.task import Task
from metaderm.models.model import probabilities_of


def _batches(episodes: Episodes, size: int) -> list[np.ndarray]:
    """Episodes with equally many queries go together, so that no learner sees padding."""
    counts = (episodes.query >= 0).sum(1)
    alike = [np.flatnonzero(counts == count) for count in np.unique(counts)]
    return [numbers[start : start + size] for numbers in alike for start in range(0, len(numbers), size)]


def solve(
    model: FewShotModel,
    dataset: Dataset,
    episodes: Episodes,
    compute: Compute,
    rows: np.ndarray | None = None,
    attributes: np.ndarray | None = None,
    attribute_weight: float = 0,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields (episode numbers, probabilities [E, Q, W]).

    Args:
        model: Ready to be tested.
        dataset: The images.
        episodes: Of single photos, or of cases.
        compute: The device and its precision.
        rows: Sorted rows that hold all the episodes' photos.
        attributes: [len(rows), A] vectors that the learner sees beside the images.
        attribute_weight: How much they count, unless the learner `needs` them and weighs them itself.
    """
    rows, device = episodes.rows if rows is None else rows, model.encoder.device
    of_images = [need for need in model.needs if need != "attributes"]
    stored = model.compared(dataset_features(model.encoder, dataset, rows, of_images))
    score = model.logits
    if attributes is not None:
        stored["attributes"] = torch.as_tensor(attributes, device=device)
        if "attributes" not in model.needs:
            score = partial(model.logits_with_attributes, weight=attribute_weight)
    answers = partial(_answers, model, score, compute)
    if episodes.cases is None:
        yield from answers(stored, rows, episodes)
    elif all(isinstance(values, Tensor) and values.ndim == 2 for values in stored.values()):
        cases = episodes.cases[rows]
        stored = {name: pooled(values, cases) for name, values in stored.items()}
        yield from answers(stored, np.unique(cases), episodes)
    else:  # images, maps and masks have no useful mean
        for numbers, of_photos, places in photo_episodes(episodes):
            for batch, values in answers(stored, rows, of_photos):
                yield numbers[batch], case_probabilities(values, places[batch], episodes.query.shape[1])


def _answers(
    model: FewShotModel,
    score: Callable[[Task], Tensor],
    compute: Compute,
    stored: StoredFeatures,
    rows: np.ndarray,
    episodes: Episodes,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    device = model.encoder.device
    labels, names = (
        torch.arange(episodes.ways, device=device).repeat(episodes.shots),
        np.array(episodes.names),
    )
    adapts_encoder, places = "images" in model.needs, np.searchsorted(rows, np.arange(rows[-1] + 1))

    def solve_batch(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        queries = episodes.query[numbers][:, episodes.query[numbers[0]] >= 0]
        sides = episodes.support[numbers].reshape(len(numbers), -1), queries
        support, query = (gathered(stored, places[side], device) for side in sides)
        task = model.task_of(support, labels, query, names[episodes.classes[numbers]].tolist())
        logits = score(task)
        padded = np.zeros((len(numbers), episodes.query.shape[1], episodes.ways))
        padded[:, : queries.shape[1]] = probabilities_of(logits, (*queries.shape, episodes.ways))
        return numbers, padded

    episode_bytes = (len(labels) + episodes.query.shape[1]) * sum(part[0].nbytes for part in stored.values())
    batches = _batches(episodes, model.episodes_at_once(compute, episode_bytes, len(labels)))
    with compute.workers(len(batches) if adapts_encoder else 1) as spread:
        yield from spread(solve_batch, batches)
