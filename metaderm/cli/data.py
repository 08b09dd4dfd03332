"""`metaderm data`: check a dataset, or download one."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from metaderm.cli.groups import with_option_groups
from metaderm.cli.options import Data, DatasetName, Json
from metaderm.data.options import DataOptions

app = typer.Typer(
    help="Check or download a dataset.\n\nExample: metaderm data check --dataset demo", no_args_is_help=True
)


@app.command()
@with_option_groups
def check(
    dataset: DatasetName,
    options: DataOptions,
    data: Data = None,
    plot: Annotated[Path | None, typer.Option(help="Save the long-tail plot: png, svg or pdf.")] = None,
    write_label_map: Annotated[Path | None, typer.Option(help="Save a CSV to edit for --label-map.")] = None,
    as_json: Json = False,
) -> None:
    """Show the classes, groups, feasible episodes and every problem. Exits with 1 if bench would stop.

    Example: metaderm data check --dataset demo --plot classes.png
    """
    from metaderm.audits.data_check import check_dataset
    from metaderm.data import labels
    from metaderm.reports.class_plot import check_text, save_class_plot

    result = check_dataset(dataset, data, **asdict(options))
    if plot:
        save_class_plot(result, plot)
    if write_label_map:
        labels.write_label_map(result.classes, write_label_map)
    print(json.dumps(asdict(result), indent=2) if as_json else check_text(result))
    raise typer.Exit(0 if result.ready else 1)


@app.command()
def fetch(
    dataset: DatasetName,
    data: Data = None,
    url: Annotated[str | None, typer.Option(help="A mirror's folder that holds the official files.")] = None,
) -> None:
    """Download a public dataset, or print the steps for one that needs registration.

    Example: metaderm data fetch --dataset isic2018
    """
    from metaderm.data.fetch import fetch_dataset

    print(fetch_dataset(dataset, data, url))
