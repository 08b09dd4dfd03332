"""`metaderm explain`."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metaderm.cli import options
from metaderm.cli.groups import with_option_groups
from metaderm.cli.studies import Common, Examined, Seeded
from metaderm.config.option import option
from metaderm.data.options import DataOptions

Images = Annotated[
    list[Path] | None, Argument(help="Images, or folders of them. Default: the model's own dataset.")
]
Class = Annotated[str | None, Option("--class", help="The class to explain. Default: the predicted one.")]


@dataclass(frozen=True)
class ExplainOptions(Examined):
    model: Path | None = option(
        "The --out folder of bench or train, a record in it, or a file from predict --save."
    )
    support: options.Support = None
    by: str = option(
        "Colours the t-SNE map: class or attributes, with commas. For images: class or folder.", "class"
    )
    of_class: Class = None


@with_option_groups
def explain(
    chosen: ExplainOptions, seeded: Seeded, common: Common, reading: DataOptions, images: Images = None
) -> None:
    """Draw saliency maps and a t-SNE map, and measure how much saliency lies in the lesion.

    Example: metaderm train taxonomy --dataset demo --out tree; metaderm explain --model tree
    """
    from metaderm.audits.explain.explain import explain
    from metaderm.predict import DISCLAIMER
    from metaderm.progress import note
    from metaderm.reports.saliency import save_pictures
    from metaderm.reports.tables import as_text
    from metaderm.results.exhibits import Table
    from metaderm.scoring.value import Value

    found = common.call(partial(explain, images=images or None), chosen, seeded, reading)
    pictures = save_pictures(found, common.out)
    if found.study:
        common.show(found.study)
    elif common.as_json:
        listed = [
            {"image": overlay.image, "label": overlay.label, "probability": overlay.probability}
            | {"unlike": bool(overlay.unlike), "picture": str(picture)}
            for overlay, picture in zip(found.overlays, pictures, strict=False)
        ]
        print(json.dumps(listed, indent=1))
    else:
        table = Table(title="Saliency maps", columns=["image", "class", "probability, %", "flag", "picture"])
        for overlay, picture in zip(found.overlays, pictures, strict=False):
            flag, chance = f"UNLIKE ({overlay.unlike})" if overlay.unlike else "-", overlay.probability or 0
            table.rows.append([overlay.image, overlay.label, Value(value=chance), flag, picture.name])
        print(as_text(table))
    note(f"Saved the pictures in {pictures[0].parent}. They show the images: treat them as the data.")
    note(DISCLAIMER)
