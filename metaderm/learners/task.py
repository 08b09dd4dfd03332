"""What a learner sees of a batch of episodes. Query labels are not in it."""

from dataclasses import dataclass, field, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Task:
    """E episodes with S support images, Q queries and W ways. Classes may have unequal numbers of images.

    Args:
        support: The labelled images' embeddings [E, S, D].
        labels: Their ways [S], from 0 and the same in every episode.
        query: The embeddings [E, Q, D] of the images to classify.
        ways: The number of classes.
        class_names: For each episode, the names of its W classes.
        extras: What the learner `needs`, as (support, query): "maps" [E, N, C, H, W],
            "masks" [E, N, size, size], "attributes" [E, N, A], and "names" [E, N, W], which is each
            image's similarity to each class's name.
    """

    support: Tensor
    labels: Tensor
    query: Tensor
    ways: int
    class_names: list[list[str]] = field(default_factory=list)
    extras: dict[str, tuple[Tensor, ...]] = field(default_factory=dict)

    @property
    def members(self) -> Tensor:
        """[W, S]: 1 where a support image is of a way."""
        return (torch.arange(self.ways, device=self.labels.device)[:, None] == self.labels).to(
            self.support.dtype
        )

    @property
    def prototypes(self) -> Tensor:
        """[E, W, D]: each class's mean."""
        return F.normalize(self.members, p=1, dim=1) @ self.support

    def of(self, extra: str) -> Self:
        """The same episodes, with one of the `extras` in place of the embeddings."""
        support, query = self.extras[extra]
        return replace(self, support=support, query=query)


def squared_distances(left: Tensor, right: Tensor) -> Tensor:
    """[E, N, D] and [E, M, D] to [E, N, M]."""
    of_left, of_right = (torch.linalg.vector_norm(side, dim=-1).square() for side in (left, right))
    return of_left.unsqueeze(-1) - 2 * (right @ left.mT).mT + of_right.unsqueeze(-2)


def cosines(left: Tensor, right: Tensor) -> Tensor:
    """[E, N, D] and [E, M, D] to [E, N, M]."""
    return F.normalize(left, dim=-1) @ F.normalize(right, dim=-1).mT
