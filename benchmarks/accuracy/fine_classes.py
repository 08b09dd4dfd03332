"""Whether training on fine classes and summing beats training on the coarse ones (Esteva et al., 2017).

    python benchmarks/accuracy/fine_classes.py [--data FOLDER] [--out runs/fine]

Three classifiers are cross-validated on the same folds of Fitzpatrick17k, and compared image by image.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import metaderm
from metaderm.config.settings import single
from metaderm.models.taxonomy.tree import taxonomy_for
from metaderm.reports.tables import as_text
from metaderm.results.exhibits import Table
from metaderm.scoring.bootstrap import bootstrapped, class_scores, confusion
from metaderm.scoring.value import Value
from metaderm.store.layout import predictions_path
from metaderm.studies.folds import components

FINE = {"max_class_size": 200}


def answers(dataset, out, depth, settings):
    """The true and the predicted class of each image at this depth, as numbers."""
    study, tree = metaderm.train_taxonomy(dataset, settings=settings, out=out), taxonomy_for(dataset)
    table = pd.read_csv(predictions_path(study.path))
    above = {node: tree.ancestor(node, depth) for node in table["class"].unique()}
    summed = table.assign(node=table["class"].map(above)).pivot_table("probability", "image", "node", "sum")
    true = summed.columns.get_indexer([tree.ancestor(label, depth) for label in dataset.table["label"]])
    return true, summed.loc[dataset.table["image"]].to_numpy().argmax(1)


def compared(dataset, out, groups, depth, settings):
    true, fine = answers(dataset, out, depth, FINE | settings)
    _, coarse = answers(dataset, out, depth, settings | {"max_class_size": len(dataset) + 1, "levels": depth})
    count = true.max() + 1

    def scores(rows):
        return [class_scores(confusion(true[rows], predicted[rows], count)) for predicted in (fine, coarse)]

    gains = bootstrapped(
        lambda rows: (pd.Series((both := scores(rows))[0]) - pd.Series(both[1])).to_dict(),
        groups,
        unit="points",
    )
    whole = scores(np.arange(len(true)))
    for name, measure in (("accuracy", "accuracy"), ("balanced accuracy", "recall")):
        yield [int(count), name, *(Value(value=scores[measure]) for scores in whole), gains[measure]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data")
    parser.add_argument("--out", type=Path, default=Path("runs/fine"))
    parser.add_argument("--set", action="append", metavar="NAME=VALUE")
    arguments = parser.parse_args()
    dataset = metaderm.load_dataset("fitzpatrick17k", arguments.data)
    groups = components(dataset, "reshots")
    settings = single(arguments.set)
    rows = [row for depth in (1, 2) for row in compared(dataset, arguments.out, groups, depth, settings)]
    columns = ["classes", "measure", "trained fine", "trained coarse", "difference"]
    print(as_text(Table(title=dataset.title, columns=columns, rows=rows)))


if __name__ == "__main__":
    main()
