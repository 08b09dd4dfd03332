"""`Run`, which says what was run, and `Result`, which records and studies share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import PrivateAttr

import metaderm
from metaderm.data.dataset import Dataset
from metaderm.episodes.sampler import Sampling
from metaderm.errors import MetadermError
from metaderm.results.request import DataRequest, open_dataset
from metaderm.store.documents import Frozen
from metaderm.store.layout import model_path


class Run(Frozen):
    """The data, method, sampling and seed behind a result. For an audit, the method is the examined one."""

    key: str  # of everything that decides the result
    data: DataRequest
    learner: str = ""
    backbone: str = ""
    preset: str = ""
    settings: dict[str, Any] = {}
    sampling: Sampling | None = None  # as it was asked for, where there are episodes
    episodes: int = 0
    seed: int = 0


class Result(Run):
    """A result holds no paths, file names or patient ids, so it can be shared."""

    version: str = metaderm.__version__
    command: str
    dataset: str
    caveats: tuple[str, ...]
    device: str = ""
    models: tuple[str, ...] = ()  # their keys

    _path: Path | None = PrivateAttr(None)

    def __eq__(self, other: object) -> bool:
        """Wherever each was read from."""
        return type(other) is type(self) and vars(other) == vars(self)

    @property
    def run(self) -> Run:
        return Run(**{name: getattr(self, name) for name in Run.model_fields})

    @property
    def path(self) -> Path:
        """The file that it was read from or written to."""
        if self._path is None:
            raise MetadermError("This result is in no file, so its models and predictions cannot be found.")
        return self._path

    def at(self, path: str | Path) -> Self:
        self._path = Path(path).absolute()
        return self

    def open_dataset(self, data: str | Path | None = None, **options: Any) -> Dataset:
        """The data that it was made with.

        Args:
            data: Where the dataset is, if not in its default place.
            options: Fields of `DataOptions`. Private ones, such as `where`, must be given again.
        """
        from metaderm.data import torch_dataset  # it imports torch

        return torch_dataset.Dataset.of(self.reopen(None, data, options)[0])

    def reopen(
        self, dataset: str | Dataset | None, data: str | Path | None, options: Mapping[str, Any]
    ) -> tuple[Dataset, DataRequest]:
        """As `open_dataset`, where a `dataset` that is given stands in for the recorded one."""
        if not isinstance(dataset, Dataset):
            options = self.data.completed(self._path or f"A record of {self.dataset}", data, options)
        return open_dataset(self.data.name if dataset is None else dataset, data, options)

    def model_file(self, place: int = 0) -> Path:
        if place >= len(self.models):
            raise MetadermError(f"{self.path} has no model here. It was made by: {self.command}")
        if not (file := model_path(self.path.parents[1], self.models[place])).exists():
            raise MetadermError(
                f"The model of {self.path} should be {file}, which is missing. Make it with: {self.command}"
            )
        return file

    def open_model(
        self, place: int = 0, *, learner: str | None = None, backbone: str | None = None, device: str = "auto"
    ) -> Any:
        """What it learned: a record's `FewShotModel`, or a training's `Model`.

        Args:
            place: Which of `models`. A record has one for each fold, and a training has its final one first.
            learner: Names your own code, such as "mine.py:Mine", which a file alone may not choose to run.
            backbone: The same, for the backbone.
            device: auto, cpu, cuda, cuda:N or mps.
        """
        from metaderm.results.model_files import open_model  # it imports torch

        return open_model(self.model_file(place), learner, backbone, device)
