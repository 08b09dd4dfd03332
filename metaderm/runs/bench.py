"""The benchmark: every combination of datasets, learners, backbones, seeds and settings."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from metaderm.config.settings import MAX_SWEEP, Settings, read_toml, sectioned
from metaderm.data.dataset import Dataset
from metaderm.episodes.exchange import read_suite
from metaderm.episodes.sampler import Sampling, count_or_word
from metaderm.errors import MetadermError, check_range
from metaderm.progress import note
from metaderm.results.record import Record, stored_record
from metaderm.runs.answers import Answer, recall, remember, request_path
from metaderm.runs.execution import Execution
from metaderm.runs.job import Job
from metaderm.runs.request import default_preset, open_dataset, out_folder
from metaderm.runs.trial import suite_length
from metaderm.text import counted, some

LEARNERS = ("reptile", "protonet", "finetune")


class JobsFailed(MetadermError):
    """Some jobs failed. `records` holds the results of the others."""

    def __init__(self, failures: list[str], records: list[Record]) -> None:
        listed = "".join(f"\n  {failure}" for failure in failures)
        super().__init__(
            f"{counted(len(failures), 'job')} failed. Running again does only what is missing.{listed}"
        )
        self.records = records


def listed(name: str, values: Any) -> list[Any]:
    """One value, a sequence or a comma list, as a list without repeats."""
    if isinstance(values, str):
        values = [part.strip() for part in values.split(",") if part.strip()]
        values = [count_or_word(value) for value in values] if name in ("ways", "shots", "seed") else values
    elif not isinstance(values, Iterable):
        values = [values]
    if not (distinct := list(dict.fromkeys(values))):
        raise MetadermError(f"--{name} is empty.")
    return distinct


def bench(
    dataset: str | Dataset | Sequence[str | Dataset],
    data: str | Path | None = None,
    *,
    learner: Any = LEARNERS,
    backbone: Any = None,
    ways: int | str | Sequence[int | str] = 2,
    shots: int | str | Sequence[int] = (1, 3, 5),
    seed: int | str | Sequence[int] = 0,
    protocol: str = "strict",
    split: str = "test",
    queries: int | str | None = None,
    with_head: bool = False,
    episode_seed: int = 0,
    episodes: int | None = None,
    suite: str | Path | None = None,
    preset: str | None = None,
    settings: Settings | None = None,
    variants: Mapping[str, Settings] | None = None,
    config: str | Path | None = None,
    out: str | Path = "runs",
    **options: Any,
) -> list[Record]:
    """Train on the head, test on the tail, and return one record for each result.

    The arguments are those of `metaderm bench`. A learner or a backbone is a name, `module:Class`, a class
    or an instance. `settings` changes the preset, as in {"steps": 300, "reptile.lr": 0.5}, and each of the
    named `variants` changes it further. `options` are the fields of `DataOptions` and `Execution`.
    The floors are always added. If any job fails, `JobsFailed` is raised after the others have run.
    """
    execution = Execution(
        **{item.name: options.pop(item.name) for item in fields(Execution) if item.name in options}
    )
    seeds, learners = listed("seed", seed), listed("learner", learner)
    for own in seeds:
        check_range("seed", own, 0, 2**32 - 1)
    per_class = count_or_word(queries)
    samplings = [
        tuple(
            Sampling(protocol, n, k, per_class, split, with_head, episode_seed)
            for k in listed("shots", shots)
        )
        for n in listed("ways", ways)
    ]
    datasets, given = _datasets(dataset, data, options), None
    if suite:
        if len(datasets) > 1:
            raise MetadermError("--suite holds the episodes of one dataset.")
        sampling, length, given = read_suite(Path(suite), datasets[0][0], samplings[0][0])
        samplings, episodes = [(sampling,)], suite_length(episodes, length)
    stacks = _setting_stacks(config, settings or {}, variants or {"": {}}, episodes)
    folder, jobs, backbones = out_folder(out), [], listed("backbone", backbone)
    if math.prod(map(len, (samplings, learners, backbones, stacks, seeds))) > MAX_SWEEP:
        raise MetadermError(f"This sweep has more than {MAX_SWEEP:,} jobs. Split it.")
    for loaded, arguments in datasets:
        chosen, fitters = preset or default_preset(loaded), dict.fromkeys([*learners, *floors(loaded)])
        for suites, fitter, body, (variant, layers), own in itertools.product(
            samplings, fitters, backbones, stacks, seeds
        ):
            jobs.append(
                Job(
                    loaded,
                    suites,
                    fitter,
                    body,
                    chosen,
                    layers,
                    variant,
                    own,
                    "auto",
                    folder,
                    arguments,
                    given,
                )
            )
    return run_jobs(jobs, execution)


def floors(dataset: Dataset) -> list[str]:
    """ISIC's tail classes come largely from different clinics."""
    return ["color"] + ["clinic"] * (dataset.name == "isic2018" and "source" in dataset.attributes)


def _setting_stacks(
    config: str | Path | None, settings: Settings, variants: Mapping[str, Settings], episodes: int | None
) -> list[tuple[str, tuple[Settings, ...]]]:
    """Each variant's name and layers: the file, the file's variant, then the caller's."""
    file = read_toml(Path(config)) if config else {}
    named = file.pop("variants", {"": {}})
    if not (isinstance(named, dict) and named and all(isinstance(own, dict) for own in named.values())):
        raise MetadermError(f"{config}: each variant is a table of settings, such as [variants.wide].")
    if episodes is not None:
        check_range("episodes", episodes, 1, 1_000_000)
    count = {} if episodes is None else {"episodes": episodes, "adapt_episodes": episodes}
    return [
        (
            f"{first} {second}".strip(),
            tuple(map(sectioned, (file, named[first], settings, variants[second], count))),
        )
        for first, second in itertools.product(named, variants)
    ]


def _datasets(
    choices: Any, data: str | Path | None, options: dict[str, Any]
) -> list[tuple[Dataset, tuple[str, ...]]]:
    """Each dataset, with the words that name it in a recorded command."""
    datasets = []
    for choice in [choices] if isinstance(choices, Dataset) else listed("dataset", choices):
        loaded, words = open_dataset(choice, data, options)
        note(f"{loaded.name}: {len(loaded):,} images. Split: {loaded.split_rule}.")
        for side, classes in (("head", loaded.head), ("tail", loaded.tail)):
            note(f"  {side} ({len(classes)}): {some(classes, 20)}")
        datasets.append((loaded, words))
    return datasets


def _records(answer: Answer) -> list[Record]:
    found = [(stored_record(path), variant) for path, variant in answer]
    return [record.model_copy(update={"variant": variant}) for record, variant in found if record]


def run_jobs(jobs: list[Job], execution: Execution) -> list[Record]:
    request = request_path(jobs, execution)
    answer = recall(request)
    if answer and len(records := _records(answer)) == len(answer):
        note("Answered from the store.")
        return records

    from metaderm.runs.sweep import plan_sweep, run_sweep  # these import torch

    planned = plan_sweep(jobs, execution)
    failures = run_sweep(planned, execution)
    answer = [(plan.record_path, plan.variant) for plans in planned for plan in plans]
    if failures:
        raise JobsFailed(failures, _records(answer))
    if request and not any(plans[0].method.user_files for plans in planned):
        remember(request, answer)
    return _records(answer)
