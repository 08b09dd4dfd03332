"""`metaderm audit breakdown`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from metaderm.cli import options
from metaderm.cli.groups import with_option_groups
from metaderm.cli.show import show_study
from metaderm.data.options import DataOptions


@with_option_groups
def breakdown(
    *,
    model: options.Model,
    by: Annotated[
        str | None, Option(help="Attributes, with commas. Default: skin type, sex, age, site and source.")
    ] = None,
    learner: options.WhichLearner = None,
    backbone: options.WhichBackbone = None,
    dataset: options.RunDataset = None,
    data: options.Data = None,
    assignments: options.Set = None,
    out: options.Out = Path("runs"),
    as_json: options.Json = False,
    reading: DataOptions,
) -> None:
    """Break a model's accuracy down by sex, age, site or any attribute.

    Example: metaderm audit breakdown --model runs --by sex,age
    """
    from metaderm.audits.breakdown.audit import audit_breakdown
    from metaderm.config.settings import single

    study = audit_breakdown(
        model, dataset, data, by=by, learner=learner, backbone=backbone, settings=single(assignments),
        out=out, **vars(reading),
    )  # fmt: skip
    show_study(study, out, as_json)
