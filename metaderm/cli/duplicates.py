"""`metaderm audit duplicates`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from metaderm.cli.groups import with_option_groups
from metaderm.cli.options import Data, DatasetName, Device, Json, Out
from metaderm.data.options import DataOptions


@with_option_groups
def duplicates(
    dataset: DatasetName,
    options: DataOptions,
    data: Data = None,
    backbone: Annotated[str | None, typer.Option(help="A pretrained network. Default: ResNet-18.")] = None,
    size: Annotated[
        int | None, typer.Option(help="Its input size. Default: 96, or 160 with --backbone.")
    ] = None,
    device: Device = "auto",
    out: Out = Path("runs"),
    as_json: Json = False,
) -> None:
    """Find copies and re-shot lesions. Pass the groups.csv that it writes to bench --groups.

    Example: metaderm audit duplicates --dataset isic2018
    """
    from metaderm.data.load import read_dataset
    from metaderm.duplicates import find_duplicates
    from metaderm.progress import note
    from metaderm.reports.contact_sheet import save_duplicates, summary_text
    from metaderm.store.layout import out_folder

    loaded = read_dataset(dataset, data, **asdict(options))
    out_folder(out)
    found = find_duplicates(loaded, backbone=backbone, size=size, device=device)
    groups, sheet = save_duplicates(loaded, found, out)
    summary = {"dataset": loaded.name, "caveats": loaded.caveats} | found.summary()
    print(json.dumps(summary, indent=2) if as_json else summary_text(loaded, found))
    note(f"Wrote {groups}, for bench --groups, and {sheet}.")
