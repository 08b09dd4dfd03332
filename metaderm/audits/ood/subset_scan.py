"""Subset scanning of activations with the Berk-Jones statistic (Kim et al., arXiv 2105.11160).

A p-value is held as its numerator, a whole number from 1 to M + 1 for M background images. Counting those
replaces sorting, so the scan of an image is linear in its nodes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import xlogy
from torch import Tensor

MAX_ALPHA = 0.5
GROUP_ALPHAS = 10  # thresholds that a group scan tries, in equal ratios
MAX_TURNS = 20


@dataclass(frozen=True)
class PValues:
    numerators: np.ndarray  # [images, nodes]
    denominator: int

    def __getitem__(self, images: np.ndarray) -> Self:
        return type(self)(self.numerators[images], self.denominator)


class Background:
    """One layer's activations on clean images [M, nodes], sorted for each node."""

    def __init__(self, activations: Tensor) -> None:
        self.sorted = activations.T.contiguous().sort(1).values

    def p_values(self, activations: Tensor, sides: int = 1) -> PValues:
        """(Background values at least as large + 1) / (M + 1). With 2 sides, twice the smaller tail."""
        values, size = activations.T.contiguous(), self.sorted.shape[1]
        numerators = size + 1 - torch.searchsorted(self.sorted, values, out_int32=True)
        if sides == 2:
            below = 1 + torch.searchsorted(self.sorted, values, out_int32=True, right=True)
            numerators = (2 * torch.minimum(numerators, below)).clamp(max=size + 1)
        return PValues(numerators.T.numpy(), size + 1)


def berk_jones(significant: np.ndarray, size: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """size * KL(significant / size, alpha), or 0 where no more are significant than chance gives."""
    rest = size - significant
    score = xlogy(significant, significant / (size * alpha)) + xlogy(rest, rest / (size * (1 - alpha)))
    return np.where(significant > size * alpha, score, 0)


def scan_images(p: PValues) -> np.ndarray:
    """[images] the highest score of any subset of each one's nodes: those with p <= alpha, for some alpha."""
    images, bins = len(p.numerators), p.denominator + 1
    places = p.numerators + bins * np.arange(images)[:, None]
    counts = np.bincount(places.ravel(), minlength=images * bins).reshape(images, bins)
    levels = np.arange(1, int(MAX_ALPHA * p.denominator) + 1)
    return (counts[:, levels].cumsum(1) * np.log(p.denominator / levels)).max(1, initial=0)


@dataclass(frozen=True)
class Subset:
    score: float
    images: np.ndarray  # [images] whether each is in it
    nodes: np.ndarray  # [nodes]


def scan_group(p: PValues, rng: np.random.Generator, starts: int = 5) -> Subset:
    """The most anomalous images and nodes: the best nodes for some images, then the reverse, in turn.

    Each step is exact, and their end is a local maximum. All thresholds and starts go at once.
    """
    levels = np.unique(np.geomspace(1, max(1, int(MAX_ALPHA * p.denominator)), GROUP_ALPHAS).round())
    significant = torch.as_tensor(p.numerators <= levels[:, None, None]).float()  # [alphas, images, nodes]
    alphas, count = (levels / p.denominator)[:, None, None], len(p.numerators)
    images = rng.random((len(levels), starts, count)) < 0.5
    images[:, 0] = significant.sum(2).argmax(1).numpy()[:, None] == np.arange(count)  # the oddest one alone
    images[:, 1:2] = True
    images |= ~images.any(2, keepdims=True)
    for _ in range(MAX_TURNS):
        nodes, _ = _best_side(images, significant, alphas)
        before, (images, scores) = images, _best_side(nodes, significant.mT, alphas)
        if (images == before).all():
            break
    best = np.unravel_index(scores.argmax(), scores.shape)
    return Subset(float(scores[best]), images[best], nodes[best])


def _best_side(chosen: np.ndarray, significant: Tensor, alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For rows `chosen` [A, S, R] of `significant` [A, R, C]: the best columns [A, S, C], and their score.

    They are those with at least some number of significant cells, so only such numbers are tried.
    """
    counts = (torch.as_tensor(chosen).float() @ significant).long()
    histogram = torch.zeros(*counts.shape[:2], int(counts.max()) + 1, dtype=torch.long)
    with_count: np.ndarray = histogram.scatter_add_(2, counts, torch.ones_like(counts)).numpy()[..., ::-1]
    least = np.arange(with_count.shape[2])[::-1]
    sizes = with_count.cumsum(2) * chosen.sum(2, keepdims=True)
    scores = np.where(sizes > 0, berk_jones((with_count * least).cumsum(2), sizes.clip(1), alphas), -1)
    return counts.numpy() >= least[scores.argmax(2)][..., None], scores.max(2)
