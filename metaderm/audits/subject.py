"""What an audit examines: a few-shot run or a whole-dataset classifier, with its data."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metaderm.compute import Compute, local_compute
from metaderm.data.dataset import Dataset
from metaderm.data.tables.files import read_table
from metaderm.episodes.suite import Episodes
from metaderm.errors import MetadermError
from metaderm.learners.few_shot import FewShotModel, FittedModel
from metaderm.learners.method import Method
from metaderm.learners.stored import stored_method
from metaderm.learners.support import Support
from metaderm.models.whole import WholeModel
from metaderm.results.lookup import find_result
from metaderm.results.record import SAME_DATA, Record
from metaderm.results.study import Study
from metaderm.store.layout import predictions_path
from metaderm.studies.draft import Draft
from metaderm.text import some

ModelChoice = str | Path | Record | Study


@dataclass(frozen=True)
class _Subject:
    result: Any
    dataset: Dataset
    compute: Compute
    code: dict[str, str | None]  # the learner and the backbone that the user named

    @property
    def chosen_by(self) -> dict[str, str]:
        """The options that chose the run, for a recorded command, which names no folders."""
        return {option: Path(name).name for option, name in self.code.items() if name}

    def _predictions(self) -> pd.DataFrame:
        """The saved table, with each image's `row` in the dataset."""
        if not (path := predictions_path(self.result.path)).exists():
            raise MetadermError(f"The predictions {path} are missing. Make them with: {self.result.command}")
        table = read_table(path, ("image", "class", "probability"), ("episode", "fold", "label"))
        table["probability"] = pd.to_numeric(table["probability"], errors="coerce")
        if table.empty or table["probability"].isna().any():
            raise MetadermError(f"{path} is damaged: a probability is missing or is not a number.")
        table["row"] = pd.Index(self.dataset.table["image"]).get_indexer(table["image"])
        if len(lacking := table["image"][table["row"] < 0].unique()):
            raise MetadermError(
                f"{path} names images that {self.dataset.name} lacks: {some(lacking)}. {SAME_DATA}"
            )
        return table


@dataclass(frozen=True)
class FewShotSubject(_Subject):
    result: Record  # the one that was named; in a folder, the one with the fewest ways and the most shots
    episodes: Episodes  # the one fold's `train` rows are the head images that the model may have seen

    @property
    def title(self) -> str:
        record = self.result
        method = record.name or f"{record.learner} with {record.backbone}"
        return f"{method}, {record.ways}-way {record.shots}-shot, on {self.dataset.title}"

    @cached_property
    def model(self) -> FewShotModel:
        if self.result.unit == "case" or self.result.attributes:
            raise MetadermError(
                f"{self.result.path} is of cases or uses attributes, and this examines single photos. "
                "Run bench without --unit case and --attributes into the same --out: it reuses the training."
            )
        return self.result.open_model(0, **self.code, device=self.compute.device)

    @cached_property
    def method(self) -> Method:
        return stored_method(self.result.model_file(), self.model.info.model_dump(), **self.code)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each class of each query: `episode`, `row`, `label`, `class`, `probability`."""
        table = self._predictions()
        return table.assign(label=self.dataset.table["label"].to_numpy(object)[table["row"]])

    def fitted(self, rows: np.ndarray) -> FittedModel:
        """With these images as its support set."""
        model, table = self.model, self.dataset.table.iloc[rows]
        pixels = self.dataset.pixels(model.encoder.backbone.size, rows)[:]
        columns = (list(table[name]) for name in ("label", "image", "group"))
        return model.fit(Support.read(model.encoder, model.needs, pixels, *columns))

    def check_inductive(self) -> None:
        if self.result.transductive:
            raise MetadermError(
                f"{self.result.learner} is transductive, so its queries cannot be judged one by one."
            )


@dataclass(frozen=True)
class WholeSubject(_Subject):
    result: Study

    @property
    def title(self) -> str:
        return f"the {self.result.kind} classifier on {self.dataset.title}"

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """As for a few-shot run, with every image's `fold`. All of them make one episode."""
        return self._predictions().astype({"fold": int}).assign(episode=0)

    @cached_property
    def model(self) -> WholeModel:
        """The first fold's, which has not seen `test_rows`."""
        model, table = self.result.open_model(1, **self.code, device=self.compute.device), self.predictions
        labels = np.array([*model.classes, ""], object)[model.targets(self.dataset)[table["row"]]]
        if (labels != table["label"]).any():
            raise MetadermError(
                f"The model was trained with other labels than {self.dataset.name}'s. {SAME_DATA}"
            )
        return model

    @cached_property
    def test_rows(self) -> np.ndarray:
        return np.unique(self.predictions["row"][self.predictions["fold"] == 0])

    @cached_property
    def train_rows(self) -> np.ndarray:
        seen = np.flatnonzero(np.isin(self.dataset.hashes, self.model.info.images))
        if not len(rows := np.setdiff1d(seen, self.test_rows)):
            raise MetadermError(
                f"The model was trained on other pixels than {self.dataset.name}'s. {SAME_DATA}"
            )
        return rows


Subject = FewShotSubject | WholeSubject


def open_subject(
    model: ModelChoice,
    dataset: str | Dataset | None = None,
    data: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    learner: str | None = None,
    backbone: str | None = None,
    device: str = "auto",
    draft: Draft | None = None,
) -> Subject:
    """`model` is the `--out` folder of `bench` or `train`, or one record or study. A `draft` notes it."""
    if isinstance(model, str | Path) and Path(model).suffix == ".safetensors":
        raise MetadermError(f"{model} is a model without its test. Name the --out folder of bench or train.")
    result = find_result(model, learner, backbone)
    if isinstance(result, Record) and result.split != "test":
        raise MetadermError(
            f"{result.path} is a validation run, which has a model for each fold. Name a test run."
        )
    loaded, request = result.reopen(dataset, data, options or {})
    if draft:
        draft.examines(result)
        draft.uses(loaded, request)
    opened = loaded, local_compute(device), {"learner": learner, "backbone": backbone}
    if isinstance(result, Study):
        return WholeSubject(result, *opened)
    return FewShotSubject(result, *opened, result.open_episodes(loaded))
