"""What `metaderm list` shows."""

from metaderm.backbones.registry import REGISTRY
from metaderm.backbones.resolve import BACKBONES
from metaderm.config.plugins import load_class
from metaderm.data.catalog import DATASETS
from metaderm.episodes.protocols import PROTOCOLS
from metaderm.learners.catalog import LEARNERS

PRESETS = {
    "quick": "32 px, a short training and 200 episodes, to try things out",
    "standard": "64 px and 600 episodes; minutes on two cores",
    "paper": "The sizes of Mahajan et al. (2020): 224 px, six blocks of 32 filters; meant for a GPU",
}


def _summaries(catalog: dict[str, str]) -> dict[str, str]:
    return {
        name: load_class(home, object)[0].__doc__.splitlines()[0].rstrip(".")
        for name, home in catalog.items()
    }


def choices() -> dict[str, dict[str, str]]:
    """Each kind of choice, with a summary of each name."""
    return {
        "datasets": dict(DATASETS),
        "learners": _summaries(LEARNERS),
        "backbones": _summaries(BACKBONES) | {name: entry.description for name, entry in REGISTRY.items()},
        "protocols": {name: protocol.summary for name, protocol in PROTOCOLS.items()},
        "presets": PRESETS,
    }
