"""`metaderm audit skin-tone` and `metaderm train segmenter`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from metaderm.cli import options
from metaderm.cli.groups import with_option_groups
from metaderm.cli.show import show_study
from metaderm.data.options import DataOptions

PICTURES = {"tone": "skin_tone.png", "class": "skin_tone_by_class.png"}  # by what the chart's axis lists


@with_option_groups
def skin_tone(
    *,
    dataset: options.RunDataset = None,
    data: options.Data = None,
    model: Annotated[
        Path | None, Option(help="The --out folder of bench or train, or one record in it.")
    ] = None,
    learner: options.WhichLearner = None,
    backbone: options.WhichBackbone = None,
    by: Annotated[
        str | None,
        Option(help="Attributes to break down by, with commas: sex,age,ita. Default: skin type and tone."),
    ] = None,
    segmenter: Annotated[
        Path | None, Option(help="The --out folder of train segmenter, for images without a mask.")
    ] = None,
    assignments: options.Set = None,
    device: options.Device = "auto",
    out: options.Out = Path("runs"),
    as_json: options.Json = False,
    reading: DataOptions,
) -> None:
    """Show recorded and estimated skin tones (Kinyanjui et al.). With --model, find for whom it fails.

    Example: metaderm audit skin-tone --dataset demo --out tones
    """
    from metaderm.audits.skin_tone.audit import TABLE, audit_skin_tone
    from metaderm.config.settings import single
    from metaderm.progress import note
    from metaderm.reports.charts import save_picture
    from metaderm.results.exhibits import Chart

    study = audit_skin_tone(
        dataset, data, model=model, learner=learner, backbone=backbone, by=by, segmenter=segmenter,
        settings=single(assignments), device=device, out=out, **vars(reading),
    )  # fmt: skip
    show_study(study, out, as_json)
    folder, saved = out.expanduser(), [TABLE]
    for axis, name in PICTURES.items():
        if chart := next(
            (own for own in study.exhibits if isinstance(own, Chart) and own.x_label == axis), None
        ):
            saved.append(save_picture(chart, folder / name, or_beside=True).name)
    note(f"Saved in {folder}: {', '.join(saved)}")


@with_option_groups
def segmenter(
    *,
    dataset: options.DatasetName,
    data: options.Data = None,
    split: Annotated[
        str, Option(help="test, or validation: held-out groups for choosing settings.")
    ] = "test",
    preset: Annotated[
        str | None, Option(help="quick or standard. Default: standard; for demo, quick.")
    ] = None,
    assignments: options.Set = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    out: options.Out = Path("runs"),
    as_json: options.Json = False,
    reading: DataOptions,
) -> None:
    """Train a U-Net on a dataset's lesion masks, to find healthy skin where there are none.

    Example: metaderm train segmenter --dataset demo --out outlines
    """
    from metaderm.audits.skin_tone.train_segmenter import train_segmenter
    from metaderm.config.settings import single

    study = train_segmenter(
        dataset, data, split=split, preset=preset, settings=single(assignments), seed=seed, device=device,
        out=out, **vars(reading),
    )  # fmt: skip
    show_study(study, out, as_json)
