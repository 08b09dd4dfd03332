"""The settings of `explain`, and what it returns."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from metaderm.audits.explain.embedding_map import MIN_POINTS
from metaderm.config.bounds import Positive
from metaderm.data.images.pictures import Origin
from metaderm.errors import MetadermError, unknown
from metaderm.models.model import Model
from metaderm.results.exhibits import Chart
from metaderm.results.study import Study

MAX_MAP_PIXELS = 120_000_000  # over all images, whose maps are held in memory


@dataclass(frozen=True)
class Explaining:
    revision: ClassVar[int] = 2

    drawn: Annotated[int, Field(ge=1, le=60)] = 12  # images of a dataset on the sheet of maps
    measured: Annotated[int, Field(ge=0, le=5000)] = 200  # images whose maps are compared with their masks
    points: Annotated[int, Field(ge=MIN_POINTS, le=10_000)] = 1000  # in the t-SNE map of a dataset
    windowed: bool = True  # whether Grad-CAM weighs positions as the readout does
    perplexity: Positive = 30.0
    blob_width: Annotated[float, Field(ge=0.01, le=10)] = 0.2  # the centred blob's deviation, in sides


@dataclass(frozen=True)
class Overlay:
    """One image's maps. They and the mask are squares [size, size], squeezed as the model saw the image."""

    image: str
    origin: Origin
    label: str  # the class that the maps explain
    maps: dict[str, np.ndarray]  # by method
    probability: float | None = None  # of `label`, as `predict` gives it
    unlike: str = ""  # why `predict` flags the image, if it does
    truth: str | None = None
    mask: np.ndarray | None = None
    border: float = 0  # cut off the image, as a share of its short side


@dataclass(frozen=True)
class Explanation:
    """`reports.saliency.save_pictures` draws it."""

    name: str  # of its folder of pictures
    overlays: list[Overlay]
    charts: dict[str, Chart]  # the t-SNE map, by what colours it
    study: Study | None = None  # only of a dataset


def chosen_class(model: Model, name: str | None, count: int) -> np.ndarray | None:
    """[count] the place of the class that the user asked about, if any."""
    if name is not None and name not in model.classes:
        raise unknown("class", name, model.classes)
    return None if name is None else np.full(count, model.classes.index(name))


def check_count(count: int, size: int, advice: str) -> None:
    if count > (most := MAX_MAP_PIXELS // size**2):
        raise MetadermError(
            f"At {size} px, at most {most:,} images can be explained, not {count:,}. {advice}"
        )
