"""`metaderm train taxonomy`: cross-validate a taxonomy classifier, then train it on all images."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from metaderm.backbones.named import NamedBackbone
from metaderm.backbones.resolve import BackboneChoice, resolve_backbone
from metaderm.compute import local_compute
from metaderm.config.settings import (
    Settings,
    check_known,
    configure,
    flatten,
    in_scope,
    keyed,
    shareable,
)
from metaderm.data.dataset import Dataset
from metaderm.data.tables.files import write_table
from metaderm.episodes.split import make_folds
from metaderm.errors import MetadermError, check_range
from metaderm.models.taxonomy.model import TaxonomyModel
from metaderm.models.taxonomy.recipe import PLAIN_NETWORKS, WHOLE_NETWORK, TaxonomyTraining
from metaderm.models.taxonomy.tree import taxonomy_for
from metaderm.results.exhibits import Table
from metaderm.results.study import Study
from metaderm.results.trial import rows_key
from metaderm.store.keys import content_key
from metaderm.studies.draft import Draft
from metaderm.studies.files import trained_model, write_held_out
from metaderm.studies.folds import components, deal_folds
from metaderm.studies.taxonomy.scores import score_taxonomy
from metaderm.text import some
from metaderm.training.recipe import TUNING_RATE


def _resolve(
    backbone: BackboneChoice | None, preset: Settings, settings: Settings
) -> tuple[NamedBackbone, TaxonomyTraining]:
    named = resolve_backbone(backbone or preset["backbone"], [PLAIN_NETWORKS, preset, settings])
    if not named.backbone.reads_pixels:
        raise MetadermError(
            "A table of embeddings cannot classify new images. Choose a network as --backbone."
        )
    check_known(settings, flatten(named.backbone) | flatten(TaxonomyTraining()), "train taxonomy")
    whole = {} if named.backbone.frozen else WHOLE_NETWORK
    tuning = {"lr": TUNING_RATE} if whole and named.backbone.pretrained_on() else {}
    return named, configure(TaxonomyTraining(), in_scope([whole, tuning, preset, settings], []))


def train_taxonomy(
    dataset: str | Dataset,
    data: str | Path | None = None,
    *,
    taxonomy: str | Path | None = None,
    backbone: BackboneChoice | None = None,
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

    Args:
        dataset: A name, or a `Dataset`.
        data: The dataset's folder or table.
        taxonomy: A table of node, parent, level and malignant. By default the dataset's own, or a flat one.
        backbone: As for `bench`. By default the preset's.
        folds: Of the cross-validation. By default the preset's.
        head_only: Leave out the tail, so that the network can be a few-shot backbone.
        preset: quick, standard or paper.
        settings: Changes to the preset.
        seed: Seeds training.
        device: auto, cpu, cuda, cuda:N or mps.
        out: The folder for the study and the models.
        options: Fields of `DataOptions`.
    """
    draft, file = Draft("train taxonomy", out, settings, seed), Path(taxonomy) if taxonomy else None
    loaded, defaults = draft.open(dataset, data, options), draft.choose_preset(preset)
    check_range("folds", count := defaults["folds"] if folds is None else folds, 2, 100)
    named, recipe = _resolve(backbone, defaults, draft.settings)
    if head_only:
        loaded = loaded.take(make_folds(loaded, "test", 2)[0].train)
    tree, compute = taxonomy_for(loaded, file).down_to(recipe.levels), local_compute(device)
    design = TaxonomyModel.design(named, recipe, tree, loaded, seed).to(compute.device)
    everything = np.arange(len(loaded))
    groups = components(loaded, recipe.duplicates)
    fold_of = deal_folds(loaded.table["label"].to_numpy(), groups, count, seed)
    if named.backbone.frozen:
        design.read_rows(loaded, everything)  # in one pass, under one progress bar
    method = named.network_key, named.backbone.all_views, recipe.revision, keyed(recipe), tree, design.fine

    def fitted(rows: np.ndarray, title: str) -> tuple[str, TaxonomyModel]:
        key = content_key(method, loaded.name, rows_key(loaded, rows), seed, compute.kind, compute.precision)
        return key, trained_model(design, loaded, rows, draft.folder, key, title)

    keys, fine = [], np.zeros((len(loaded), len(design.fine)))
    for fold in range(count):
        key, model = fitted(np.flatnonzero(fold_of != fold), f"fold {fold + 1} of {count}")
        held = np.flatnonzero(fold_of == fold)
        fine[held] = model.fine_probabilities(model.read_rows(loaded, held))
        keys.append(key)
    keys.insert(0, fitted(everything, "the final model")[0])
    draft.add(
        *score_taxonomy(design, fine, design.fine_targets(loaded), groups),
        f"Percent, on held-out images of {count} folds, with 95% intervals from resampling groups. "
        f"{len(loaded):,} images lie in {groups.max() + 1:,} groups, and no group is in two folds.",
    )
    draft.exhibits.append(_partition_table(design, loaded))
    shared, name = shareable(named.backbone) | shareable(recipe), named.backbone_id.name
    draft.settings = {setting: shared[setting] for setting in draft.settings}  # the backbone knows its paths
    study = draft.save(
        f"Taxonomy classifier on {loaded.title}, {name}",
        (keys, loaded.caveats),
        {"taxonomy": file, "backbone": name, "folds": count, "head_only": head_only},
        backbone=name,
        settings=shared,
        device=compute.kind,
        models=tuple(keys),
    )
    deepest = fine @ design.members(len(tree.levels))[1]
    write_held_out(study, design, loaded, everything, fold_of, deepest)
    write_table(tree.table(), draft.folder / "taxonomies" / f"{study.name}.csv", or_beside=True)
    return study


def _partition_table(design: TaxonomyModel, dataset: Dataset) -> Table:
    partition, sizes = design.info.partition, Counter(design.fine_targets(dataset).tolist())
    table = Table(title="Training classes", columns=["class", "images", "labels that it joins"])
    for place, node in enumerate(design.fine):
        labels = sorted(label for label in partition if partition[label] == node)
        table.rows.append([node, sizes[place], some(labels, 10) if labels != [node] else ""])
    return table
