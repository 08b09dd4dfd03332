"""The benchmark: every combination of datasets, learners, backbones, seeds and settings."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from metaderm.config.settings import MAX_SWEEP, Settings, default_preset, read_toml, sectioned
from metaderm.data.dataset import Dataset
from metaderm.episodes.exchange import read_suite
from metaderm.episodes.sampler import Sampling, count_or_word
from metaderm.errors import MetadermError, check_range
from metaderm.progress import note
from metaderm.results.benchmark import find_benchmark
from metaderm.results.records import Records
from metaderm.results.request import open_dataset
from metaderm.results.trial import suite_length
from metaderm.runs.at_hand import Work, benchmark_work
from metaderm.runs.executors.options import Execution
from metaderm.runs.job import Job
from metaderm.store.layout import out_folder
from metaderm.text import comma_list, some

LEARNERS = ("reptile", "protonet", "finetune")
SHOTS = (1, 3, 5)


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
    dataset: str | Dataset | Sequence[str | Dataset] | None = None,
    data: str | Path | None = None,
    *,
    benchmark: str | None = None,
    learner: Any = LEARNERS,
    backbone: Any = None,
    ways: int | str | Sequence[int | str] | None = None,
    shots: int | str | Sequence[int] | None = None,
    seed: int | str | Sequence[int] = 0,
    protocol: str = "strict",
    split: str = "test",
    queries: int | str | None = None,
    with_head: bool = False,
    episode_seed: int = 0,
    unit: str = "image",
    attributes: str | Sequence[str] = (),
    episodes: int | None = None,
    suite: str | Path | None = None,
    preset: str | None = None,
    settings: Settings | None = None,
    variants: Mapping[str, Settings] | None = None,
    config: str | Path | None = None,
    select: str | None = None,
    out: str | Path = "runs",
    **options: Any,
) -> Records:
    """Train on the head, test on the tail, and return one record for each result, the floors' too.

    If any job fails, `JobsFailed` is raised after the others have run.

    Args:
        dataset: A name or a `Dataset`. This and the next five arguments also take several values.
        learner: A name, `module:Class`, a class or an instance.
        backbone: The same. By default each learner's own.
        ways: The classes in an episode, or "all". By default 2.
        shots: The labelled examples of each class. By default 1, 3 and 5.
        seed: Seeds training.
        data: The dataset's folder or table. By default `$METADERM_DATA/NAME`.
        benchmark: A name such as "rare-skin", whose tasks are run on the datasets at hand. `dataset`, `ways`
            and `shots` then narrow them, and `data` is the folder that holds the datasets.
        protocol, split, queries, with_head, episode_seed, unit: As in `Sampling`.
        attributes: Columns of the dataset that the learners see beside the images, such as "age,sex,site".
        episodes: The test episodes for every learner. By default the preset's.
        suite: A file from `metaderm episodes`, whose episodes are used instead.
        preset: quick, standard or paper.
        settings: Changes to the preset, as in {"steps": 300, "reptile.lr": 0.5}.
        variants: Further changes by name, each of which is run.
        config: A TOML file of settings and variants.
        select: A rule, such as "accuracy". The variants then run on validation classes, and only each
            method's winner runs on the tail.
        out: The folder for records, predictions and models.
        options: Fields of `DataOptions` and `Execution`.
    """
    execution = Execution(
        **{item.name: options.pop(item.name) for item in fields(Execution) if item.name in options}
    )
    seeds, learners = listed("seed", seed), listed("learner", learner)
    for number in seeds:
        check_range("seed", number, 0, 2**32 - 1)
    sampling = Sampling(protocol, 2, 1, count_or_word(queries), split, with_head, episode_seed, unit)
    asked: dict[str, Any] = {
        "dataset": [dataset] if isinstance(dataset, Dataset) else dataset,
        "ways": ways,
        "shots": shots,
    }
    asked = {name: listed(name, values) for name, values in asked.items() if values is not None}
    if benchmark:
        tasks = find_benchmark(benchmark)
        rules = {
            name: value for name, value in vars(sampling).items() if value != getattr(Sampling(shots=1), name)
        }
        rules |= {
            name: value for name, value in (("suite", suite), ("episodes", episodes)) if value is not None
        }
        work, episodes = benchmark_work(tasks, asked, data, options, rules), tasks.episodes
    else:
        work = _work(asked, sampling, data, options)
    given = None
    if suite:
        if len(work) > 1:
            raise MetadermError("--suite holds the episodes of one dataset.")
        sampling, length, given = read_suite(Path(suite), work[0].dataset, work[0].samplings[0][0])
        work, episodes = [work[0]._replace(samplings=[(sampling,)])], suite_length(episodes, length)
    settings = dict(settings or {}) | ({"attributes": comma_list(attributes)} if attributes else {})
    stacks = _setting_stacks(config, settings, variants or {"": {}}, episodes)
    folder, jobs, backbones = out_folder(out), [], listed("backbone", backbone)
    if math.prod(map(len, (work[0].samplings, learners, backbones, stacks, seeds))) > MAX_SWEEP:
        raise MetadermError(f"This sweep has more than {MAX_SWEEP:,} jobs. Split it.")
    for loaded, request, samplings in work:
        note(f"{loaded.name}: {len(loaded):,} images. Split: {loaded.split_rule}.")
        if unit == "case" and loaded.lesions:
            sizes = np.unique(loaded.cases, return_counts=True)[1]
            note(f"  {len(sizes):,} cases, of which {(sizes > 1).sum():,} have more than one photo")
        for side, classes in (("head", loaded.head), ("tail", loaded.tail)):
            note(f"  {side} ({len(classes)}): {some(classes, 20)}")
        chosen, fitters = preset or default_preset(loaded.name), dict.fromkeys([*learners, *floors(loaded)])
        jobs += [
            Job(
                loaded,
                suites,
                fitter,
                network,
                chosen,
                layers,
                variant,
                number,
                "auto",
                folder,
                request,
                given,
            )
            for suites, fitter, network, (variant, layers), number in itertools.product(
                samplings, fitters, backbones, stacks, seeds
            )
        ]
    # These import torch, which a mistake in the data or the options should not have to wait for.
    from metaderm.runs.select import run_selected
    from metaderm.runs.sweep import run_jobs

    return run_selected(jobs, execution, select) if select else run_jobs(jobs, execution)


def floors(dataset: Dataset) -> list[str]:
    """ISIC's tail classes come largely from different clinics."""
    return ["color"] + ["clinic"] * (dataset.name == "isic2018" and "source" in dataset.attributes)


def _setting_stacks(
    config: str | Path | None, settings: Settings, variants: Mapping[str, Settings], episodes: int | None
) -> list[tuple[str, tuple[Settings, ...]]]:
    """Each variant's name and layers: the file, the file's variant, then the caller's."""
    file = read_toml(Path(config)) if config else {}
    named = file.pop("variants", {"": {}})
    if not (isinstance(named, dict) and named and all(isinstance(table, dict) for table in named.values())):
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


def _work(
    asked: Mapping[str, Any], rules: Sampling, data: str | Path | None, options: dict[str, Any]
) -> list[Work]:
    """Every number of ways and shots, on every dataset."""
    if "dataset" not in asked:
        raise MetadermError("Give --dataset, such as demo, or --benchmark rare-skin. See `metaderm list`.")
    samplings = [
        tuple(replace(rules, ways=n, shots=k) for k in asked.get("shots", SHOTS))
        for n in asked.get("ways", [2])
    ]
    return [Work(*open_dataset(choice, data, options, rules.unit), samplings) for choice in asked["dataset"]]
