"""95% intervals that allow for episodes reusing the same few lesions.

The usual interval over episodes measures only how well this dataset was sampled. The group interval also
covers the luck of which lesions are in it. It adds up the squares of three kinds of effect on the mean:

- A group's effect as a query, which episodes measure well.
- Its effect as support, which they measure badly. This is taken from what the classes and queries leave
  unexplained, and is shrunk the more, the fewer episodes the group supported.
- The effects of combinations of groups. These cannot be measured one by one, so they get a fixed share of
  the unexplained variance. They matter where the shots are a large part of a class.

The constants were chosen with benchmarks/accuracy/coverage.py.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from metaderm.episodes.suite import Episodes
from metaderm.scoring.cells import Cells
from metaderm.scoring.metrics import PerEpisode

MIN_FREEDOM = 10
# Of the unexplained variance: what single support groups are expected to cause at one shot, which falls with
# the root of the shots, and what is allowed for combinations of groups.
SUPPORT_SHARE, JOINT_SHARE = 0.75, 0.2
JOINT_TERMS = 100
# A short run on few groups may miss a telling one, so their effects count more. Beyond these, less so.
MARGIN, FEW_EPISODES, FEW_GROUPS = 0.25, 100, 30


def variance_terms(metric: PerEpisode, episodes: Episodes, cells: Cells) -> np.ndarray:
    """[2, G + JOINT_TERMS]: two rows whose products sum to the mean's variance over the choice of groups.

    The rows are each effect plus and minus a sample of its noise, so their product is free of that noise.
    Terms are linear in the metric: those of a paired difference are the difference of the terms.
    """
    count, classes, real = len(episodes), cells.classes, episodes.target >= 0
    as_query, noise, asked = _query_effects(metric, episodes, cells)
    # A cell that was asked once or twice would explain its own episodes too well.
    explained = metric.weights[real] * (as_query * asked / (asked + 0.5))[cells.query]
    residuals = _without_class_effects(metric.values - np.bincount(np.nonzero(real)[0], explained), episodes)
    as_support = _support_effects(residuals, episodes, cells)

    # How far the mean moves with each cell's two effects.
    class_weights = np.bincount(classes[cells.query], metric.weights[real])[classes]
    class_weights /= np.bincount(episodes.classes.ravel())[classes]
    query_weights = cells.class_rates[classes] * class_weights * cells.query_shares
    support_weights = cells.class_rates[classes] * episodes.shots * cells.support_shares
    lost = -(query_weights * as_query + support_weights * as_support)  # by deleting the group

    sizes = cells.class_sums(np.ones(len(classes)))
    margin = MARGIN * min(1, FEW_EPISODES / count) * min(1, FEW_GROUPS / len(classes)) ** 0.5
    scale = (1 + margin) * np.sqrt(sizes / (sizes - 1).clip(1))
    rows = [scale * (lost + sign * query_weights * noise) for sign in (1, -1)]
    joint = np.bincount(np.arange(count) % JOINT_TERMS, residuals, JOINT_TERMS)
    joint *= np.sqrt(JOINT_SHARE * (support_weights**2).sum() / max(episodes.support.size, 1))
    return np.stack([np.append(np.bincount(cells.groups, row, cells.group_count), joint) for row in rows])


def _support_effects(residuals: np.ndarray, episodes: Episodes, cells: Cells) -> np.ndarray:
    """[N]: how much better an episode goes with a cell in its support set than with another of its class."""
    images = episodes.shots * episodes.ways
    totals = np.bincount(cells.support.ravel(), residuals.repeat(images), len(cells.classes))
    totals = totals - cells.support_shares * cells.class_sums(totals)
    supported = np.bincount(episodes.classes.ravel())[cells.classes] * episodes.shots * cells.support_shares
    # The root of the usual shrinkage, which keeps the effects' sum of squares right on average.
    noise_over_signal = images * np.sqrt(episodes.shots) / SUPPORT_SHARE
    return totals / np.sqrt(supported * (supported + noise_over_signal)).clip(1e-12)


def _query_effects(
    metric: PerEpisode, episodes: Episodes, cells: Cells
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[N] each: a cell's score as a query less its class's, a sample of that figure's noise, its queries."""
    real, total = episodes.target >= 0, len(cells.classes)
    classes, way = cells.classes[cells.query], np.nonzero(real)[0] * episodes.ways + episodes.target[real]
    scores = metric.scores[real] - _means(classes, metric.scores[real])[classes]
    # The other queries of a way show how hard its support set made it. A lone query has only the class mean.
    queries = np.bincount(way)[way]
    contrasts = scores - (np.bincount(way, scores)[way] - scores) / queries
    # An easy query has harder companions, which exaggerates its contrast.
    others = (np.bincount(cells.classes, cells.query_shares > 0) - 1).clip(1)
    contrasts /= (1 + _means(classes, 1 - 1 / queries) / others)[classes]
    effects = _means(cells.query, contrasts, total)
    signs = np.empty(len(way))
    order = np.argsort(cells.query.astype(np.min_scalar_type(total)), kind="stable")  # far faster in 16 bits
    signs[order[0::2]], signs[order[1::2]] = 1, -1
    noise = _means(cells.query, signs * (contrasts - effects[cells.query]), total)
    effects -= cells.class_sums(effects * cells.query_shares)
    return effects, noise, np.bincount(cells.query, minlength=total)


