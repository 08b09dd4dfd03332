"""The paper's claims, each as a difference between cells of its grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from metaderm.exhibits import Value
from metaderm.leaderboard.collect import grouped
from metaderm.runs.record import Record
from metaderm.scoring.intervals import Uncertainty, uncertainty
from metaderm.scoring.paired import LEVEL, Sample, combined, holm, mean_of, p_values

Cells = Callable[[Record], bool]
# The cells that are said to be better, and those that they are compared with.
CLAIMS: dict[str, tuple[Cells, Cells]] = {
    "G-convolutions beat plain ones": (lambda r: r.backbone == "p4m", lambda r: r.backbone == "plain"),
    "Meta-learning beats fine-tuning": (lambda r: r.learner != "finetune", lambda r: r.learner == "finetune"),
    "Reptile beats ProtoNet from 3 shots": (
        lambda r: r.learner == "reptile" and r.shots >= 3,
        lambda r: r.learner == "protonet" and r.shots >= 3,
    ),
    "More shots help (5 against 1)": (lambda r: r.shots == 5, lambda r: r.shots == 1),
}


@dataclass(frozen=True)
class Verdict:
    dataset: str
    claim: str
    difference: Value
    p: float  # after correction for all the claims tested
    verdict: str


def over_seeds(samples: Sequence[Sample]) -> tuple[float, Uncertainty]:
    """The mean of one sample for each seed. Seeds redraw training and episodes, but share the lesions."""
    means, terms = np.array([own.mean for own in samples]), np.mean([own.terms for own in samples], 0)
    if len(samples) == 1:
        return samples[0].mean, samples[0].uncertainty
    return float(means.mean()), uncertainty(means) + uncertainty(np.zeros(samples[0].values.shape), terms)


def _difference(records: Sequence[Record], better: Cells, worse: Cells) -> tuple[float, Uncertainty]:
    return over_seeds(
        [
            combined(mean_of([*filter(better, own)]) + mean_of([*filter(worse, own)], -1))
            for own in grouped(records, lambda record: record.seed).values()
        ]
    )


def judge_claims(records: Sequence[Record]) -> list[Verdict]:
    """On the 2-way results. One seed says nothing of the luck of training, so it decides nothing."""
    datasets = grouped((record for record in records if record.ways == 2), lambda record: record.dataset)
    tested = {
        (name, claim): _difference(own, *CLAIMS[claim]) for name, own in datasets.items() for claim in CLAIMS
    }
    adjusted = holm([float(p_values(*own)) for own in tested.values()])
    several, verdicts = len({record.seed for record in records}) > 1, []
    for ((name, claim), (mean, spread)), p in zip(tested.items(), adjusted, strict=True):
        verdict = "undecided" if p >= LEVEL or not several else "supported" if mean > 0 else "contradicted"
        verdicts.append(
            Verdict(name, claim, Value.within(mean, spread.half_width, unit="points"), p, verdict)
        )
    return verdicts
