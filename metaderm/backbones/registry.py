"""Pretrained models by short name, with their licences and the data behind them."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Entry:
    model: str  # as `--backbone` would spell it
    summary: str
    licence: str
    pretraining: str
    run: bool = False
    also: list[str] = field(default_factory=list)  # the same weights for another library
    needs_weights: bool = False  # whether users must fetch its file themselves
    arguments: str = ""
    pixel_mean: list[float] | None = None
    pixel_deviation: list[float] | None = None

    @property
    def family(self) -> str:
        """The library that runs its image tower."""
        return self.model.partition(":")[0].replace("siglip", "timm")

    @property
    def description(self) -> str:
        tried = "Run with its real weights" if self.run else "Not run with its real weights"
        return f"{self.summary}. Pretrained on {self.pretraining}. Licence: {self.licence}. {tried}"


REGISTRY = {
    name: Entry(**values)
    for name, values in tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")).items()
}


def _plain(model: str) -> str:
    return model.replace("hf-hub:", "").partition("@")[0].lower()


def entry_of(model: str) -> Entry | None:
    """The entry whose published weights a full name means, as `hf:chanwkim/monet` does."""
    published = (entry for entry in REGISTRY.values() if not entry.needs_weights)
    return next(
        (entry for entry in published if _plain(model) in map(_plain, [entry.model, *entry.also])), None
    )
