"""What an audit examines: a few-shot run or a whole-dataset classifier, with its data."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metaderm.classifiers.base import WholeClassifier
from metaderm.classifiers.files import held_out_path, model_file, open_classifier
from metaderm.classifiers.lookup import Training, find_model
from metaderm.compute import local_compute
from metaderm.data.dataset import Dataset
from metaderm.data.tables.files import read_table
from metaderm.episodes.exchange import read_suite
from metaderm.episodes.suite import Episodes
from metaderm.errors import MetadermError
from metaderm.results.record import Record, listing_path
from metaderm.results.study import Study
from metaderm.runs.lookup import EarlierRun
from metaderm.runs.request import open_dataset, recorded_dataset
from metaderm.runs.saved import Saved, from_run
from metaderm.runs.trial import Trial
from metaderm.text import some

_ADVICE = "Give the --dataset, --data and other dataset options of that run."


@dataclass(frozen=True)
class FewShotSubject:
    dataset: Dataset
    words: tuple[str, ...]  # for a recorded command
    run: EarlierRun
    choices: tuple[str | None, str | None, str]  # the learner, backbone and device that the user named

    @property
    def record(self) -> Record:
        """The one that was named; in a folder, the one with the fewest ways and the most shots."""
        return self.run.record

    @property
    def device(self) -> str:
        return local_compute(self.choices[2]).kind

    @property
    def key(self) -> str:
        return self.record.key

    @property
    def command(self) -> str:
        return self.record.command

    @property
    def title(self) -> str:
        own = self.record
        return f"{own.learner} with {own.backbone}, {own.ways}-way {own.shots}-shot, on {self.dataset.title}"

    @cached_property
    def saved(self) -> Saved:
        return from_run(self.run, *self.choices)

    def check_inductive(self) -> None:
        if self.record.transductive:
            raise MetadermError(
                f"{self.record.learner} is transductive, so its queries cannot be judged one by one."
            )

    @cached_property
    def trial(self) -> Trial:
        own, given = self.record, None
        if own.own_suite:
            listing = listing_path(self.run.record_path.parents[1], own.listing)
            given = read_suite(listing, self.dataset, own.sampling)[2]
        return Trial(self.dataset, own.sampling, own.episodes, given)

    @cached_property
    def episodes(self) -> Episodes:
        """The record's own. The one fold's `train` rows are the head images that the model may have seen."""
        return self.trial.episodes()


@dataclass(frozen=True)
class WholeSubject:
    dataset: Dataset
    words: tuple[str, ...]
    study: Study
    out: Path
    choices: tuple[str | None, str | None, str]

    @property
    def device(self) -> str:
        return local_compute(self.choices[2]).kind

    @property
    def key(self) -> str:
        return self.study.key

    @property
    def command(self) -> str:
        return self.study.command

    @property
    def title(self) -> str:
        return f"the {self.study.kind} classifier on {self.dataset.title}"

    @cached_property
    def held_out(self) -> pd.DataFrame:
        """Every fold's predictions: `fold`, `image`, `label`, `class`, `probability`, `row`."""
        table = read_table(held_out_path(self.out, self.study.name)).astype(
            {"fold": int, "probability": float}
        )
        table["row"] = pd.Index(self.dataset.table["image"]).get_indexer(table["image"])
        if len(lacking := table["image"][table["row"] < 0].unique()):
            raise MetadermError(f"{self.dataset.name} lacks the model's images {some(lacking)}. {_ADVICE}")
        return table

    @cached_property
    def classifier(self) -> WholeClassifier:
        """The first fold's model, which has not seen `test_rows`."""
        model = open_classifier(model_file(self.study, self.out, fold=0), self.choices[2], self.choices[1])
        labels = np.array([*model.classes, ""], object)[model.targets(self.dataset)[self.held_out["row"]]]
        if (labels != self.held_out["label"]).any():
            raise MetadermError(
                f"The model was trained with other labels than {self.dataset.name}'s. {_ADVICE}"
            )
        return model

    @cached_property
    def test_rows(self) -> np.ndarray:
        return np.unique(self.held_out["row"][self.held_out["fold"] == 0])

    @cached_property
    def train_rows(self) -> np.ndarray:
        seen = np.flatnonzero(np.isin(self.dataset.hashes, self.classifier.facts["images"]))
        if not len(rows := np.setdiff1d(seen, self.test_rows)):
            raise MetadermError(
                f"The model was trained on other pixels than {self.dataset.name}'s. {_ADVICE}"
            )
        return rows


Subject = FewShotSubject | WholeSubject


def open_subject(
    model: str | Path,
    dataset: str | Dataset | None = None,
    data: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    learner: str | None = None,
    backbone: str | None = None,
    device: str = "auto",
) -> Subject:
    """`model` is the `--out` folder of `bench` or `train`, or one record or study in it."""
    if (path := Path(model).expanduser()).suffix == ".safetensors":
        raise MetadermError(f"{path} is a model without its test. Name the --out folder of bench or train.")
    found = find_model(path, learner, backbone)
    if not isinstance(dataset, Dataset):
        own = found.study if isinstance(found, Training) else found.record
        name, options = recorded_dataset(own.command, path, data, options or {})
        dataset = dataset or name
    loaded, words = open_dataset(dataset, data, options or {})
    words, choices = ("--model", "MODEL", *words), (learner, backbone, device)
    if isinstance(found, Training):
        return WholeSubject(loaded, words, found.study, found.out, choices)
    if found.record.split != "test":
        raise MetadermError(f"{model} is a validation run, which has a model for each fold. Name a test run.")
    subject = FewShotSubject(loaded, words, found, choices)
    own = found.record
    if subject.trial.pixel_keys != {"pixels": own.pixels, "head_pixels": own.head_pixels}:
        raise MetadermError(f"{model} was made with other images than this {loaded.name}'s. {_ADVICE}")
    return subject
