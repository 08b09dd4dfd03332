"""The experiments of Mahajan, Sharma and Vig (2020) as jobs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from metaderm.config.settings import Settings, preset_settings
from metaderm.data.dataset import Dataset
from metaderm.episodes.protocols import usable_classes
from metaderm.episodes.sampler import Sampling
from metaderm.learners.catalog import AS_PUBLISHED
from metaderm.learners.method import resolve_method
from metaderm.results.request import DataRequest
from metaderm.runs.job import Job

# MILK10k is not in the paper. It has enough rare classes to decide the claims, and no figures to be matched.
PROTOCOLS = dict.fromkeys(("isic2018", "derm7pt", "sd198"), "mahajan2020") | {"milk10k": "strict"}
DATASETS = tuple(PROTOCOLS)
REDUCED_EPISODES = 60  # for each seed, below the paper's sizes: adapting a whole network is slow
SHOTS = (1, 3, 5)
FOUR_WAY_SHOTS = (3, 5)  # on SD-198
# Our names, and the paper's.
LEARNERS = {"finetune": "pre-trained", "reptile": "Reptile", "protonet": "ProtoNet"}
# Each is run as the paper describes it, and with all that we add.
VERSIONS = {"as described": AS_PUBLISHED, "ours": {name: name for name in LEARNERS}}
METHOD_OF = {learner: name for learners in VERSIONS.values() for name, learner in learners.items()}
BACKBONES = {"plain": "plain", "p4m": "G"}
METHODS = [(learner, backbone) for backbone in BACKBONES for learner in METHOD_OF]
# Each learner gets the same search: three values of the rate that trains its weights.
SEARCHED = {"finetune": "lr", "reptile": "inner_lr", "protonet": "lr"}
SEARCHED |= {AS_PUBLISHED[name]: rate for name, rate in SEARCHED.items()}
FACTORS = (1 / 3, 1, 3)


@dataclass(frozen=True)
class Grid:
    """One dataset's share of the paper."""

    dataset: Dataset
    request: DataRequest
    preset: str
    settings: Settings
    seeds: Sequence[int]
    out: Path

    @property
    def questions(self) -> dict[int, tuple[int, ...]]:
        """The shots for each number of ways."""
        return {2: SHOTS} | ({4: FOUR_WAY_SHOTS} if self.dataset.name == "sd198" else {})

    def _budget(self, learner: str) -> tuple[str, tuple[Settings, ...]]:
        """The preset and the layers of settings. Of the `paper` preset, our versions take only the sizes."""
        if self.preset != "paper":
            return self.preset, ({"episodes": REDUCED_EPISODES}, self.settings)
        if learner not in LEARNERS:
            return self.preset, (self.settings,)
        paper = preset_settings("paper")
        return "standard", ({"size": paper["size"], "filters": paper["convnet"]["filters"]}, self.settings)

    def candidates(self, learner: str, backbone: str) -> list[float]:
        preset, layers = self._budget(learner)
        method = resolve_method(learner, backbone, preset_settings(preset), layers)
        return [float(f"{factor * method.settings[SEARCHED[learner]]:.3g}") for factor in FACTORS]

    def _job(self, learner: str, backbone: str, seed: int, samplings: list[Sampling], rate: float = 0) -> Job:
        preset, layers = self._budget(learner)
        layers += ({learner: {SEARCHED[learner]: rate}},) if rate else ()
        described = learner, backbone, preset, layers, f"{SEARCHED[learner]}={rate}" if rate else "", seed
        return Job(self.dataset, tuple(samplings), *described, "auto", self.out, self.request)

    def search_jobs(self) -> list[Job]:
        """On validation classes. `strict` is used, since a head class's whole test part is very large."""
        samplings = [Sampling(shots=shots, split="validation") for shots in SHOTS]
        return [
            self._job(*method, self.seeds[0], samplings, rate)
            for method in METHODS
            for rate in self.candidates(*method)
        ]

    def test_jobs(self) -> list[Job]:
        """At the preset's rates. Each seed draws its own training, parts and episodes."""
        protocol = PROTOCOLS[self.dataset.name]
        return [
            self._job(*method, seed, [Sampling(protocol, ways, count, episode_seed=seed) for count in shots])
            for seed in self.seeds
            for ways, shots in self.questions.items()
            for method in METHODS
        ]


def lasting_classes(dataset: Dataset) -> dict[str, Any]:
    """Options that keep the tail to the classes usable at every number of shots, if any class is not."""
    usable = usable_classes(dataset, dataset.tail, PROTOCOLS[dataset.name], max(SHOTS))
    return {} if len(usable) == len(dataset.tail) else {"head": dataset.head, "tail": usable}
