"""Which of a benchmark's tasks can be run with the datasets at hand."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from metaderm.data.catalog import default_folder, how_to_get
from metaderm.data.dataset import Dataset
from metaderm.data.load import data_options
from metaderm.data.options import changed
from metaderm.episodes.sampler import Sampling, sample_episodes
from metaderm.errors import MetadermError
from metaderm.progress import note
from metaderm.results.benchmark import Benchmark, BenchmarkTask, tasks_text
from metaderm.results.request import DataRequest, open_dataset
from metaderm.text import flag, some

HARMLESS_OPTIONS = ("skip_bad_images",)  # the others change a dataset's classes, rows or groups


class Work(NamedTuple):
    dataset: Dataset
    request: DataRequest
    samplings: list[tuple[Sampling, ...]]  # for each number of ways, one for each number of shots


def _chosen_tasks(benchmark: Benchmark, narrowing: Mapping[str, Sequence[Any]]) -> list[BenchmarkTask]:
    tasks = benchmark.tasks
    for name, values in narrowing.items():
        known = dict.fromkeys(getattr(task, name) for task in tasks)
        if others := [value for value in values if value not in known]:
            raise MetadermError(
                f"{benchmark.title} has no --{name} {some(others)} here, only {some(known, 10)}."
            )
        tasks = [task for task in tasks if getattr(task, name) in values]
    return tasks


def _open(
    name: str, data: str | Path | None, alone: bool, options: Mapping[str, Any]
) -> tuple[Dataset, DataRequest]:
    """For several datasets, `data` is the folder that holds one folder for each."""
    place = data if alone or data is None else Path(data).expanduser() / name
    if not (folder := Path(place or default_folder(name)).expanduser()).exists():
        raise MetadermError(how_to_get(name, folder))
    return open_dataset(name, place, options)


def benchmark_work(
    benchmark: Benchmark,
    narrowing: Mapping[str, Sequence[Any]],
    data: str | Path | None,
    options: Mapping[str, Any],
    rules: Mapping[str, Any],
) -> list[Work]:
    """The tasks that can be run. A note names each of the others, with the cause.

    Args:
        benchmark: From `find_benchmark`.
        narrowing: The values to keep, for any of `dataset`, `ways` and `shots`.
        data: The folder that holds the datasets. If only one is kept, that one's.
        options: Fields of `DataOptions`.
        rules: The other arguments that decide episodes, as far as they were given.
    """
    data_options(**options)
    if fixed := [*rules, *(name for name in changed(options) if name not in HARMLESS_OPTIONS)]:
        raise MetadermError(
            f"{benchmark.title} fixes its data and episodes. Leave out {some(map(flag, fixed))}."
        )
    tasks, work, missing = _chosen_tasks(benchmark, narrowing), [], []
    names = dict.fromkeys(task.dataset for task in tasks)
    for name in names:
        try:
            dataset, request = _open(name, data, len(names) == 1, options)
        except MetadermError as error:
            missing.append(f"{name}: {error}")
            continue
        by_ways: dict[int, list[Sampling]] = {}
        for task in (task for task in tasks if task.dataset == name):
            try:
                sample_episodes(dataset, sampling := benchmark.sampling(task), 1)
                by_ways.setdefault(task.ways, []).append(sampling)
            except MetadermError as error:  # a partial copy may have too few classes
                missing.append(f"{tasks_text([task], tasks)}: {error}")
        work += [Work(dataset, request, [*map(tuple, by_ways.values())])] * bool(by_ways)
    causes = "".join("\n  " + cause.replace("\n", "\n    ") for cause in missing)
    if not work:
        raise MetadermError(f"No task of {benchmark.title} can be run.{causes}")
    count = sum(len(suites) for found in work for suites in found.samplings)
    running = f"Running {count} of the {len(benchmark.tasks)} tasks of {benchmark.title}."
    note(running + f" Missing:{causes}" * bool(missing))
    return work
