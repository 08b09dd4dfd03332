"""Episodes as tensors, for a training loop of your own."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from metaderm.backbones.encoder import as_images
from metaderm.data.dataset import Dataset
from metaderm.data.tables.files import write_table
from metaderm.episodes.sampler import Sampling, sample_episodes
from metaderm.episodes.suite import Episodes
from metaderm.errors import MetadermError, check_range
from metaderm.scoring.predictions import prediction_table
from metaderm.store.rows import Rows


class Episode(NamedTuple):
    """Images are floats in 0..1, and labels are ways from 0. Nothing is padded."""

    support: Tensor  # [ways * shots, 3, size, size], with the classes alternating
    support_labels: Tensor
    query: Tensor  # [queries, 3, size, size], in random order
    query_labels: Tensor
    class_names: tuple[str, ...]  # of each way


@dataclass(frozen=True, eq=False)
class EpisodeTensors(torch.utils.data.Dataset):
    """A torch dataset of `Episode`s. They can differ in length, so load it with `batch_size=None`."""

    dataset: Dataset
    episodes: Episodes
    numbers: np.ndarray  # of these episodes in the whole suite
    size: int

    @cached_property
    def _rows(self) -> np.ndarray:
        return self.episodes.rows

    @cached_property
    def _pixels(self) -> Rows:
        return self.dataset.pixels(self.size, self._rows)

    def __getstate__(self) -> dict[str, Any]:
        # A worker maps the cache itself; pickling would copy it.
        return {name: value for name, value in vars(self).items() if name != "_pixels"}

    def __len__(self) -> int:
        return len(self.episodes)

    def __iter__(self) -> Iterator[Episode]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, number: int) -> Episode:
        episodes, real = self.episodes, self.episodes.query[number] >= 0
        support, query = (
            as_images(self._pixels[np.searchsorted(self._rows, rows)]).contiguous()
            for rows in (episodes.support[number].ravel(), episodes.query[number, real])
        )
        names = tuple(episodes.names[place] for place in episodes.classes[number])
        labels = torch.arange(episodes.ways).repeat(episodes.shots)
        return Episode(support, labels, query, torch.as_tensor(episodes.target[number, real]), names)

    def write_predictions(self, probabilities: Iterable[Tensor | np.ndarray], path: str | Path) -> None:
        """Write the table that `score_predictions` reads.

        Args:
            probabilities: [queries, ways] for each episode, in order.
            path: A CSV file.
        """
        episodes, given = (
            self.episodes,
            [torch.as_tensor(each).detach().cpu().double() for each in probabilities],
        )
        real = episodes.query >= 0
        if [tuple(each.shape) for each in given] != [(count, episodes.ways) for count in real.sum(1)]:
            raise MetadermError(f"Give probabilities [queries, ways] for each of the {len(self):,} episodes.")
        padded = np.zeros((*real.shape, episodes.ways))
        padded[real] = torch.cat(given).numpy()
        table = prediction_table(self.dataset, episodes, padded)
        write_table(table.assign(episode=self.numbers[table["episode"]]), Path(path))


def episode_tensors(
    dataset: Dataset,
    sampling: Sampling | None = None,
    *,
    episodes: int = 600,
    training: Sampling | None = None,
    training_episodes: int = 1000,
    size: int = 64,
    fold: int = 0,
) -> tuple[EpisodeTensors, EpisodeTensors]:
    """Episodes to train on, and those that `bench` tests on.

    They come as a pair because the held-out images decide what may be trained on. No training episode holds
    an image of the tail or of the held-out classes, nor any other image of their lesions or patients.

    Args:
        dataset: From `load_dataset`.
        sampling: Of the held-out episodes. With `split="validation"` they are of validation classes.
        episodes: How many held-out episodes the suite has.
        training: Of the training episodes. By default the same ways, shots and queries; its `episode_seed`
            draws other ones.
        training_episodes: How many of those to draw.
        size: The side of the images.
        fold: Where validation classes are taken from the head in turn, which turn. Each has its own
            training images, and its share of the episodes.
    """
    check_range("size", size, 8, 1024)
    sampling = sampling or Sampling()
    if "case" in (sampling.unit, (training or sampling).unit):
        raise MetadermError("These tensors hold single photos. For cases, see sample_episodes(...).photos.")
    suite = sample_episodes(dataset, sampling, episodes)
    check_range("fold", fold, 0, len(suite.folds) - 1)
    head = dataset.take(suite.folds[fold].train)
    # To the sampler, the classes to draw from are the tail.
    head = replace(head, head=(), tail=head.head, validation=())
    usual = replace(sampling, protocol="strict" if sampling.protocol == "strict" else "imagewise")
    drawn = sample_episodes(
        head, replace(training or usual, split="test", with_head=False), training_episodes
    )
    numbers = np.flatnonzero(suite.fold == fold)
    held_out = EpisodeTensors(dataset, suite[numbers], numbers, size)
    return EpisodeTensors(head, drawn, np.arange(len(drawn)), size), held_out
