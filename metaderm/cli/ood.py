"""`metaderm audit ood`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from metaderm.cli import options
from metaderm.cli.groups import with_option_groups
from metaderm.cli.show import show_study
from metaderm.data.options import DataOptions


@with_option_groups
def ood(
    *,
    model: options.Model,
    dataset: options.RunDataset = None,
    data: options.Data = None,
    learner: options.WhichLearner = None,
    backbone: options.WhichBackbone = None,
    unknown: Annotated[
        str | None, Option(help="The classes that the model should not know, with commas. Default: the tail.")
    ] = None,
    against: Annotated[
        str | None, Option(help="A dataset from another setting, whose images are the anomalies instead.")
    ] = None,
    against_data: Annotated[Path | None, Option(help="Its folder or table, as for --data.")] = None,
    assignments: options.Set = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    out: options.Out = Path("runs"),
    as_json: options.Json = False,
    reading: DataOptions,
) -> None:
    """Measure how well a model tells the images that it should not judge (Kim et al.).

    Example: metaderm audit ood --model runs --learner protonet
    """
    from metaderm.audits.ood.audit import audit_ood
    from metaderm.config.settings import single

    study = audit_ood(
        model, dataset, data, unknown=unknown, against=against, against_data=against_data, learner=learner,
        backbone=backbone, settings=single(assignments), seed=seed, device=device, out=out, **vars(reading),
    )  # fmt: skip
    show_study(study, out, as_json)
