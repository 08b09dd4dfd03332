"""What a classifier says of one image."""

from dataclasses import dataclass, field

DISCLAIMER = "For research only. This is not a diagnosis."


@dataclass(frozen=True)
class Neighbour:
    image: str
    label: str
    similarity: float  # the cosine between embeddings


@dataclass(frozen=True)
class Prediction:
    image: str
    label: str
    probabilities: dict[str, float]
    unlike: bool  # the support set or the training images, so that the label means little
    reason: str  # why: far, blank or no skin colour
    distance: float  # the cosine distance to the nearest of those images
    threshold: float  # beyond which it is far
    nearest: list[Neighbour] = field(default_factory=list)  # among the support images of a few-shot model
    levels: dict[str, dict[str, float]] = field(default_factory=dict)  # of a taxonomy, the coarsest first
    tasks: dict[str, dict[str, float]] = field(default_factory=dict)  # of a checklist model
    score: int | None = None  # of the 7-point checklist, from the likeliest value of each criterion
