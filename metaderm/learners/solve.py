"""Class probabilities for whole suites of episodes, many episodes at a time."""

import threading
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from metaderm.backbones.encoder import as_images
from metaderm.compute import Compute
from metaderm.episodes.suite import Episodes
from metaderm.errors import MetadermError
from metaderm.learners.adaptive import AdaptiveLearner
from metaderm.learners.base import Learner
from metaderm.learners.prepared import Prepared
from metaderm.learners.task import Task
from metaderm.store.rows import Rows
from metaderm.training.adapt import run

CPU_BATCH_BYTES = 8 << 20  # stays in the cache
QUERY_PIXELS = 32 * 64 * 64  # that a CPU takes through a network at once


def _labels(episodes: Episodes, compute: Compute) -> Tensor:
    return torch.arange(episodes.ways, device=compute.device).repeat(episodes.shots)


def _batches(episodes: Episodes, size: int) -> list[np.ndarray]:
    """Episodes with equally many queries go together, so that no learner sees padding."""
    counts = (episodes.query >= 0).sum(1)
    alike = [np.flatnonzero(counts == count) for count in np.unique(counts)]
    return [numbers[start : start + size] for numbers in alike for start in range(0, len(numbers), size)]


def _images_of(episodes: Episodes, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    query = episodes.query[numbers]
    return episodes.support[numbers].reshape(len(numbers), -1), query[:, query[0] >= 0]


def probabilities_of(logits: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    """The softmax of a learner's scores, after checking them."""
    if tuple(logits.shape) != shape:
        raise MetadermError(f"The learner's scores have shape {list(logits.shape)}, not {list(shape)}.")
    # In double precision, since saturated probabilities would tie in the AUC.
    probabilities = logits.detach().cpu().double().softmax(-1).numpy()
    if not np.isfinite(probabilities).all():
        raise MetadermError("The learner's scores are not finite. If it adapts weights, lower adapt_lr.")
    return probabilities


def _padded(logits: Tensor, query: np.ndarray, episodes: Episodes) -> np.ndarray:
    padded = np.zeros((len(query), episodes.query.shape[1], episodes.ways))
    padded[:, : query.shape[1]] = probabilities_of(logits, (*query.shape, episodes.ways))
    return padded


def _extra(values: np.ndarray, compute: Compute) -> Tensor:
    tensor = torch.as_tensor(values, device=compute.device)
    return tensor / 255 if tensor.dtype == torch.uint8 else tensor


def solve_by_head(
    learner: Learner,
    embeddings: Tensor,
    episodes: Episodes,
    compute: Compute,
    extras: Mapping[str, Rows] = {},
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields (episode numbers, probabilities [E, Q, W]). The episodes' images index `embeddings` [N, D]."""
    labels, names = _labels(episodes, compute), np.array(episodes.names, object)
    image_bytes = embeddings[0].nbytes + sum(rows[0].nbytes for rows in extras.values())
    episode_bytes = (len(labels) + episodes.query.shape[1]) * image_bytes
    budget = CPU_BATCH_BYTES if compute.kind == "cpu" else compute.free_bytes() // 8
    for numbers in _batches(episodes, max(1, budget // episode_bytes)):
        sides = _images_of(episodes, numbers)
        support, query = (
            torch.embedding(embeddings, torch.as_tensor(s, device=compute.device)) for s in sides
        )
        asked = {name: tuple(_extra(rows[side], compute) for side in sides) for name, rows in extras.items()}
        task = Task(support, labels, query, episodes.ways, names[episodes.classes[numbers]].tolist(), asked)
        yield numbers, _padded(learner.logits(task), sides[1], episodes)


def solve_by_adapting(
    prepared: Prepared,
    inputs: Rows | Tensor,
    episodes: Episodes,
    compute: Compute,
    together: int | None = None,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """As `solve_by_head`, from pixels if the encoder adapts, else from embeddings.

    `together` episodes adapt at once; by default as many as pay on this device.
    """
    learner, labels, local = prepared.learner, _labels(episodes, compute), threading.local()
    assert isinstance(learner, AdaptiveLearner)
    encoder = prepared.encoder if prepared.adapts_encoder else None
    moments = prepared.moments(episodes.ways)
    fetch = (
        partial(as_images, device=compute.device)
        if encoder
        else partial(torch.as_tensor, device=compute.device)
    )
    if encoder is None:
        together, step = together or 64, episodes.query.shape[1]
    elif compute.kind == "cpu":
        together, step = together or 1, max(1, QUERY_PIXELS // encoder.backbone.size**2)
    else:
        together, step = (
            together or max(1, compute.free_bytes() // encoder.training_bytes(len(labels))),
            len(labels),
        )

    def solve(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not hasattr(local, "network"):  # running with other weights is not safe on a shared module
            local.network = prepared.classifier(episodes.ways)
        network = local.network
        support, query = _images_of(episodes, numbers)
        with compute.autocast():
            state = learner.fit(network, fetch(inputs[support]), labels, moments)
            with torch.no_grad():
                parts = np.split(query, range(step, query.shape[1], step), axis=1)
                logits = torch.cat([run(network, state, fetch(inputs[part])) for part in parts], 1)
        return numbers, _padded(logits, query, episodes)

    batches = _batches(episodes, together)
    with compute.workers(len(batches)) as spread:
        yield from spread(solve, batches)
