"""One independent piece of a sweep. It is plain data, so that it can be sent to another machine."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from metaderm.config.settings import Settings
from metaderm.data.dataset import Dataset
from metaderm.episodes.sampler import Sampling
from metaderm.episodes.suite import Episodes
from metaderm.results.record import Selection
from metaderm.results.request import DataRequest


@dataclass(frozen=True)
class Job:
    """One method and training seed on one dataset, tested at each number of shots."""

    dataset: Dataset
    samplings: tuple[Sampling, ...]
    learner: Any  # a name, a class or an instance
    backbone: Any
    preset: str
    layers: tuple[Settings, ...]
    variant: str
    seed: int
    device: str
    out: Path
    data: DataRequest
    suite: Episodes | None = None  # from a user's file
    selection: Selection | None = None  # how its variant was chosen
    precision: str = ""  # as settled by the machine that sent it, whose cards may be others
