"""`metaderm bench` and `metaderm episodes`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from metaderm.cli import options
from metaderm.cli.groups import with_option_groups
from metaderm.data.options import DataOptions
from metaderm.runs.execution import Execution


@with_option_groups
def bench(
    *,
    dataset: Annotated[str, Option(help="See `metaderm list`.")],
    data: options.Data = None,
    ways: Annotated[str, Option(help="Classes in an episode, or 'all'.")] = "2",
    shots: Annotated[str, Option(help="Labelled examples of each class.")] = "1,3,5",
    learner: Annotated[str, Option(help="Names, or module:Class.")] = "reptile,protonet,finetune",
    backbone: Annotated[
        str | None,
        Option(help="Names, timm:NAME, table:FILE or module:Class. Default: p4m, or the learner's own."),
    ] = None,
    protocol: options.Protocol = "strict",
    preset: Annotated[
        str | None, Option(help="quick, standard or paper. Default: standard; for demo, quick.")
    ] = None,
    episodes: Annotated[
        int | None, Option(help="Test episodes for every learner. Default: the preset's.")
    ] = None,
    seed: Annotated[str, Option(help="Seeds training.")] = "0",
    episode_seed: options.EpisodeSeed = 0,
    split: options.Split = "test",
    queries: options.Queries = None,
    with_head: options.WithHead = False,
    assignments: options.Set = None,
    config: Annotated[Path | None, Option(help="A TOML file of settings and named variants.")] = None,
    out: Annotated[Path, Option(help="The folder for records, predictions and models.")] = Path("runs"),
    as_json: options.Json = False,
    reading: DataOptions,
    execution: Execution,
) -> None:
    """Train on a dataset's common classes and test on its rare ones.

    --dataset, --ways, --shots, --learner, --backbone, --seed and --set take comma lists.

    Example: metaderm bench --dataset demo --learner protonet --backbone plain,p4m
    """
    from metaderm.progress import note
    from metaderm.reports.results import format_results
    from metaderm.runs import bench as library
    from metaderm.runs.settings import sweep

    def show(records: list[Any]) -> None:
        print(
            json.dumps([record.summary() for record in records], indent=1)
            if as_json
            else format_results(records)
        )
        note(f"Records, predictions and models are in {out}")

    try:
        records = library.bench(
            dataset, data, learner=learner, backbone=backbone, ways=ways, shots=shots, seed=seed,
            protocol=protocol, split=split, queries=queries, with_head=with_head, episode_seed=episode_seed,
            episodes=episodes, preset=preset, variants=sweep(assignments or []), config=config, out=out,
            **vars(reading), **vars(execution),
        )  # fmt: skip
    except library.JobsFailed as failure:
        if failure.records:
            show(failure.records)
        raise
    show(records)


@with_option_groups
def episodes(
    *,
    dataset: Annotated[str, Option(help="See `metaderm list`.")],
    out: Annotated[Path, Option(help="The CSV file to write.")],
    data: options.Data = None,
    ways: Annotated[str, Option(help="Classes in an episode, or 'all'.")] = "2",
    shots: Annotated[int, Option(help="Labelled examples of each class.")] = 5,
    protocol: options.Protocol = "strict",
    episodes: Annotated[int, Option(help="Test episodes.")] = 600,
    episode_seed: options.EpisodeSeed = 0,
    split: options.Split = "test",
    queries: options.Queries = None,
    with_head: options.WithHead = False,
    reading: DataOptions,
) -> None:
    """Write the episodes that `bench` tests on: episode, role, image, label, group.

    Example: metaderm episodes --dataset demo --shots 5 --out episodes.csv
    """
    from metaderm.data.load import load_dataset
    from metaderm.data.tables import write_table
    from metaderm.episodes.sampler import Sampling, count_or_word, sample_episodes
    from metaderm.progress import note

    sampling = Sampling(
        protocol, count_or_word(ways), shots, count_or_word(queries), split, with_head, episode_seed
    )
    loaded = load_dataset(dataset, data, **vars(reading))
    suite = sample_episodes(loaded, sampling, episodes)
    write_table(suite.table(loaded), out)
    if suite.left_out:
        note(f"Too small for {shots}-shot episodes, so left out: {', '.join(suite.left_out)}")
    caveats = f" ({', '.join(loaded.caveats)})" if loaded.caveats else ""
    note(f"Wrote {len(suite):,} {suite.ways}-way {shots}-shot episodes of {loaded.name}{caveats} to {out}")
