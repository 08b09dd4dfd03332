"""`metaderm train`: models that learn from a whole dataset."""

from dataclasses import dataclass
from pathlib import Path

import typer

from metaderm.cli import options
from metaderm.cli.groups import with_option_groups
from metaderm.cli.studies import Common, Seeded
from metaderm.config.option import option
from metaderm.data.options import DataOptions

app = typer.Typer(
    help="Train on a whole dataset.\n\nExample: metaderm train taxonomy --dataset demo", no_args_is_help=True
)


@dataclass(frozen=True)
class Training:
    dataset: options.DatasetName
    data: options.Data = None
    preset: options.Preset = None


@dataclass(frozen=True)
class TaxonomyOptions(Training):
    taxonomy: Path | None = option(
        "A table of node, parent, level, malignant. Default: the dataset's, or flat."
    )
    backbone: str | None = option("As for bench. Default: the preset's.")
    folds: int | None = option("Of the cross-validation. Default: the preset's.")
    head_only: bool = option("Leave out the tail, so that the network can be a few-shot backbone.", False)


@app.command()
@with_option_groups
def taxonomy(chosen: TaxonomyOptions, seeded: Seeded, common: Common, reading: DataOptions) -> None:
    """Train a classifier over a tree of diseases (Esteva et al.), and cross-validate it.

    Example: metaderm train taxonomy --dataset demo --out tree
    """
    from metaderm.studies.taxonomy.train import train_taxonomy

    common.show(common.call(train_taxonomy, chosen, seeded, reading))


@dataclass(frozen=True)
class ChecklistOptions(Training):
    tasks: str | None = option(
        "Label columns, with commas. Default: the diagnosis, and the seven criteria if present."
    )
    variant: str = option(
        "standard, binary (melanoma against the rest) or gates-off (no sharing).", "standard"
    )
    split: str = option("test, or validation: held-out images for choosing settings.", "test")


@app.command()
@with_option_groups
def checklist(chosen: ChecklistOptions, seeded: Seeded, common: Common, reading: DataOptions) -> None:
    """Train a gated multi-task network (Coppola et al.) on the 7-point checklist, or on any label columns.

    Example: metaderm train checklist --dataset demo --out gated
    """
    from metaderm.studies.checklist.train import train_checklist

    common.show(common.call(train_checklist, chosen, seeded, reading))


@dataclass(frozen=True)
class SegmenterOptions(Training):
    preset: str | None = option("quick or standard. Default: standard; for demo, quick.")
    split: str = option("test, or validation: held-out groups for choosing settings.", "test")


@app.command()
@with_option_groups
def segmenter(chosen: SegmenterOptions, seeded: Seeded, common: Common, reading: DataOptions) -> None:
    """Train a U-Net on a dataset's lesion masks, to find healthy skin where there are none.

    Example: metaderm train segmenter --dataset demo --out outlines
    """
    from metaderm.audits.skin_tone.train_segmenter import train_segmenter

    common.show(common.call(train_segmenter, chosen, seeded, reading))
