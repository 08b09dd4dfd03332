"""`metaderm train checklist`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from metaderm.cli import options
from metaderm.cli.groups import with_option_groups
from metaderm.cli.show import show_study
from metaderm.data.options import DataOptions


@with_option_groups
def checklist(
    *,
    dataset: options.DatasetName,
    data: options.Data = None,
    tasks: Annotated[
        str | None,
        Option(help="Label columns, with commas. Default: the diagnosis, and the seven criteria if present."),
    ] = None,
    variant: Annotated[
        str, Option(help="standard, binary (melanoma against the rest) or gates-off (no sharing).")
    ] = "standard",
    split: Annotated[
        str, Option(help="test, or validation: held-out images for choosing settings.")
    ] = "test",
    preset: options.Preset = None,
    assignments: options.Set = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    out: options.Out = Path("runs"),
    as_json: options.Json = False,
    reading: DataOptions,
) -> None:
    """Train a gated multi-task network (Coppola et al.) on the 7-point checklist, or on any label columns.

    Example: metaderm train checklist --dataset demo --out gated
    """
    from metaderm.config.settings import single
    from metaderm.studies.checklist.train import train_checklist

    study = train_checklist(
        dataset, data, tasks=tasks, variant=variant, split=split, preset=preset,
        settings=single(assignments), seed=seed, device=device, out=out, **vars(reading),
    )  # fmt: skip
    show_study(study, out, as_json)
