"""`metaderm train checklist`: train the gated multi-task network, and score it on a held-out part."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metaderm.classifiers.checklist import scores
from metaderm.classifiers.checklist.model import ChecklistClassifier, describe
from metaderm.classifiers.checklist.parts import Parts, choose_parts
from metaderm.classifiers.checklist.recipe import PRESETS, VARIANTS, ChecklistTraining
from metaderm.classifiers.checklist.tasks import as_binary, choose_tasks, has_criteria
from metaderm.classifiers.files import held_out_path, trained_once, write_held_out
from metaderm.compute import local_compute
from metaderm.config.settings import Settings, check_known, configure, flatten, shareable
from metaderm.data.dataset import Dataset
from metaderm.episodes.split import SPLITS
from metaderm.errors import MetadermError, check_range, unknown
from metaderm.progress import note
from metaderm.results.exhibits import Exhibit, Value
from metaderm.results.study import Study, write_study
from metaderm.runs.request import default_preset, open_dataset, out_folder, recorded_command
from metaderm.runs.trial import rows_key
from metaderm.store.keys import content_key
from metaderm.store.weights import Weights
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

    The arguments are those of `metaderm train checklist`. `options` are the fields of `DataOptions`.
    """
    started, folder, compute = time.monotonic(), out_folder(out), local_compute(device)
    for kind, name, known in (("variant", variant, VARIANTS), ("split", split, SPLITS)):
        if name not in known:
            raise unknown(kind, name, known)
    check_range("seed", seed, 0, 2**32 - 1)
    check_known(settings or {}, flatten(ChecklistTraining()).keys() - {"tasks"}, "train checklist")
    loaded, words = _open(dataset, data, options)
    if (preset := preset or default_preset(loaded)) not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    recipe = configure(ChecklistTraining(), {**PRESETS[preset], **(settings or {})})
    chosen = choose_tasks(loaded, tasks, recipe.missing, recipe.melanoma)
    chosen = as_binary(chosen) if variant == "binary" else chosen
    design = ChecklistClassifier({}, describe(chosen, variant, recipe, seed), compute)
    _check_memory(design)
    parts, targets = choose_parts(loaded, split, recipe.duplicates), design.task_targets(loaded)
    train, held = parts.train, parts.held_out
    if not (labelled := targets[held, 0] >= 0).any():
        raise MetadermError(f"No held-out image has a label for {chosen[0].name!r}. Choose other --tasks.")

    def fit(checkpoint: Path) -> Weights:
        note(f"Training {', '.join(task.name for task in chosen)} on {counted(len(train), 'image')}")
        return design.refit(loaded, train, checkpoint).with_reference(loaded, train)

    method = design.facts, recipe.revision, compute.kind, compute.precision
    key = content_key(method, loaded.name, rows_key(loaded, train), targets[train])
    model = ChecklistClassifier(*trained_once(folder, key, fit), compute)
    probabilities = model.task_probabilities(model.embeddings(loaded, held))
    values, exhibits, notes = _findings(model, loaded, parts, probabilities)
    named = {"tasks": None if tasks is None else comma_text(task.name for task in chosen), "variant": variant}
    named["split"] = None if split == "test" else split
    study = Study(
        title=f"Gated multi-task network on {loaded.title}, {variant}",
        exhibits=exhibits,
        notes=[f"Percent, with 95% intervals from resampling groups. {parts.account}", *notes],
        kind=design.kind,
        key=content_key(key, rows_key(loaded, held), targets[held], parts.groups[held], loaded.caveats),
        command=recorded_command("train checklist", words, settings, **named, preset=preset, seed=seed),
        dataset=loaded.name,
        caveats=loaded.caveats,
        settings=shareable(recipe) | {"tasks": list(probabilities), "variant": variant, "split": split},
        seed=seed,
        device=compute.kind,
        seconds=round(time.monotonic() - started, 1),
        models=(key, key),
        values=values,
    )
    rows, first = held[labelled], probabilities[chosen[0].name][labelled]
    path = held_out_path(folder, study.name)
    write_held_out(path, loaded, rows, np.zeros_like(rows), model.classes, targets[rows, 0], first)
    return write_study(study, folder)


def _open(
    dataset: str | Dataset, data: str | Path | None, options: Mapping[str, Any]
) -> tuple[Dataset, tuple[str, ...]]:
    """Derm7pt's criteria describe its dermoscopic images, so the clinical ones serve only if asked for."""
    if dataset == "derm7pt" and options.get("modality") in (None, "both"):
        options = {**options, "modality": "dermoscopic"}
    loaded, words = open_dataset(dataset, data, options)
    if loaded.name == "derm7pt" and len(set(kinds := loaded.table.get("modality", ()))) > 1:
        note("Only Derm7pt's dermoscopic images are used.")
        loaded = loaded.take(np.flatnonzero(kinds == "dermoscopic"))
    return loaded, words


def _check_memory(design: ChecklistClassifier) -> None:
    recipe = design.recipe
    batch = min(recipe.max_batch, recipe.per_label * sum(design.class_counts))
    if batch * recipe.size**2 * (3 + recipe.width * len(design.tasks)) > MAX_BATCH_VALUES:
        raise MetadermError(
            f"A batch of {batch} images of {recipe.size} px for {counted(len(design.tasks), 'task')} "
            "would take over 10 GB. Lower size, width or max_batch with --set."
        )


def _findings(
    model: ChecklistClassifier, dataset: Dataset, parts: Parts, probabilities: dict[str, np.ndarray]
) -> tuple[dict[str, Value], list[Exhibit], list[str]]:
    tasks, targets, groups = model.tasks, model.task_targets(dataset), parts.groups[parts.held_out]
    true = dict(zip(probabilities, targets[parts.held_out].T, strict=True))
    predicted = {name: own.argmax(1) for name, own in probabilities.items()}
    values, table = scores.task_scores(tasks, true, predicted, groups)
    exhibits: list[Exhibit] = [table]
    notes = []
    lacking = dict(zip(true, (targets[parts.train] < 0).sum(0), strict=True))
    if masked := [f"{name} {count:,}" for name, count in lacking.items() if count]:
        notes.append(f"Missing training labels, masked out of the loss: {', '.join(masked)}.")
    diagnosis = next((task for task in tasks if task.role == "diagnosis"), None)
    if diagnosis and has_criteria(tasks):
        groups_as_published = len(diagnosis.classes) == (2 if model.facts["variant"] == "binary" else 5)
        if dataset.name == "derm7pt" and groups_as_published:
            exhibits.append(scores.beside_published(values, model.facts["variant"]))
        if diagnosis.melanoma:
            by_rule, table = scores.rule_scores(diagnosis, true, predicted, groups)
            values, exhibits = values | by_rule, [*exhibits, table]
        else:
            notes.append("The 7-point rule is not scored: no diagnosis is melanoma. See --set melanoma=A.")
    if len(tasks) == 1:
        notes.append("One task has nothing to share. Name more label columns with --tasks.")
    elif model.facts["variant"] == "gates-off":
        notes.append("With the gates off, every sharing fraction between tasks is 0.")
    else:
        exhibits += scores.sharing_maps(tasks, model.encoder.sharing_fractions().cpu().numpy())
    return values, exhibits, notes
