"""`metaderm explain`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metaderm.cli import options
from metaderm.cli.groups import with_option_groups
from metaderm.cli.show import show_study
from metaderm.data.options import DataOptions


@with_option_groups
def explain(
    *,
    images: Annotated[
        list[Path] | None, Argument(help="Images, or folders of them. Default: the model's own dataset.")
    ] = None,
    model: Annotated[
        Path | None,
        Option(help="The --out folder of bench or train, a record in it, or a file from predict --save."),
    ] = None,
    support: options.Support = None,
    by: Annotated[
        str,
        Option(help="Colours the t-SNE map: class or attributes, with commas. For images: class or folder."),
    ] = "class",
    of_class: Annotated[
        str | None, Option("--class", help="The class to explain. Default: the predicted one.")
    ] = None,
    dataset: options.RunDataset = None,
    data: options.Data = None,
    learner: options.WhichLearner = None,
    backbone: options.WhichBackbone = None,
    assignments: options.Set = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    out: options.Out = Path("runs"),
    as_json: options.Json = False,
    reading: DataOptions,
) -> None:
    """Draw saliency maps and a t-SNE map, and measure how much saliency lies in the lesion.

    Example: metaderm train taxonomy --dataset demo --out tree; metaderm explain --model tree
    """
    from metaderm.audits.explain.explain import explain
    from metaderm.config.settings import single
    from metaderm.predict import DISCLAIMER
    from metaderm.progress import note
    from metaderm.reports.saliency import save_pictures
    from metaderm.reports.tables import as_text
    from metaderm.results.exhibits import Table, Value

    found = explain(
        model, images or None, support=support, by=by, of_class=of_class, dataset=dataset, data=data,
        learner=learner, backbone=backbone, settings=single(assignments), seed=seed, device=device, out=out,
        **vars(reading),
    )  # fmt: skip
    pictures = save_pictures(found, out)
    if found.study:
        show_study(found.study, out, as_json)
    elif as_json:
        listed = [
            {"image": own.image, "label": own.label, "probability": own.probability}
            | {"unlike": bool(own.unlike), "picture": str(picture)}
            for own, picture in zip(found.overlays, pictures, strict=False)
        ]
        print(json.dumps(listed, indent=1))
    else:
        table = Table(
            title="Saliency maps", columns=["image", "class", "probability, %", "flag", "picture"], rows=[]
        )
        for own, picture in zip(found.overlays, pictures, strict=False):
            flag = f"UNLIKE ({own.unlike})" if own.unlike else "-"
            table.rows.append([own.image, own.label, Value(value=own.probability or 0), flag, picture.name])
        print(as_text(table))
    note(f"Saved the pictures in {pictures[0].parent}. They show the images: treat them as the data.")
    note(DISCLAIMER)
