"""`metaderm audit`: checks of a model, and of a dataset."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from metaderm.cli import options
from metaderm.cli.groups import with_option_groups
from metaderm.cli.studies import Common, Examined, Seeded
from metaderm.config.option import option
from metaderm.data.options import DataOptions

PICTURES = {"tone": "skin_tone.png", "class": "skin_tone_by_class.png"}  # by what the chart's axis lists

app = typer.Typer(
    help="Find for whom and where a model fails, and what would make a result misleading.\n\n"
    "Example: metaderm audit skin-tone --dataset demo",
    no_args_is_help=True,
)


@dataclass(frozen=True)
class BreakdownOptions(Examined):
    by: str | None = option("Attributes, with commas. Default: skin type, sex, age, site and source.")


@app.command()
@with_option_groups
def breakdown(chosen: BreakdownOptions, common: Common, reading: DataOptions) -> None:
    """Break a model's accuracy down by sex, age, site or any attribute.

    Example: metaderm audit breakdown --model runs --by sex,age
    """
    from metaderm.audits.breakdown.audit import audit_breakdown

    common.show(common.call(audit_breakdown, chosen, reading))


@dataclass(frozen=True)
class SkinToneOptions(Examined):
    model: options.Model = None
    by: str | None = option(
        "Attributes to break down by, with commas: sex,age,ita. Default: skin type and tone."
    )
    segmenter: Path | None = option("The --out folder of train segmenter, for images without a mask.")
    device: options.Device = "auto"


@app.command()
@with_option_groups
def skin_tone(chosen: SkinToneOptions, common: Common, reading: DataOptions) -> None:
    """Show recorded and estimated skin tones (Kinyanjui et al.). With --model, find for whom it fails.

    Example: metaderm audit skin-tone --dataset demo --out tones
    """
    from metaderm.audits.skin_tone.audit import TABLE, audit_skin_tone
    from metaderm.progress import note
    from metaderm.reports.charts import save_picture
    from metaderm.results.exhibits import Chart

    study = common.call(audit_skin_tone, chosen, reading)
    common.show(study)
    folder, saved = common.out.expanduser(), [TABLE]
    for axis, name in PICTURES.items():
        if charts := [
            shown for shown in study.exhibits if isinstance(shown, Chart) and shown.x_label == axis
        ]:
            saved.append(save_picture(charts[0], folder / name, or_beside=True).name)
    note(f"Saved in {folder}: {', '.join(saved)}")


@dataclass(frozen=True)
class RobustnessOptions(Examined):
    perturbation: str = option("Which ones, with commas.", "noise,blur,contrast,rotation,tilt")
    meta_training: bool = option("Few-shot: also train again on a head with that share perturbed.", False)


@app.command()
@with_option_groups
def robustness(chosen: RobustnessOptions, seeded: Seeded, common: Common, reading: DataOptions) -> None:
    """Perturb growing shares of the training and test images (Chuah et al.), and measure the accuracy.

    Example: metaderm audit robustness --model runs --learner protonet --perturbation blur,noise
    """
    from metaderm.audits.robustness.audit import audit_robustness

    common.show(common.call(audit_robustness, chosen, seeded, reading))


@dataclass(frozen=True)
class OodOptions(Examined):
    unknown: str | None = option(
        "The classes that the model should not know, with commas. Default: the tail."
    )
    against: str | None = option("A dataset from another setting, whose images are the anomalies instead.")
    against_data: Path | None = option("Its folder or table, as for --data.")


@app.command()
@with_option_groups
def ood(chosen: OodOptions, seeded: Seeded, common: Common, reading: DataOptions) -> None:
    """Measure how well a model tells the images that it should not judge (Kim et al.).

    Example: metaderm audit ood --model runs --learner protonet
    """
    from metaderm.audits.ood.audit import audit_ood

    common.show(common.call(audit_ood, chosen, seeded, reading))


@app.command()
@with_option_groups
def duplicates(
    dataset: options.DatasetName,
    reading: DataOptions,
    data: options.Data = None,
    backbone: Annotated[str | None, typer.Option(help="A pretrained network. Default: ResNet-18.")] = None,
    size: Annotated[
        int | None, typer.Option(help="Its input size. Default: 96, or 160 with --backbone.")
    ] = None,
    device: options.Device = "auto",
    out: options.Out = Path("runs"),
    as_json: options.Json = False,
) -> None:
    """Find copies and re-shot lesions. Pass the groups.csv that it writes to bench --groups.

    Example: metaderm audit duplicates --dataset isic2018
    """
    from metaderm.data.load import read_dataset
    from metaderm.duplicates import find_duplicates
    from metaderm.progress import note
    from metaderm.reports.contact_sheet import save_duplicates, summary_text
    from metaderm.store.layout import out_folder

    loaded = read_dataset(dataset, data, **vars(reading))
    out_folder(out)
    found = find_duplicates(loaded, backbone=backbone, size=size, device=device)
    groups, sheet = save_duplicates(loaded, found, out)
    summary = {"dataset": loaded.name, "caveats": loaded.caveats} | found.summary()
    print(json.dumps(summary, indent=2) if as_json else summary_text(loaded, found))
    note(f"Wrote {groups}, for bench --groups, and {sheet}.")
