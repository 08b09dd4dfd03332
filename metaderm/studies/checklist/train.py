"""`metaderm train checklist`: train the gated multi-task network, and score it on a held-out part."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metaderm.compute import local_compute
from metaderm.config.settings import Settings, check_known, flatten, shareable
from metaderm.data.dataset import Dataset
from metaderm.episodes.split import SPLITS
from metaderm.errors import MetadermError, unknown
from metaderm.models.checklist.columns import as_binary, choose_columns, has_criteria
from metaderm.models.checklist.model import ChecklistInfo, ChecklistModel
from metaderm.models.checklist.recipe import VARIANTS, ChecklistTraining
from metaderm.progress import note
from metaderm.results.study import Study
from metaderm.results.trial import rows_key
from metaderm.store.keys import content_key
from metaderm.studies.checklist import scores
from metaderm.studies.checklist.parts import Parts, choose_parts
from metaderm.studies.draft import Draft
from metaderm.studies.files import trained_model, write_held_out
from metaderm.text import comma_text, counted

MAX_BATCH_VALUES = 1 << 30  # of a batch's pixels times the columns that read them


def train_checklist(
    dataset: str | Dataset,
    data: str | Path | None = None,
    *,
    tasks: str | Sequence[str] | None = None,
    variant: str = "standard",
    split: str = "test",
    preset: str | None = None,
    settings: Settings | None = None,
    seed: int = 0,
    device: str = "auto",
    out: str | Path = "runs",
    **options: Any,
) -> Study:
    """Train the network of Coppola et al. (2020) on several label columns at once.

    Args:
        dataset: A name, or a `Dataset`.
        data: The dataset's folder or table.
        tasks: The label columns. By default the diagnosis and the dataset's usual others.
        variant: standard, binary or gates-off.
        split: test, or validation for choosing settings.
        preset: quick, standard or paper.
        settings: Changes to the preset.
        seed: Seeds training.
        device: auto, cpu, cuda, cuda:N or mps.
        out: The folder for the study and the models.
        options: Fields of `DataOptions`.
    """
    draft, compute = Draft("train checklist", out, settings, seed), local_compute(device)
    for kind, name, known in (("variant", variant, VARIANTS), ("split", split, SPLITS)):
        if name not in known:
            raise unknown(kind, name, known)
    check_known(draft.settings, flatten(ChecklistTraining()).keys() - {"tasks"}, draft.command)
    loaded = _open(draft, dataset, data, options)
    draft.choose_preset(preset)
    recipe = draft.configured(ChecklistTraining())
    columns = choose_columns(loaded, tasks, recipe.missing, recipe.melanoma)
    columns = as_binary(columns) if variant == "binary" else columns
    names, classes, flat = [column.name for column in columns], tuple(columns[0].classes), flatten(recipe)
    info = ChecklistInfo(variant=variant, columns=columns, settings=flat, seed=seed, classes=classes)
    _check_memory(design := ChecklistModel(info).to(compute.device))
    parts, targets = choose_parts(loaded, split, recipe.duplicates), design.column_targets(loaded)
    train, held = parts.train, parts.held_out
    if not (labelled := targets[held, 0] >= 0).any():
        raise MetadermError(f"No held-out image has a label for {names[0]!r}. Choose other --tasks.")
    method = info.model_dump(), recipe.revision, compute.kind, compute.precision
    key = content_key(method, loaded.name, rows_key(loaded, train), targets[train])
    model = trained_model(design, loaded, train, draft.folder, key, ", ".join(names))
    probabilities = model.column_probabilities(model.read_rows(loaded, held))
    draft.notes.append(f"Percent, with 95% intervals from resampling groups. {parts.account}")
    _score(draft, model, loaded, parts, probabilities)
    study = draft.save(
        f"Gated multi-task network on {loaded.title}, {variant}",
        (key, rows_key(loaded, held), targets[held], parts.groups[held], loaded.caveats),
        {"tasks": tasks and comma_text(names), "variant": variant, "split": split != "test" and split},
        settings=shareable(recipe) | {"tasks": names, "variant": variant, "split": split},
        device=compute.kind,
        models=(key, key),
    )
    rows, first = held[labelled], probabilities[names[0]][labelled]
    write_held_out(study, model, loaded, rows, np.zeros_like(rows), first)
    return study


def _open(
    draft: Draft, dataset: str | Dataset, data: str | Path | None, options: Mapping[str, Any]
) -> Dataset:
    """Derm7pt's criteria describe its dermoscopic images, so the clinical ones serve only if asked for."""
    if dataset == "derm7pt" and options.get("modality") in (None, "both"):
        options = {**options, "modality": "dermoscopic"}
    loaded = draft.open(dataset, data, options)
    if loaded.name == "derm7pt" and len(set(kinds := loaded.table.get("modality", ()))) > 1:
        note("Only Derm7pt's dermoscopic images are used.")
        loaded = loaded.take(np.flatnonzero(kinds == "dermoscopic"))
    return loaded


def _check_memory(design: ChecklistModel) -> None:
    recipe = design.recipe
    batch = min(recipe.max_batch, recipe.per_label * sum(design.class_counts))
    if batch * recipe.size**2 * (3 + recipe.width * len(design.columns)) > MAX_BATCH_VALUES:
        raise MetadermError(
            f"A batch of {batch} images of {recipe.size} px for {counted(len(design.columns), 'task')} "
            "would take over 10 GB. Lower size, width or max_batch with --set."
        )


def _score(
    draft: Draft, model: ChecklistModel, dataset: Dataset, parts: Parts, probabilities: dict[str, np.ndarray]
) -> None:
    columns, targets, groups = model.columns, model.column_targets(dataset), parts.groups[parts.held_out]
    true = dict(zip(probabilities, targets[parts.held_out].T, strict=True))
    predicted = {name: shares.argmax(1) for name, shares in probabilities.items()}
    draft.add(*scores.column_scores(columns, true, predicted, groups))
    lacking = dict(zip(true, (targets[parts.train] < 0).sum(0), strict=True))
    if masked := [f"{name} {count:,}" for name, count in lacking.items() if count]:
        draft.notes.append(f"Missing training labels, masked out of the loss: {', '.join(masked)}.")
    diagnosis = next((column for column in columns if column.role == "diagnosis"), None)
    if diagnosis and has_criteria(columns):
        groups_as_published = len(diagnosis.classes) == (2 if model.info.variant == "binary" else 5)
        if dataset.name == "derm7pt" and groups_as_published:
            draft.exhibits.append(scores.beside_published(draft.values, model.info.variant))
        if diagnosis.melanoma:
            draft.add(*scores.rule_scores(diagnosis, true, predicted, groups))
        else:
            draft.notes.append(
                "The 7-point rule is not scored: no diagnosis is melanoma. See --set melanoma=A."
            )
    if len(columns) == 1:
        draft.notes.append("One task has nothing to share. Name more label columns with --tasks.")
    elif model.info.variant == "gates-off":
        draft.notes.append("With the gates off, every sharing fraction between tasks is 0.")
    else:
        draft.exhibits += scores.sharing_maps(columns, model.gated.sharing_fractions().cpu().numpy())
