"""Class probabilities for whole suites of episodes, many episodes at a time."""

from collections.abc import Iterator

import numpy as np
import torch

from metaderm.backbones.embed import dataset_features, gathered
from metaderm.compute import Compute
from metaderm.data.dataset import Dataset
from metaderm.episodes.suite import Episodes
from metaderm.learners.few_shot import FewShotModel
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
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields (episode numbers, probabilities [E, Q, W]). The sorted `rows` hold all the episodes' images."""
    rows = episodes.rows if rows is None else rows
    stored, device = (
        model.compared(dataset_features(model.encoder, dataset, rows, model.needs)),
        model.encoder.device,
    )
    labels, names = (
        torch.arange(episodes.ways, device=device).repeat(episodes.shots),
        np.array(episodes.names),
    )
    adapts_encoder = "images" in model.needs

    def solve_batch(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        queries = episodes.query[numbers][:, episodes.query[numbers[0]] >= 0]
        sides = episodes.support[numbers].reshape(len(numbers), -1), queries
        support, query = (gathered(stored, np.searchsorted(rows, side), device) for side in sides)
        task = model.task_of(support, labels, query, names[episodes.classes[numbers]].tolist())
        logits = model.logits(task)
        padded = np.zeros((len(numbers), episodes.query.shape[1], episodes.ways))
        padded[:, : queries.shape[1]] = probabilities_of(logits, (*queries.shape, episodes.ways))
        return numbers, padded

    episode_bytes = (len(labels) + episodes.query.shape[1]) * sum(part[0].nbytes for part in stored.values())
    batches = _batches(episodes, model.episodes_at_once(compute, episode_bytes, len(labels)))
    with compute.workers(len(batches) if adapts_encoder else 1) as spread:
        yield from spread(solve_batch, batches)
