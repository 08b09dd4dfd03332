"""How the defaults of `train taxonomy`'s head were chosen.

    python benchmarks/accuracy/taxonomy_settings.py [SETTINGS...]

Each argument is one candidate, such as "hidden=512 steps=1500". It is scored on head classes alone, and
without the first of the five folds: each of two others is predicted from the remaining three.
"""

import sys

import numpy as np

import metaderm
from metaderm.backbones.resolve import resolve_backbone
from metaderm.compute import local_compute
from metaderm.config.settings import configure, preset_settings, single
from metaderm.models.taxonomy.model import TaxonomyModel
from metaderm.models.taxonomy.recipe import TaxonomyTraining
from metaderm.models.taxonomy.tree import taxonomy_for
from metaderm.scoring.bootstrap import area_under_curve, class_scores, confusion
from metaderm.studies.folds import components, deal_folds

PRESET = preset_settings("standard", "taxonomy")
CANDIDATES = [
    "",
    "weight_decay=0.5 steps=1500",
    "weight_decay=2 steps=1500 ridge=0.01",
    "hidden=0",
    "hidden=0 weight_decay=0.5 steps=1500",
    "hidden=0 ridge=0.001 steps=1500",
]


def scorer(name):
    whole = metaderm.load_dataset(name)
    folds = deal_folds(whole.table["label"].to_numpy(), components(whole, "reshots"), PRESET["folds"], 0)
    rows = np.flatnonzero(whole.table["label"].isin(whole.head) & (folds > 0))
    dataset, folds, body = whole.take(rows), folds[rows], resolve_backbone(PRESET["backbone"], [PRESET])
    tree = taxonomy_for(dataset)

    def score(settings):
        """Balanced accuracy over the labels, and the AUC for malignancy."""
        recipe, found = configure(TaxonomyTraining(), settings | {"max_class_size": 1}), []
        design = TaxonomyModel.design(body, recipe, tree, dataset, 0).to(local_compute().device)
        malignant = np.array([tree.is_malignant(node) for node in design.fine])
        for fold in (1, 2):
            model, held = design.refit(dataset, np.flatnonzero(folds != fold)), np.flatnonzero(folds == fold)
            fine, true = (
                model.fine_probabilities(model.read_rows(dataset, held)),
                model.fine_targets(dataset),
            )
            recall = class_scores(confusion(true[held], fine.argmax(1), len(design.fine)))["recall"]
            found.append((recall, area_under_curve(fine @ malignant, malignant[true[held]])))
        return np.mean(found, 0)

    return score


if __name__ == "__main__":
    scorers = [scorer(name) for name in ("isic2018", "fitzpatrick17k")]
    print("ISIC: balanced accuracy, AUC; Fitzpatrick17k: the same; their mean; settings")
    for candidate in sys.argv[1:] or CANDIDATES:
        scores = 100 * np.concatenate([scorer(single(candidate.split())) for scorer in scorers])
        print(
            *(f"{score:.1f}" for score in [*scores, scores.mean()]), candidate or "the defaults", flush=True
        )
