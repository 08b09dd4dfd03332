"""What a classifier says of one image, or of the photos of one case."""

from dataclasses import dataclass, field
from pathlib import Path

DISCLAIMER = "For research only. This is not a diagnosis."


@dataclass(frozen=True)
class Neighbour:
    image: str
    label: str
    similarity: float  # the cosine between embeddings
    file: Path | None = field(default=None, compare=False, repr=False)  # a saved classifier knows none


@dataclass(frozen=True)
class Prediction:
    image: str  # of a case, its first photo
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
    candidates: list[str] | None = None  # the classes that a few-shot model cannot rule out, likeliest first
    files: list[Path] = field(default_factory=list, compare=False, repr=False)  # the photos that were read

    @property
    def unsure(self) -> bool | None:
        """Whether the candidates are other than the label alone. None for a model without a support set."""
        return None if self.candidates is None else len(self.candidates) != 1
