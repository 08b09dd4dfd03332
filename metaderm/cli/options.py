"""Options that mean the same in every command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from metaderm.data.catalog import DATASETS

Data = Annotated[Path | None, Option(help="The dataset's folder or table. Default: $METADERM_DATA/NAME.")]
Protocol = Annotated[str, Option(help="strict, mahajan2020 or imagewise.")]
Split = Annotated[str, Option(help="test, or validation: held-out classes for choosing settings.")]
Queries = Annotated[str | None, Option(help="Queries a class, or 'all'. Default: the protocol's.")]
WithHead = Annotated[bool, Option("--with-head", help="Add the common classes, from held-out lesions.")]
EpisodeSeed = Annotated[int, Option(help="Seeds episodes and parts.")]
Unit = Annotated[str, Option(help="What a shot and a query are: image, or case for all photos of a lesion.")]
Attributes = Annotated[str, Option(help="What the method sees beside the images, such as age,sex,site.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Change one of the settings in the docs. Repeatable."),
]
DatasetName = Annotated[str, Option(help=f"One of: {', '.join(DATASETS)}.")]
RunDataset = Annotated[str | None, Option(help="See `metaderm list`. Default: the model's own.")]
Model = Annotated[Path, Option(help="The --out folder of bench or train, or one record in it.")]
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
