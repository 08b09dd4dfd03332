"""`explain` on a model's own dataset, with images that the model has not seen."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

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
from metaderm.audits.subject import Subject, WholeSubject
from metaderm.data.dataset import Dataset
from metaderm.episodes.protocols import class_numbers
from metaderm.errors import MetadermError
from metaderm.models.model import Model
from metaderm.progress import progress
from metaderm.studies.draft import Draft
from metaderm.text import counted


@dataclass(frozen=True)
class Unseen:
    """A model, and images from groups that it has not seen, in the order in which they are sampled."""

    model: Model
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
    if isinstance(subject, WholeSubject):
        rows = in_turns(dataset, subject.test_rows, truth := subject.model.targets(dataset), seed)
        return Unseen(subject.model, rows, truth, "The first fold's model, on its held-out images.")
    shots, test = subject.result.shots, subject.episodes.folds[0].test
    names = class_numbers(dataset, subject.episodes.names)
    rows = in_turns(dataset, test[names[test] >= 0], names, seed)
    in_support = (pd.Series(rows).groupby(names[rows]).cumcount() < shots).to_numpy()
    model = subject.fitted(rows[in_support])
    note = (
        f"One support set of {counted(shots, 'image')} from each of {len(model.classes)} test classes, and "
        "images of other groups. The intervals do not cover the choice of that set: try another --seed."
    )
    return Unseen(model, rows[~in_support], model.targets(dataset), note)


def _colours(dataset: Dataset, unseen: Unseen, by: str, count: int) -> pd.Categorical:
    if by != "class":
        return attribute_colours(dataset, unseen.rows[:count], by)
    return colour_names(Bins(by, np.array([*unseen.model.classes, ""])[unseen.truth[unseen.rows[:count]]]))


def _saliency(
    draft: Draft, dataset: Dataset, unseen: Unseen, of_class: str | None, chosen: Explaining, seed: int
) -> list[Overlay]:
    model, size = unseen.model, unseen.model.size
    masked = unseen.rows[dataset.has_mask[unseen.rows]][: chosen.measured]
    rows = masked if len(masked) >= MIN_POINTS else masked[:0]
    drawn = (rows if len(rows) >= chosen.drawn else unseen.rows)[: chosen.drawn]
    check_count(len(rows), size, "Lower it with --set measured=N.")
    with progress("Saliency", 2 * len(rows) + len(drawn), unit="image") as bar:
        explain = partial(saliency, windowed=chosen.windowed, done=bar.update)
        shown = explain(model, dataset.pixels(size, drawn)[:], chosen_class(model, of_class, len(drawn)))
        if len(rows):
            pixels, masks = dataset.pixels(size, rows)[:], dataset.masks(size, rows)[:] > 0
            classes = chosen_class(model, of_class, len(rows))
            values, table = measure_shares(model, pixels, masks, classes, chosen.blob_width, seed, explain)
            draft.add(values, [table])
        elif chosen.measured:
            draft.notes.append(
                f"Fewer than {MIN_POINTS} sampled images have a lesion mask, so saliency is not measured."
            )
    return [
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


def explain_dataset(
    subject: Subject, by: list[str], of_class: str | None, chosen: Explaining, seed: int, draft: Draft
) -> Explanation:
    dataset, named = subject.dataset, {"by": ",".join(by), "class": of_class}
    by = ["class" if name.lower() in ("class", "label") else attribute_named(dataset, name) for name in by]
    unseen = unseen_images(subject, seed)
    if len(unseen.rows) < MIN_POINTS:
        raise MetadermError(
            f"{dataset.name} has {counted(len(unseen.rows), 'group')} that the model has not seen, and this "
            f"needs {MIN_POINTS}. Name images to explain instead."
        )
    colourings = {name: _colours(dataset, unseen, name, chosen.points) for name in by}
    explained = of_class or "the predicted class"
    draft.notes += [unseen.note, f"Classes take turns in the sample. The maps explain {explained}."]
    overlays = _saliency(draft, dataset, unseen, of_class, chosen, seed)
    features = unseen.model.read_rows(dataset, unseen.rows[: chosen.points])
    embeddings = unseen.model.space(features["embeddings"]).cpu().numpy()
    points = layout(embeddings, chosen.perplexity, seed)
    charts = {name: map_chart(points, colourings[name], name, dataset.title) for name in colourings}
    draft.exhibits += [neighbour_table(embeddings, colourings), *charts.values()]
    sample, device = dataset.hashes[unseen.rows], subject.compute.kind
    key = subject.result.key, sample, by, of_class, chosen, chosen.revision, seed, device
    study = draft.save(f"Explanations of {subject.title}", key, named, device=device)
    return Explanation(study.name, overlays, charts, study)
