"""Named, versioned lists of tasks, and which records count towards them."""

import tomllib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from metaderm.episodes.sampler import Sampling
from metaderm.errors import unknown
from metaderm.results.record import Record
from metaderm.store.documents import Frozen
from metaderm.text import flag, some

DEFAULT = "rare-skin"
CHANGING_THE_SPLIT = ("head", "tail", "train_on")


class BenchmarkTask(NamedTuple):
    dataset: str
    ways: int
    shots: int

    @classmethod
    def of(cls, record: Record) -> "BenchmarkTask":
        return cls(record.dataset, record.ways, record.shots)


def drawn_as(record: Record) -> Sampling:
    """The record's sampling, with the queries that its protocol chose spelled out."""
    return replace(record.sampling, queries=record.queries if isinstance(record.queries, int) else "all")


class Benchmark(Frozen):
    name: str
    version: int
    protocol: str
    episodes: int
    episode_seed: int
    queries: int
    shots: tuple[int, ...]
    caveats: tuple[str, ...]  # those that a result may have
    ways: dict[str, tuple[int, ...]]  # by dataset

    @property
    def title(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def tasks(self) -> list[BenchmarkTask]:
        return [
            BenchmarkTask(dataset, ways, shots)
            for dataset, numbers in self.ways.items()
            for ways in numbers
            for shots in self.shots
        ]

    def sampling(self, task: BenchmarkTask) -> Sampling:
        return Sampling(self.protocol, task.ways, task.shots, self.queries, episode_seed=self.episode_seed)

    def asks(self, record: Record) -> bool:
        """Whether the record's episodes are drawn as those of one of the tasks."""
        task = BenchmarkTask.of(record)
        return task in self.tasks and drawn_as(record) == self.sampling(task)

    def objection(self, record: Record) -> str:
        """Why a record that it `asks` for does not count. Empty if it does."""
        changes = [caveat for caveat in record.caveats if caveat not in self.caveats]
        changes += [flag(option) for option in record.data.options if option in CHANGING_THE_SPLIT]
        if changes:
            return f"the data was changed ({some(changes)})"
        if record.own_suite:
            return "the episodes came from a file"
        return f"fewer than {self.episodes} episodes were run" * (record.episodes < self.episodes)

    def counts(self, record: Record) -> bool:
        return self.asks(record) and not self.objection(record)


def find_benchmark(name: str) -> Benchmark:
    """A benchmark by `NAME`, which is its latest version, or by `NAME@VERSION`."""
    listed = tomllib.loads(Path(__file__).with_name("benchmarks.toml").read_text(encoding="utf-8"))
    versions = [Benchmark.model_validate(entry) for entry in listed["benchmark"]]
    known = {spelling: found for found in versions for spelling in (found.name, found.title)}
    if name not in known:
        raise unknown("benchmark", name, known)
    return known[name]


def tasks_text(tasks: Iterable[BenchmarkTask], among: Iterable[BenchmarkTask]) -> str:
    """The tasks in few words. Where they are all of a dataset's `among` the others, its name is enough."""
    left, everything, names = list(tasks), list(among), []
    for dataset, ways, shots in list(left):
        whole = [task for task in everything if task.dataset == dataset]
        spans = {
            dataset: whole,
            f"{dataset} {ways}-way": [task for task in whole if task.ways == ways],
            f"{dataset} {ways}-way {shots}-shot": [BenchmarkTask(dataset, ways, shots)],
        }
        for name, span in spans.items():
            if span and set(span) <= set(left):
                names.append(name)
                left = [task for task in left if task not in span]
    return ", ".join(names)
