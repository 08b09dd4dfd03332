"""What training and G-convolutions are worth on three real tails: 2-way, 5 shots, `strict`, `standard`.

    python benchmarks/accuracy/from_scratch.py [--seeds 0 1 2] [--out runs/from-scratch]

The datasets are read from $METADERM_DATA. Each seed takes about 20 minutes of one core.
"""

import argparse

import numpy as np

import metaderm
from metaderm.config.settings import single
from metaderm.leaderboard.collect import grouped
from metaderm.reports.tables import as_text
from metaderm.results.exhibits import Table
from metaderm.runs.bench import LEARNERS
from metaderm.scoring.intervals import uncertainty
from metaderm.scoring.value import Value

WIDE = "plain, as many FLOPs"
WIDE_FILTERS = [32, 64, 128, 256]  # p4m's channels


def accuracies(dataset, arguments):
    """By learner and network, the accuracy of each seed."""
    settings, found = single(arguments.set), {}
    options = {"shots": 5, "seed": arguments.seeds, "out": arguments.out}
    usual = metaderm.bench(dataset, backbone="p4m,plain", settings=settings, **options)
    wide = metaderm.bench(
        dataset,
        learner="finetune",
        backbone="plain",
        settings={"filters": WIDE_FILTERS} | settings,
        **options,
    )
    for name, records in ((None, usual), (WIDE, wide)):
        scratch = [record for record in records if record.learner in (*LEARNERS, "untrained")]
        for key, seeds in grouped(scratch, lambda r, name=name: (r.learner, name or r.backbone)).items():
            found[key] = [record.accuracy for record in sorted(seeds, key=lambda record: record.seed)]
    return found


def row(name, scores, unit):
    """From scores [datasets, seeds]. The interval is over seeds alone."""
    means = scores.mean(0)
    each = [Value(value=mean, unit=unit) for mean in scores.mean(1)]
    return [name, *each, Value.within(means.mean(), uncertainty(means).half_width, unit=unit)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=["isic2018", "milk10k", "fitzpatrick17k"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", action="append", help="a setting, as for metaderm bench")
    parser.add_argument("--out", default="runs/from-scratch")
    arguments = parser.parse_args()
    each = [accuracies(metaderm.load_dataset(name), arguments) for name in arguments.datasets]
    scores = {key: np.array([found[key] for found in each]) for key in each[0]}
    gains = {
        f"{name} over untrained, p4m": scores[name, "p4m"] - scores["untrained", "p4m"] for name in LEARNERS
    }
    symmetry = {f"p4m over plain, {name}": scores[name, "p4m"] - scores[name, "plain"] for name in LEARNERS}
    gains |= symmetry | {"p4m over plain, all three": np.mean(list(symmetry.values()), 0)}
    gains[f"p4m over {WIDE}, finetune"] = scores["finetune", "p4m"] - scores["finetune", WIDE]
    rows = [row(", ".join(key), scores[key], "percent") for key in sorted(scores, key=lambda key: key[::-1])]
    rows += ["differences", *(row(name, gain, "points") for name, gain in gains.items())]
    print(
        as_text(
            Table(title="Accuracy; ± is over seeds", columns=["", *arguments.datasets, "mean"], rows=rows)
        )
    )


if __name__ == "__main__":
    main()
