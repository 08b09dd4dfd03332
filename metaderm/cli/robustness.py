"""`metaderm audit robustness`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from metaderm.cli import options
from metaderm.cli.groups import with_option_groups
from metaderm.cli.show import show_study
from metaderm.data.options import DataOptions


@with_option_groups
def robustness(
    *,
    model: options.Model,
    dataset: options.RunDataset = None,
    data: options.Data = None,
    learner: options.WhichLearner = None,
    backbone: options.WhichBackbone = None,
    perturbation: Annotated[
        str, Option(help="Which ones, with commas.")
    ] = "noise,blur,contrast,rotation,tilt",
    meta_training: Annotated[
        bool,
        Option("--meta-training", help="Few-shot: also train again on a head with that share perturbed."),
    ] = False,
    assignments: options.Set = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    out: options.Out = Path("runs"),
    as_json: options.Json = False,
    reading: DataOptions,
) -> None:
    """Perturb growing shares of the training and test images (Chuah et al.), and measure the accuracy.

    Example: metaderm audit robustness --model runs --learner protonet --perturbation blur,noise
    """
    from metaderm.audits.robustness.audit import audit_robustness
    from metaderm.config.settings import single

    study = audit_robustness(
        model, dataset, data, learner=learner, backbone=backbone, perturbation=perturbation,
        meta_training=meta_training, settings=single(assignments), seed=seed, device=device, out=out,
        **vars(reading),
    )  # fmt: skip
    show_study(study, out, as_json)
