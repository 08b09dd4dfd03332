"""`metaderm bench`."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from metaderm.cli import options
from metaderm.cli.groups import with_option_groups
from metaderm.data.options import DataOptions
from metaderm.runs.executors.options import Execution

TOPICS = {
    "What to run": ("dataset", "data", "benchmark", "learner", "backbone", "seed"),
    "Settings": ("preset", "assignments", "config", "select", "show_settings"),
    "Episodes": ("ways", "shots", "episodes", *(field.name for field in fields(options.Drawing)), "suite"),
    "Results": ("out", "as_json"),
    "Choosing classes and images": (
        "head",
        "tail",
        "where",
        "label_map",
        "modality",
        "train_on",
        "train_data",
    ),
    "Reading the data": tuple(field.name for field in fields(DataOptions)),
    "Where it runs": tuple(field.name for field in fields(Execution)),
}


@with_option_groups
def bench(
    *,
    dataset: Annotated[str | None, Option(help="See `metaderm list`.")] = None,
    benchmark: Annotated[
        str | None,
        Option(help="rare-skin: run its tasks on the datasets at hand. --dataset and --ways narrow them."),
    ] = None,
    data: options.Data = None,
    ways: Annotated[str | None, Option(help="Classes in an episode, or 'all'. Default: 2.")] = None,
    shots: Annotated[str | None, Option(help="Labelled examples of each class. Default: 1,3,5.")] = None,
    learner: Annotated[str, Option(help="Names, or module:Class.")] = "reptile,protonet,finetune",
    backbone: Annotated[
        str | None,
        Option(help="Names, timm:NAME, table:FILE, trained:FOLDER or module:Class. Default: p4m."),
    ] = None,
    preset: options.Preset = None,
    episodes: Annotated[
        int | None, Option(help="Test episodes for every learner. Default: the preset's.")
    ] = None,
    seed: Annotated[str, Option(help="Seeds training.")] = "0",
    drawing: options.Drawing,
    attributes: options.Attributes = "",
    suite: options.Suite = None,
    assignments: options.Set = None,
    config: Annotated[Path | None, Option(help="A TOML file of settings and named variants.")] = None,
    select: Annotated[
        str | None,
        Option(help="Choose among the variants on validation classes, by accuracy, auc or worst-accuracy."),
    ] = None,
    out: options.Out = Path("runs"),
    as_json: options.Json = False,
    reading: DataOptions,
    execution: Execution,
) -> None:
    """Train on a dataset's common classes and test on its rare ones.

    --dataset, --ways, --shots, --learner, --backbone, --seed and --set take comma lists.

    Example: metaderm bench --dataset demo --learner protonet --backbone plain,p4m
    """
    from metaderm.config.settings import sweep
    from metaderm.leaderboard.leaderboard import make_leaderboard
    from metaderm.progress import note
    from metaderm.reports.leaderboard import format_leaderboard
    from metaderm.reports.results import format_results
    from metaderm.results.records import JobsFailed
    from metaderm.runs import bench as library

    def show(records: list[Any]) -> None:
        print(
            json.dumps([record.summary() for record in records], indent=1)
            if as_json
            else format_results(records)
        )
        if benchmark and not as_json:
            print("\n" + format_leaderboard(make_leaderboard(records, benchmark=benchmark)), end="")
        note(f"Records, predictions and models are in {out}")

    try:
        records = library.bench(
            dataset, data, learner=learner, backbone=backbone, ways=ways, shots=shots, seed=seed,
            episodes=episodes, preset=preset, variants=sweep(assignments or []), config=config, out=out,
            attributes=attributes, suite=suite, select=select, benchmark=benchmark,
            **vars(drawing), **vars(reading), **vars(execution),
        )  # fmt: skip
    except JobsFailed as failure:
        if failure.records:
            show(failure.records)
        raise
    show(records)
