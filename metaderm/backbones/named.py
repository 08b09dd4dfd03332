"""A backbone with its settings resolved, and where it came from."""

import re
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from metaderm.backbones.base import Backbone, network_key
from metaderm.backbones.encoder import Encoder
from metaderm.backbones.lora import add_lora
from metaderm.compute import seeded
from metaderm.config.plugins import Identity
from metaderm.errors import MetadermError


@dataclass(frozen=True)
class NamedBackbone:
    backbone: Backbone
    backbone_id: Identity

    @property
    def network_key(self) -> str:
        self.backbone.fetch()
        return network_key(self.backbone, self.backbone_id.code)

    def _network(self) -> nn.Module:
        backbone = self.backbone
        if not backbone.lora:
            return backbone.network()
        if backbone.tune or not backbone.pretrained_on():
            raise MetadermError("lora needs a pretrained network, and takes the place of tune=true.")
        network = backbone.network()
        for part in network.children() if backbone.networks() else [network]:
            add_lora(part, backbone.lora, backbone.lora_share)
        return network

    def encoder(self, seed: int = 0, to_be_loaded: bool = False) -> Encoder:
        """A new encoder on the CPU. One whose weights are `to_be_loaded` does not fetch pretrained ones."""
        backbone = self.backbone
        tuned = to_be_loaded and not (backbone.frozen or backbone.lora)
        key = network_key(backbone, self.backbone_id.code) if tuned else self.network_key
        with seeded(0 if backbone.frozen else seed):
            try:
                encoder = Encoder(backbone, backbone.skeleton() if tuned else self._network(), key)
                if backbone.reads_pixels:
                    encoder.probe()
            except (RuntimeError, AssertionError) as error:
                raise MetadermError(
                    f"{self.backbone_id.name} cannot run at size {backbone.size}: {error}"
                ) from error
        return encoder.eval()

    def check_content(self, model_file: Path, content: str) -> None:
        """A model's file names a frozen network, which must still be the one that it was made with."""
        if not (self.backbone.frozen or self.backbone.lora):
            return
        self.backbone.fetch()
        # Older files name timm's weights by their tag, without the hub's revision.
        if content not in (today := self.backbone.content(), re.sub(r"@\w+", "", today)):
            raise MetadermError(
                f"The weights of {self.backbone_id.name} have changed since {model_file} was made."
            )
