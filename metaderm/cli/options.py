"""Options that mean the same in every command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from metaderm.config.option import option
from metaderm.data.catalog import DATASETS

Data = Annotated[Path | None, Option(help="The dataset's folder or table. Default: $METADERM_DATA/NAME.")]
Attributes = Annotated[str, Option(help="What the method sees beside the images, such as age,sex,site.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Change one of the settings in the docs. Repeatable."),
]
DatasetName = Annotated[str, Option(help=f"One of: {', '.join(DATASETS)}.")]
RunDataset = Annotated[str | None, Option(help="See `metaderm list`. Default: the model's own.")]
Model = Annotated[Path | None, Option(help="The --out folder of bench or train, or one record in it.")]
WhichLearner = Annotated[str | None, Option(help="Chooses among the runs in --model.")]
WhichBackbone = WhichLearner
Support = Annotated[
    list[Path] | None,
    Option(
        help="Labelled examples: class folders, or a table. Repeatable. They add to a saved classifier's."
    ),
]
Out = Annotated[Path, Option(help="The folder for results: records, predictions, models and the like.")]
Seed = Annotated[int, Option(help="Seeds training and random draws.")]
Preset = Annotated[str | None, Option(help="quick, standard or paper. Default: standard; for demo, quick.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Ways = Annotated[str, Option(help="Classes in an episode, or 'all'.")]
Suite = Annotated[
    Path | None, Option(help="Episodes from `metaderm episodes`. The file sets ways and shots.")
]


@dataclass(frozen=True)
class Drawing:
    """How episodes are drawn, whatever their ways and shots. These are fields of `Sampling`."""

    protocol: str = option("strict, mahajan2020 or imagewise.", "strict")
    episode_seed: int = option("Seeds episodes and parts.", 0)
    split: str = option("test, or validation: held-out classes for choosing settings.", "test")
    queries: str | None = option("Queries a class, or 'all'. Default: the protocol's.")
    with_head: bool = option("Add the common classes, from held-out lesions.", False)
    unit: str = option("What a shot and a query are: image, or case for all photos of a lesion.", "image")
