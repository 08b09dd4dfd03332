"""The paper's claims, each as a difference between cells of its grid."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from metaderm.leaderboard.collect import grouped
from metaderm.reproduce.grid import METHOD_OF, VERSIONS
from metaderm.results.record import Record
from metaderm.scoring.intervals import Uncertainty, uncertainty
from metaderm.scoring.paired import LEVEL, Sample, combined, holm, mean_of, p_values
from metaderm.scoring.value import Value

Cells = Callable[[Record], bool]
# The cells that are said to be better, and those that they are compared with.
CLAIMS: dict[str, tuple[Cells, Cells]] = {
    "G-convolutions beat plain ones": (lambda r: r.backbone == "p4m", lambda r: r.backbone == "plain"),
    "Meta-learning beats fine-tuning": (
        lambda r: METHOD_OF[r.learner] != "finetune",
        lambda r: METHOD_OF[r.learner] == "finetune",
    ),
    "Reptile beats ProtoNet from 3 shots": (
        lambda r: METHOD_OF[r.learner] == "reptile" and r.shots >= 3,
        lambda r: METHOD_OF[r.learner] == "protonet" and r.shots >= 3,
    ),
    "More shots help (5 against 1)": (lambda r: r.shots == 5, lambda r: r.shots == 1),
}


@dataclass(frozen=True)
class Verdict:
    dataset: str
    version: str
    claim: str
    difference: Value
    p: Value  # after correction for the number of claims
    verdict: str


def over_seeds(samples: Sequence[Sample]) -> tuple[float, Uncertainty]:
    """The mean of one sample for each seed. Seeds redraw training and episodes, but share the lesions."""
    means, terms = np.array([one.mean for one in samples]), np.mean([one.terms for one in samples], 0)
    if len(samples) == 1:
        return samples[0].mean, samples[0].uncertainty
    return float(means.mean()), uncertainty(means) + uncertainty(np.zeros(samples[0].values.shape), terms)


def _difference(records: Sequence[Record], better: Cells, worse: Cells) -> tuple[float, Uncertainty]:
    seeds = grouped(records, lambda record: record.seed).values()
    sums = [mean_of([*filter(better, cells)]) + mean_of([*filter(worse, cells)], -1) for cells in seeds]
    return over_seeds([combined(terms) for terms in sums])


def judge_claims(records: Sequence[Record]) -> list[Verdict]:
    """On the 2-way results. One seed says nothing of the luck of training, so it decides nothing."""
    datasets = grouped((record for record in records if record.ways == 2), lambda record: record.dataset)
    several, verdicts = len({record.seed for record in records}) > 1, []
    for (name, results), (version, learners) in itertools.product(datasets.items(), VERSIONS.items()):
        cells = [record for record in results if record.learner in learners.values()]
        tested = {claim: _difference(cells, *sides) for claim, sides in CLAIMS.items()}
        adjusted = holm([float(p_values(*difference)) for difference in tested.values()])
        for (claim, (mean, spread)), p in zip(tested.items(), adjusted, strict=True):
            sign = "supported" if mean > 0 else "contradicted"
            verdict = "undecided" if p >= LEVEL or not several else sign
            figures = Value.within(mean, spread.half_width, unit="points"), Value(value=p).as_number(3)
            verdicts.append(Verdict(name, version, claim, *figures, verdict))
    return verdicts
