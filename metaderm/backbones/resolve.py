"""From a backbone's name to the backbone. `trained:` is here because its file names another backbone."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from torch import nn

from metaderm.backbones.base import Backbone
from metaderm.backbones.catalog import BUILT_IN, FROM_FILES, PRETRAINED
from metaderm.backbones.named import NamedBackbone
from metaderm.backbones.registry import REGISTRY
from metaderm.config.plugins import Identity, identified, load_class, trusted
from metaderm.config.settings import Settings, configure, in_scope, paths
from metaderm.data.dataset import Dataset
from metaderm.episodes.split import Fold
from metaderm.errors import MetadermError, unknown
from metaderm.store.hashes import file_hash
from metaderm.store.layout import find_study, model_path
from metaderm.store.weights import Weights, load_weights, section
from metaderm.text import counted, folded, some

BackboneChoice = str | type[Backbone] | Backbone
BACKBONES = BUILT_IN | {"trained": f"{__name__}:Trained"}


def identified_backbone(choice: BackboneChoice) -> tuple[Backbone, Identity]:
    family, _, argument = choice.partition(":") if isinstance(choice, str) else ("", "", "")
    if entry := REGISTRY.get(family.partition("+")[0]):
        family, argument = entry.family, str(choice)
    elif family and family not in BACKBONES and not argument:
        raise unknown("backbone", family, [*BACKBONES, *REGISTRY])
    if family not in BACKBONES:
        return identified(choice, Backbone, BACKBONES)
    kind = load_class(BACKBONES[family], Backbone)[0]
    if family in PRETRAINED:
        backbone = kind.named(argument)
        name = f"{family}:{backbone.model}" if backbone.folders else str(choice)
        return backbone, Identity(name, backbone.reference() if backbone.folders else name)
    if family not in FROM_FILES:
        return kind.named(argument), Identity(str(choice), str(choice))
    backbone = kind.named(str(Path(argument).expanduser().absolute()))
    (path,) = paths(backbone).values()
    return backbone, Identity(f"{family}:{file_hash(path)[:8]}", f"{family}:{path}")


def resolve_backbone(choice: BackboneChoice, layers: Sequence[Settings] = ()) -> NamedBackbone:
    """A backbone alone, for work without a few-shot learner."""
    backbone, identity = identified_backbone(choice)
    return NamedBackbone(configure(backbone, in_scope(layers, [backbone.family, identity.name])), identity)


def is_built_in(name: str) -> bool:
    family = name.partition(":")[0]
    return family in BACKBONES or family.partition("+")[0] in REGISTRY


def trusted_backbone(model_file: Path, stored: str, given: str | None = None) -> str:
    return trusted(model_file, "backbone", stored, given, is_built_in(stored))


def stored_backbone(model_file: Path, header: dict[str, Any], given: str | None = None) -> NamedBackbone:
    """The backbone that a model file's header names."""
    named = resolve_backbone(trusted_backbone(model_file, header["backbone"], given), [header["settings"]])
    named.check_content(model_file, header["content"])
    return named


@dataclass(frozen=True)
class Trained(Backbone):
    """trained:FOLDER is the network that `train taxonomy --out FOLDER` made."""

    family: ClassVar[str] = "trained"

    source: Path = Path()  # the model's file

    @classmethod
    def named(cls, argument: str) -> Self:
        path = Path(argument)
        if path.suffix != ".safetensors":
            study = find_study(path, ["taxonomy"])
            if not (study and (keys := json.loads(study.read_bytes()).get("models"))):
                raise MetadermError(f"{path} holds no model of `metaderm train taxonomy`.")
            path = model_path(study.parents[1], keys[0])
        return cls(size=cls(source=path)._inner.backbone.size, source=path)

    @cached_property
    def _file(self) -> Weights:
        tensors, header = load_weights(self.source)
        if header["kind"] != "taxonomy":
            raise MetadermError(f"{self.source} holds a {header['kind']} model, not a taxonomy classifier.")
        return tensors, header

    @property
    def _inner(self) -> NamedBackbone:
        return stored_backbone(self.source, self._file[1])

    @property
    def _trained_on(self) -> dict[str, list[str]]:
        return self._file[1]["trained_on"]

    def pretrained_on(self) -> str:
        learned = [f"{counted(len(labels), 'class')} of {name}" for name, labels in self._trained_on.items()]
        return ", ".join(filter(None, [self.unchecked_pretraining(), *learned]))

    def unchecked_pretraining(self) -> str:
        return self._inner.backbone.pretrained_on()

    def content(self) -> str:
        return file_hash(self.source)

    def network(self) -> nn.Module:
        encoder = self._inner.encoder(to_be_loaded=True)
        encoder.load_state_dict(encoder.state_dict() | section(self._file[0], "encoder"))
        return encoder

    def check_unseen(self, dataset: Dataset, fold: Fold) -> None:
        groups = dataset.table["group"]
        learned = {folded(label) for labels in self._trained_on.values() for label in labels}
        near = groups.iloc[fold.test].isin(groups[np.isin(dataset.hashes, self._file[1]["images"])])
        # By name too, since another copy of the dataset has other hashes.
        common = sorted(set(fold.common) & set(self._trained_on.get(dataset.name, ())))
        seen = some([*(name for name in fold.rare if folded(name) in learned), *common])
        if seen or near.any():
            what = (
                f"the test classes {seen}" if seen else f"the lesions of {counted(near.sum(), 'test image')}"
            )
            raise MetadermError(
                f"The network in {self.source} was trained on {what}, so it cannot be tested on them. "
                "For the tail, train it with --head-only."
            )