def _means(labels: np.ndarray, values: np.ndarray, count: int = 0) -> np.ndarray:
    return np.bincount(labels, values, count) / np.bincount(labels, minlength=count).clip(1)


def _without_class_effects(values: np.ndarray, episodes: Episodes) -> np.ndarray:
    """[E]: the residuals of a ridge regression on which classes each episode has."""
    from scipy.sparse import csr_array  # slow to import, and reading records does not need it
    from scipy.sparse.linalg import lsqr

    places = episodes.classes.ravel()
    design = csr_array((np.ones(len(places)), (np.arange(len(values)).repeat(episodes.ways), places)))
    values = values - values.mean()
    residuals = values - design @ lsqr(design, values, damp=1.5, atol=1e-12, btol=1e-12, iter_lim=200)[0]
    return residuals - residuals.mean()


@dataclass(frozen=True)
class Uncertainty:
    """The estimated variance of a mean, and that estimate's degrees of freedom. Arrays stand for several."""

    variance: np.ndarray
    freedom: np.ndarray

    def __add__(self, other: "Uncertainty") -> "Uncertainty":
        """Of independent sources (Satterthwaite, 1946)."""
        total = self.variance + other.variance
        noise = self.variance**2 / self.freedom + other.variance**2 / other.freedom
        return Uncertainty(total, np.maximum(total**2 / np.maximum(noise, 1e-300), 1))

    @property
    def half_width(self) -> float:
        """Of the 95% interval. A metric lies in 0..1, so it is at most 1."""
        return min(1.0, float(stdtrit(self.freedom, 0.975) * np.sqrt(self.variance)))


def uncertainty(values: np.ndarray, terms: np.ndarray | None = None) -> Uncertainty:
    """Of the mean of values [..., E]: the usual one, or with `terms` [..., 2, T] the one over groups too."""
    if (count := values.shape[-1]) < 2:
        return Uncertainty(np.ones(values.shape[:-1]), np.ones(values.shape[:-1]))
    usual = values.var(-1, ddof=1) / count
    if terms is None:
        return Uncertainty(usual, np.full_like(usual, count - 1))
    products = terms[..., 0, :] * terms[..., 1, :]
    variance = usual + products.sum(-1).clip(0)
    # Where a few groups of small classes make up the variance, it is itself uncertain.
    noise = usual**2 / (count - 1) + (products**2).sum(-1) / 2
    freedom = np.maximum(variance**2 / np.maximum(noise, 1e-300), min(MIN_FREEDOM, count - 1))
    return Uncertainty(variance, freedom)
