"""`metaderm episodes` and `metaderm score`: for methods that run in other programs."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metaderm.cli import options
from metaderm.cli.groups import with_option_groups
from metaderm.data.options import DataOptions
from metaderm.errors import MetadermError

Shots = Annotated[int, Option(help="Labelled examples of each class.")]


@with_option_groups
def episodes(
    *,
    dataset: options.DatasetName,
    out: Annotated[Path, Option(help="The CSV file to write.")],
    data: options.Data = None,
    ways: options.Ways = "2",
    shots: Shots = 5,
    episodes: Annotated[int, Option(help="Test episodes.")] = 600,
    drawing: options.Drawing,
    trainable: Annotated[
        Path | None, Option(help="Also list the images that may be trained on, as CSV.")
    ] = None,
    reading: DataOptions,
) -> None:
    """Write the episodes that `bench` tests on: episode, role, image, label, group.

    Example: metaderm episodes --dataset demo --shots 5 --out episodes.csv --trainable head.csv
    """
    from metaderm.data.tables.files import write_table
    from metaderm.episodes.exchange import trainable_table
    from metaderm.episodes.sampler import Sampling, count_or_word, sample_episodes
    from metaderm.progress import note
    from metaderm.results.request import open_dataset

    for path in filter(None, (out, trainable)):
        if not path.name.lower().endswith((".csv", ".csv.gz")):
            raise MetadermError(f"The name {path} must end in .csv or .csv.gz.")
    counts = {"ways": count_or_word(ways), "shots": shots, "queries": count_or_word(drawing.queries)}
    sampling = Sampling(**vars(drawing) | counts)
    loaded = open_dataset(dataset, data, vars(reading), drawing.unit)[0]
    suite = sample_episodes(loaded, sampling, episodes)
    write_table(suite.table(loaded), out)
    if suite.left_out:
        note(f"Too small for {shots}-shot episodes, so left out: {', '.join(suite.left_out)}")
    note(f"Wrote {len(suite):,} {suite.ways}-way {shots}-shot episodes of {loaded.title} to {out}")
    if trainable:
        write_table(trainable_table(loaded, suite), trainable)
        note(f"Wrote the images that may be trained on to {trainable}")


@with_option_groups
def score(
    predictions: Annotated[Path, Argument(help="A table of episode, image, class, probability.")],
    *,
    dataset: options.DatasetName,
    learner: Annotated[str, Option(help="The method's name.")],
    pretraining: Annotated[str, Option(help="The data behind its starting weights, or 'none'.")],
    transductive: Annotated[
        bool | None,
        Option(
            "--transductive/--inductive", help="Whether a query's score may depend on the others. Required."
        ),
    ] = None,
    uses_names: Annotated[
        bool, Option("--uses-names", help="The method reads the classes' names, and is ranked with such.")
    ] = False,
    backbone: Annotated[str, Option(help="Its network's name.")] = "",
    attributes: options.Attributes = "",
    data: options.Data = None,
    suite: options.Suite = None,
    ways: options.Ways = "2",
    shots: Shots = 5,
    episodes: Annotated[int | None, Option(help="Test episodes. Default: all of --suite, else 600.")] = None,
    drawing: options.Drawing,
    seed: Annotated[int, Option(help="The seed that it was trained with.")] = 0,
    out: options.Out = Path("runs"),
    as_json: options.Json = False,
    reading: DataOptions,
) -> None:
    """Make a record from probabilities that another program computed on our episodes.

    Example: metaderm score mine.csv --dataset demo --suite episodes.csv --learner mine --pretraining none
    --inductive
    """
    from metaderm.progress import note
    from metaderm.reports.results import format_results
    from metaderm.runs.external import score_predictions

    if transductive is None:
        raise MetadermError(
            "Declare --inductive, or --transductive if a query's score may depend on the others."
        )
    record = score_predictions(
        predictions, dataset, data, learner=learner, pretraining=pretraining, transductive=transductive,
        backbone=backbone, suite=suite, ways=ways, shots=shots, episodes=episodes, seed=seed,
        attributes=attributes, uses_names=uses_names, out=out, **vars(drawing), **vars(reading),
    )  # fmt: skip
    print(json.dumps([record.summary()], indent=1) if as_json else format_results([record]))
    note(f"The record is in {out}")
