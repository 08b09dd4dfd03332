"""`metaderm train taxonomy`: cross-validate a taxonomy classifier, then train it on all images."""

import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from metaderm.classifiers.files import held_out_path, trained_once, write_held_out
from metaderm.classifiers.folds import components, deal_folds
from metaderm.classifiers.taxonomy.model import TaxonomyClassifier, describe
from metaderm.classifiers.taxonomy.recipe import PLAIN_NETWORKS, PRESETS, WHOLE_NETWORK, TaxonomyTraining
from metaderm.classifiers.taxonomy.scores import score_taxonomy
from metaderm.classifiers.taxonomy.tree import taxonomy_for
from metaderm.compute import local_compute
from metaderm.config.settings import Settings, check_known, configure, flatten, in_scope, shareable
from metaderm.data.dataset import Dataset
from metaderm.data.tables.files import write_table
from metaderm.episodes.split import make_folds
from metaderm.errors import MetadermError, check_range, unknown
from metaderm.progress import note
from metaderm.results.exhibits import Table
from metaderm.results.study import Study, write_study
from metaderm.runs.method import BackboneChoice, Body, keyed, resolve_body
from metaderm.runs.request import default_preset, open_dataset, out_folder, recorded_command
from metaderm.runs.trial import rows_key
from metaderm.store.keys import content_key
from metaderm.store.weights import Weights
from metaderm.text import some

TUNING_LR = 1e-4  # the rate for training from scratch would wipe out pretrained weights


def _resolve(backbone: BackboneChoice, preset: Settings, settings: Settings) -> tuple[Body, TaxonomyTraining]:
    body = resolve_body(backbone or preset["backbone"], [PLAIN_NETWORKS, preset, settings])
    if body.backbone.family == "table":
        raise MetadermError(
            "A table of embeddings cannot classify new images. Choose a network as --backbone."
        )
    check_known(settings, flatten(body.backbone) | flatten(TaxonomyTraining()), "train taxonomy")
    whole = {} if body.backbone.frozen else WHOLE_NETWORK | ({"lr": TUNING_LR} if body.backbone.tune else {})
    return body, configure(TaxonomyTraining(), in_scope([whole, preset, settings], []))


def train_taxonomy(
    dataset: str | Dataset,
    data: str | Path | None = None,
    *,
    taxonomy: str | Path | None = None,
    backbone: BackboneChoice = None,
    folds: int | None = None,
    head_only: bool = False,
    preset: str | None = None,
    settings: Settings | None = None,
    seed: int = 0,
    device: str = "auto",
    out: str | Path = "runs",
    **options: Any,
) -> Study:
    """Train the classifier of Esteva et al. (2017), and score it on held-out folds.

    The arguments are those of `metaderm train taxonomy`. `options` are the fields of `DataOptions`.
    """
    started, folder, file = time.monotonic(), out_folder(out), Path(taxonomy) if taxonomy else None
    loaded, words = open_dataset(dataset, data, options)
    if (preset := preset or default_preset(loaded)) not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    check_range("folds", count := PRESETS[preset]["folds"] if folds is None else folds, 2, 100)
    check_range("seed", seed, 0, 2**32 - 1)
    body, recipe = _resolve(backbone, PRESETS[preset], settings or {})
    if head_only:
        loaded = loaded.take(make_folds(loaded, "test", 2)[0].train)
    tree, compute = taxonomy_for(loaded, file).down_to(recipe.levels), local_compute(device)
    design = TaxonomyClassifier({}, describe(body, recipe, tree, loaded, seed), compute, body)
    groups = components(loaded, recipe.duplicates)
    fold_of = deal_folds(loaded.table["label"].to_numpy(), groups, count, seed)
    if body.backbone.frozen:
        design.embeddings(loaded, np.arange(len(loaded)))  # in one pass, under one progress bar
    method = body.network_key, body.backbone.all_views, recipe.revision, keyed(recipe), tree, design.fine

    def fitted(rows: np.ndarray, title: str) -> tuple[str, TaxonomyClassifier]:
        def fit(checkpoint: Path) -> Weights:
            note(f"Training {title} on {len(rows):,} images of {len(design.fine)} training classes")
            return design.refit(loaded, rows, checkpoint).with_reference(loaded, rows)

        key = content_key(method, loaded.name, rows_key(loaded, rows), seed, compute.kind, compute.precision)
        return key, TaxonomyClassifier(*trained_once(folder, key, fit), compute, body)

    keys, fine = [], np.zeros((len(loaded), len(design.fine)))
    for fold in range(count):
        key, model = fitted(np.flatnonzero(fold_of != fold), f"fold {fold + 1} of {count}")
        held = np.flatnonzero(fold_of == fold)
        fine[held] = model.fine_probabilities(model.embeddings(loaded, held))
        keys.append(key)
    keys.insert(0, fitted(np.arange(len(loaded)), "the final model")[0])
    values, exhibits = score_taxonomy(design, fine, design.fine_targets(loaded), groups)
    named = {"taxonomy": file, "backbone": body.backbone_name, "folds": count, "head_only": head_only}
    shared = shareable(body.backbone) | shareable(recipe)
    given = {name: shared[name] for name in settings or {}}  # only the backbone knows which of them are paths
    study = Study(
        title=f"Taxonomy classifier on {loaded.title}, {body.backbone_name}",
        exhibits=[*exhibits, _partition_table(design, loaded)],
        notes=[
            f"Percent, on held-out images of {count} folds, with 95% intervals from resampling groups. "
            f"{len(loaded):,} images lie in {groups.max() + 1:,} groups, and no group is in two folds."
        ],
        kind=design.kind,
        key=content_key(keys, loaded.caveats),
        command=recorded_command("train taxonomy", words, given, **named, preset=preset, seed=seed),
        dataset=loaded.name,
        caveats=loaded.caveats,
        settings=shared,
        seed=seed,
        device=compute.kind,
        seconds=round(time.monotonic() - started, 1),
        models=tuple(keys),
        values=values,
    )
    deepest = fine @ design.members(len(tree.levels))[1]
    path, rows = held_out_path(folder, study.name), np.arange(len(loaded))
    write_held_out(path, loaded, rows, fold_of, design.classes, design.targets(loaded), deepest)
    write_table(tree.table(), folder / "taxonomies" / f"{study.name}.csv", or_beside=True)
    return write_study(study, folder)


def _partition_table(design: TaxonomyClassifier, dataset: Dataset) -> Table:
    partition, sizes = design.facts["partition"], Counter(design.fine_targets(dataset).tolist())
    table = Table(title="Training classes", columns=["class", "images", "labels that it joins"], rows=[])
    for place, node in enumerate(design.fine):
        labels = sorted(label for label, own in partition.items() if own == node)
        table.rows.append([node, sizes[place], some(labels, 10) if labels != [node] else ""])
    return table
