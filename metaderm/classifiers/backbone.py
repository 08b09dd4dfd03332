"""A trained taxonomy classifier's network, as a few-shot backbone."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from torch import nn

from metaderm.backbones.base import Backbone
from metaderm.classifiers.files import model_file, open_classifier
from metaderm.classifiers.lookup import find_training
from metaderm.classifiers.taxonomy.model import TaxonomyClassifier
from metaderm.data.dataset import Dataset
from metaderm.episodes.split import Fold
from metaderm.errors import MetadermError
from metaderm.store.hashes import file_hash
from metaderm.text import counted, folded, some


@dataclass(frozen=True)
class Trained(Backbone):
    """trained:FOLDER is the network that `train taxonomy --out FOLDER` made."""

    family: ClassVar[str] = "trained"

    source: Path = Path()  # the model's file

    @classmethod
    def named(cls, argument: str) -> Self:
        path = Path(argument).expanduser().absolute()
        if path.suffix != ".safetensors":
            if not (found := find_training(path, ["taxonomy"])):
                raise MetadermError(f"{path} holds no model of `metaderm train taxonomy`.")
            path = model_file(found.study, found.out)
        return cls(size=cls(source=path)._opened().size, source=path)

    def _opened(self) -> TaxonomyClassifier:
        classifier = open_classifier(self.source, "cpu")
        if not isinstance(classifier, TaxonomyClassifier):
            raise MetadermError(f"{self.source} holds a {classifier.kind} model, not a taxonomy classifier.")
        return classifier

    @cached_property
    def _classifier(self) -> TaxonomyClassifier:
        return self._opened()

    def pretrained_on(self) -> str:
        own = [
            f"{counted(len(labels), 'class')} of {name}"
            for name, labels in self._classifier.facts["trained_on"].items()
        ]
        return ", ".join(filter(None, [self.unchecked_pretraining(), *own]))

    def unchecked_pretraining(self) -> str:
        return self._classifier.body.backbone.pretrained_on()

    def content(self) -> str:
        return file_hash(self.source)

    def network(self) -> nn.Module:
        return self._opened().encoder

    def check_unseen(self, dataset: Dataset, fold: Fold) -> None:
        facts, groups = self._classifier.facts, dataset.table["group"]
        learned = {folded(label) for labels in facts["trained_on"].values() for label in labels}
        near = groups.iloc[fold.test].isin(groups[np.isin(dataset.hashes, facts["images"])])
        # By name too, since another copy of the dataset has other hashes.
        common = sorted(set(fold.common) & set(facts["trained_on"].get(dataset.name, ())))
        seen = some([*(name for name in fold.rare if folded(name) in learned), *common])
        if seen or near.any():
            what = (
                f"the test classes {seen}" if seen else f"the lesions of {counted(near.sum(), 'test image')}"
            )
            raise MetadermError(
                f"The network in {self.source} was trained on {what}, so it cannot be tested on them. "
                "For the tail, train it with --head-only."
            )
