"""`explain` on a model's own dataset, with images that the model has not seen."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from metaderm.audits.attributes import Bins, attribute_named
from metaderm.audits.explain.embedding_map import (
    MIN_POINTS,
    attribute_colours,
    colour_names,
    layout,
    map_chart,
    neighbour_table,
)
from metaderm.audits.explain.explanation import Explaining, Explanation, Overlay, check_count, chosen_class
from metaderm.audits.explain.lesion_share import measure_shares
from metaderm.audits.explain.saliency import saliency
from metaderm.audits.subject import FewShotSubject, Subject
from metaderm.compute import Compute
from metaderm.config.settings import shareable
from metaderm.data.dataset import Dataset
from metaderm.episodes.protocols import class_numbers
from metaderm.errors import MetadermError
from metaderm.predict.few_shot import FewShot
from metaderm.progress import progress
from metaderm.results.exhibits import Table, Value
from metaderm.results.study import Study, write_study
from metaderm.store.keys import content_key
from metaderm.text import counted
from metaderm.training.model import Model


@dataclass(frozen=True)
class Unseen:
    """A model, and images from groups that it has not seen, in the order in which they are sampled."""

    model: Model
    compute: Compute
    rows: np.ndarray
    truth: np.ndarray  # [all rows] places in the model's classes, or -1
    note: str


def in_turns(dataset: Dataset, rows: np.ndarray, classes: np.ndarray, seed: int) -> np.ndarray:
    """One random image of each group. Classes take turns while they last, so any prefix is balanced."""
    rows = np.random.default_rng(seed).permutation(rows)
    rows = rows[~dataset.table["group"].iloc[rows].duplicated().to_numpy()]
    turns = pd.Series(rows).groupby(classes[rows]).cumcount()
    return rows[np.lexsort((classes[rows], turns))]


def unseen_images(subject: Subject, seed: int) -> Unseen:
    dataset = subject.dataset
    if not isinstance(subject, FewShotSubject):
        own, truth = subject.classifier, subject.classifier.targets(dataset)
        rows = in_turns(dataset, subject.test_rows, truth, seed)
        return Unseen(own.model, own.compute, rows, truth, "The first fold's model, on its held-out images.")
    fitted, shots, test = FewShot(subject.saved), subject.record.shots, subject.episodes.folds[0].test
    names = class_numbers(dataset, subject.episodes.names)
    rows = in_turns(dataset, test[names[test] >= 0], names, seed)
    in_support = (pd.Series(rows).groupby(names[rows]).cumcount() < shots).to_numpy()
    fitted.fit_rows(dataset, rows[in_support])
    note = (
        f"One support set of {counted(shots, 'image')} from each of {len(fitted.classes)} test classes, and "
        "images of other groups. The intervals do not cover the choice of that set: try another --seed."
    )
    return Unseen(
        fitted.model, fitted.compute, rows[~in_support], class_numbers(dataset, fitted.classes), note
    )


@torch.no_grad()
def _embeddings(subject: Subject, rows: np.ndarray) -> np.ndarray:
    if not isinstance(subject, FewShotSubject):
        return subject.classifier.embeddings(subject.dataset, rows).numpy()
    embedder, space = subject.saved.embedder, subject.saved.prepared.space
    return space(embedder.embeddings(subject.dataset, rows).to(embedder.compute.device)).cpu().numpy()


def _colours(dataset: Dataset, unseen: Unseen, by: str, count: int) -> pd.Categorical:
    if by != "class":
        return attribute_colours(dataset, unseen.rows[:count], by)
    return colour_names(Bins(by, np.array([*unseen.model.classes, ""])[unseen.truth[unseen.rows[:count]]]))


def _saliency(
    dataset: Dataset, unseen: Unseen, of_class: str | None, chosen: Explaining, seed: int
) -> tuple[list[Overlay], dict[str, Value], list[Table]]:
    model, size = unseen.model, unseen.model.size
    masked = unseen.rows[dataset.has_mask[unseen.rows]][: chosen.measured]
    rows = masked if len(masked) >= MIN_POINTS else masked[:0]
    drawn = (rows if len(rows) >= chosen.drawn else unseen.rows)[: chosen.drawn]
    check_count(len(rows), size, "Lower it with --set measured=N.")
    values: dict[str, Value] = {}
    tables = []
    with progress("Saliency", 2 * len(rows) + len(drawn), unit="image") as bar:
        explain = partial(saliency, windowed=chosen.windowed, done=bar.update)
        shown = explain(model, dataset.pixels(size, drawn)[:], chosen_class(model, of_class, len(drawn)))
        if len(rows):
            pixels, masks = dataset.pixels(size, rows)[:], dataset.masks(size, rows)[:] > 0
            classes = chosen_class(model, of_class, len(rows))
            values, table = measure_shares(model, pixels, masks, classes, chosen.blob_width, seed, explain)
            tables.append(table)
    overlays = [
        Overlay(
            dataset.table["image"].iloc[row],
            dataset.pictures.origins[row],
            model.classes[shown.explained[place]],
            {method: maps[place] for method, maps in shown.maps.items()},
            truth=(*model.classes, None)[unseen.truth[row]],
            mask=dataset.masks(size, drawn[[place]])[0] > 0 if dataset.has_mask[row] else None,
            border=dataset.pictures.borders[row],
        )
        for place, row in enumerate(drawn)
    ]
    return overlays, values, tables


def explain_dataset(
    subject: Subject,
    by: list[str],
    of_class: str | None,
    chosen: Explaining,
    seed: int,
    command: str,
    out: Path,
) -> Explanation:
    started, dataset = time.monotonic(), subject.dataset
    by = ["class" if name.lower() in ("class", "label") else attribute_named(dataset, name) for name in by]
    unseen = unseen_images(subject, seed)
    if len(unseen.rows) < MIN_POINTS:
        raise MetadermError(
            f"{dataset.name} has {counted(len(unseen.rows), 'group')} that the model has not seen, and this "
            f"needs {MIN_POINTS}. Name images to explain instead."
        )
    colourings = {name: _colours(dataset, unseen, name, chosen.points) for name in by}
    overlays, values, tables = _saliency(dataset, unseen, of_class, chosen, seed)
    embeddings = _embeddings(subject, unseen.rows[: chosen.points])
    points = layout(embeddings, chosen.perplexity, seed)
    charts = {name: map_chart(points, own, name, dataset.title) for name, own in colourings.items()}
    notes = [
        unseen.note,
        f"Classes take turns in the sample. The maps explain {of_class or 'the predicted class'}.",
    ]
    if chosen.measured and not tables:
        notes.append(
            f"Fewer than {MIN_POINTS} sampled images have a lesion mask, so saliency is not measured."
        )
    study = Study(
        title=f"Explanations of {subject.title}",
        exhibits=[*tables, neighbour_table(embeddings, colourings), *charts.values()],
        notes=notes,
        kind="explain",
        key=content_key(
            subject.key,
            dataset.hashes[unseen.rows],
            by,
            of_class,
            chosen,
            chosen.revision,
            seed,
            unseen.compute.kind,
        ),
        command=command,
        made_with=subject.command,
        dataset=dataset.name,
        caveats=dataset.caveats,
        settings=shareable(chosen),
        seed=seed,
        device=unseen.compute.kind,
        seconds=round(time.monotonic() - started, 1),
        values=values,
    )
    return Explanation(study.name, overlays, charts, write_study(study, out))
