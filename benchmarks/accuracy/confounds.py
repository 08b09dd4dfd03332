"""Does a learner read the lesion or the clinic? ISIC 2018's tail classes come largely from different ones.

    python benchmarks/accuracy/confounds.py DATA/isic2018 [--learner best]

Prints 2-way accuracy for each pair of classes: on the whole tail, and with the tail cut down to one
source's images, where the clinic says nothing. The head stays whole.
"""

import argparse
from dataclasses import replace
from itertools import combinations

import numpy as np

import metaderm
from metaderm.config.settings import single
from metaderm.reports.tables import aligned

MIN_LESIONS = 10  # of a class in a source


def one_source(dataset: metaderm.Dataset, source: str) -> metaderm.Dataset:
    table = dataset.table
    lesions = table[table["source"] == source].groupby("label")["group"].nunique()
    tail = tuple(name for name in dataset.tail if lesions.get(name, 0) >= MIN_LESIONS)
    rows = np.flatnonzero(
        table["label"].isin(dataset.head) | (table["label"].isin(tail) & (table["source"] == source))
    )
    kept = table.iloc[rows].reset_index(drop=True)
    return replace(dataset, table=kept, tail=tail, pictures=dataset.pictures.take(rows), mask_origins=())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--learner", default="best")
    parser.add_argument("--out", default="runs/confounds")
    parser.add_argument("--set", action="append", metavar="NAME=VALUE")
    arguments = parser.parse_args()
    whole = metaderm.load_dataset("isic2018", arguments.folder)
    tails = {"all": whole} | {
        source: one_source(whole, source) for source in sorted(set(whole.table["source"]))
    }
    rows = [["source", "pair", "lesions", "1 shot", "3 shots", "5 shots"]]
    for source, dataset in tails.items():
        if len(dataset.tail) < 2:
            continue
        settings = single(arguments.set)
        records = metaderm.bench(dataset, learner=arguments.learner, settings=settings, out=arguments.out)[:3]
        lesions = dataset.table.groupby("label")["group"].nunique()
        for (i, first), (j, second) in combinations(enumerate(records[0].per_class), 2):
            scores = [f"{100 * record.pair_accuracy[i][j]:.1f}" for record in records]
            rows.append([source, f"{first}, {second}", f"{lesions[first]}, {lesions[second]}", *scores])
    print(f"{whole.name} ({', '.join(whole.caveats) or 'complete'}), {arguments.learner}\n{aligned(rows)}")


if __name__ == "__main__":
    main()
