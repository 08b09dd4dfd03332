"""Which images a model knows, which it has never seen but should accept, and which it should refuse."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from metaderm.audits.subject import FewShotSubject, Subject, WholeSubject
from metaderm.data.dataset import Dataset
from metaderm.episodes.balanced import reference_rows
from metaderm.errors import MetadermError, unknown
from metaderm.models.model import Model
from metaderm.progress import note
from metaderm.text import some

MIN_GROUPS = 10  # in the background, the inliers and the anomalies


@dataclass(frozen=True)
class Case:
    """Each dataset holds one image of a group, and no group is in two of them."""

    model: Model
    known: tuple[str, ...]  # of the model's classes
    background: Dataset
    inliers: Dataset  # of known classes, and unseen by the model
    anomalies: Dataset
    notes: list[str]


@dataclass(frozen=True)
class Sampler:
    dataset: Dataset
    rng: np.random.Generator

    def of(self, labels: Sequence[str]) -> np.ndarray:
        return np.flatnonzero(self.dataset.table["label"].isin(labels))

    def apart(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The rows that share no group with the others."""
        groups = self.dataset.table["group"]
        return rows[~groups.iloc[rows].isin(groups.iloc[others]).to_numpy()]

    def shuffled(self, rows: np.ndarray) -> pd.DataFrame:
        """The table of one random image of each group, in a random order."""
        return self.dataset.table.iloc[self.rng.permutation(rows)].drop_duplicates("group")

    def draw(self, rows: np.ndarray, count: int, role: str) -> np.ndarray:
        """One image of up to `count` groups, with the classes as common as in the whole dataset.

        What a model has not seen may be mostly its largest class, and that would flatter it.
        """
        table, labels = self.dataset.table, self.shuffled(rows)["label"]
        if len(labels) < MIN_GROUPS:
            raise MetadermError(
                f"The audit needs {MIN_GROUPS} groups of images as {role}, and {self.dataset.name} leaves "
                f"{len(labels)}. Choose other classes with --unknown, or use more data."
            )
        turns = labels.groupby(labels).cumcount() + 0.5
        order = (turns / labels.map(table.groupby("label")["group"].nunique())).sort_values(kind="stable")
        return np.sort(order.index.to_numpy()[:count])


def make_case(
    subject: Subject, held_out: Sequence[str], other: Dataset | None, background: int, images: int, seed: int
) -> Case:
    """With `other`, the anomalies are its images; else those of the `held_out` classes, or of the tail."""
    dataset, sampler = subject.dataset, Sampler(subject.dataset, np.random.default_rng(seed))
    for name in held_out:
        if name not in dataset.classes:
            raise unknown("class", name, dataset.classes)
    usual, known, unseen, notes = _split(subject, sampler, held_out)
    anomalous = sampler.of((held_out or usual) if other is None else ())
    if other is None:
        anomalies = dataset.take(sampler.draw(anomalous, images, "anomalies"))
    else:
        if len(new := np.flatnonzero(~np.isin(other.hashes, dataset.hashes))) < len(other) / 2:
            raise MetadermError("--against must name another setting, but its images are the model's own.")
        # A generator of their own, so that the anomalies change no other draw.
        theirs = Sampler(other, np.random.default_rng([seed, 1]))
        anomalies = other.take(theirs.draw(new, images, "anomalies"))
    known, unseen = sampler.apart(known, anomalous), sampler.apart(unseen, anomalous)
    if len(labels := sorted(set(dataset.table["label"].iloc[known]))) < 2:
        raise MetadermError(f"The model needs 2 known classes, and has {len(labels)}. Hold out fewer.")
    spare = dataset.table["group"].iloc[np.union1d(known, unseen)].nunique() // 2  # the rest is background
    inliers = sampler.draw(unseen, min(images, max(MIN_GROUPS, spare)), "unseen inliers")
    rows = sampler.draw(sampler.apart(known, inliers), background, "background")
    model: Model
    if isinstance(subject, FewShotSubject):
        subject.check_inductive()
        table = sampler.shuffled(sampler.apart(known, inliers))
        model = subject.fitted(table.groupby("label").head(subject.result.shots).index.to_numpy())
    elif len(known) < len(subject.train_rows) and np.isin(anomalous, subject.train_rows).any():
        note("The model has seen the unknown classes, so it is trained again without them")
        notes.append("The model had seen the unknown classes, and was trained again without them.")
        model = subject.model.refit(dataset, known)
    else:
        model = subject.model
    classes = tuple(model.classes[place] for place in np.unique(model.targets(dataset)[known]) if place >= 0)
    if len(classes) < 2:
        raise MetadermError("The known images all fall in one of the model's classes. Hold out fewer.")
    return Case(model, classes, dataset.take(rows), dataset.take(inliers), anomalies, notes)


def _split(
    subject: Subject, sampler: Sampler, held_out: Sequence[str]
) -> tuple[Sequence[str], np.ndarray, np.ndarray, list[str]]:
    """The classes that are unknown by default, the rows that may be background or inliers, and notes."""
    dataset = subject.dataset
    if isinstance(subject, WholeSubject):
        trained = set(dataset.table["label"].iloc[subject.train_rows])
        default = [name for name in dataset.tail if name not in trained] or dataset.tail
        unseen = np.intersect1d(subject.test_rows, sampler.of(sorted(trained)))
        return default, subject.train_rows, unseen, ["The inliers are of the fold that the model held out."]
    if seen := sorted(set(held_out) & set(dataset.table["label"].iloc[_seen_rows(subject)])):
        raise MetadermError(
            f"The run has learned from {some(seen)}. --unknown must name classes of its tail."
        )
    head, tail = sampler.of(dataset.head), sampler.of(dataset.tail)
    unseen = sampler.apart(head, np.concatenate([_seen_rows(subject), tail]))
    if dataset.table["group"].iloc[unseen].nunique() >= 2 * MIN_GROUPS:
        return dataset.tail, head, unseen, ["The inliers are head groups from which the run learned nothing."]
    sizes = dataset.table.iloc[tail].groupby("label")["group"].nunique()
    smallest = sizes[sizes >= min(MIN_GROUPS, sizes.max())].idxmin()
    reason = "The run has seen all of the head, so the known classes are of the tail."
    return [str(smallest)], tail, tail, [f"{reason} --with-head avoids that."]


def _seen_rows(subject: FewShotSubject) -> np.ndarray:
    """Training sees the whole head. A frozen network's whitening sees only its reference images."""
    method, train = subject.method, subject.episodes.folds[0].train
    if not method.backbone.frozen and method.learner.recipe:
        return train
    if method.backbone.family == "trained":
        return np.flatnonzero(subject.dataset.table["label"].isin(subject.dataset.head))
    return reference_rows(subject.dataset, train, method.learner.reference_count)
