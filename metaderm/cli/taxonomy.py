"""`metaderm train taxonomy`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from metaderm.cli import options
from metaderm.cli.groups import with_option_groups
from metaderm.cli.show import show_study
from metaderm.data.options import DataOptions


@with_option_groups
def taxonomy(
    *,
    dataset: options.DatasetName,
    data: options.Data = None,
    taxonomy: Annotated[
        Path | None,
        Option(help="A table of node, parent, level, malignant. Default: the dataset's, or flat."),
    ] = None,
    backbone: Annotated[str | None, Option(help="As for bench. Default: the preset's.")] = None,
    folds: Annotated[int | None, Option(help="Of the cross-validation. Default: the preset's.")] = None,
    head_only: Annotated[
        bool,
        Option("--head-only", help="Leave out the tail, so that the network can be a few-shot backbone."),
    ] = False,
    preset: options.Preset = None,
    assignments: options.Set = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    out: options.Out = Path("runs"),
    as_json: options.Json = False,
    reading: DataOptions,
) -> None:
    """Train a classifier over a tree of diseases (Esteva et al.), and cross-validate it.

    Example: metaderm train taxonomy --dataset demo --out tree
    """
    from metaderm.config.settings import single
    from metaderm.studies.taxonomy.train import train_taxonomy

    study = train_taxonomy(
        dataset, data, taxonomy=taxonomy, backbone=backbone, folds=folds, head_only=head_only, preset=preset,
        settings=single(assignments), seed=seed, device=device, out=out, **vars(reading),
    )  # fmt: skip
    show_study(study, out, as_json)
