"""A backbone with its settings resolved, and where it came from."""

from dataclasses import dataclass, replace
from pathlib import Path

from metaderm.backbones.base import Backbone
from metaderm.backbones.encoder import Encoder
from metaderm.compute import seeded
from metaderm.config.plugins import Identity
from metaderm.config.settings import keyed
from metaderm.errors import MetadermError
from metaderm.store.keys import content_key


@dataclass(frozen=True)
class NamedBackbone:
    backbone: Backbone
    backbone_id: Identity

    @property
    def network_key(self) -> str:
        """Of what decides training and the embedding of one view."""
        settings, kind = keyed(replace(self.backbone, views=1, zooms=(1.0,))), type(self.backbone)
        return content_key(
            kind.__name__, kind.revision, self.backbone_id.code, settings, self.backbone.content()
        )

    def encoder(self, seed: int = 0, to_be_loaded: bool = False) -> Encoder:
        """A new encoder on the CPU. One whose weights are `to_be_loaded` does not fetch pretrained ones."""
        backbone, key = self.backbone, self.network_key
        with seeded(0 if backbone.frozen else seed):
            try:
                network = backbone.skeleton() if to_be_loaded and not backbone.frozen else backbone.network()
                encoder = Encoder(backbone, network, key)
                if backbone.reads_pixels:
                    encoder.probe()
            except (RuntimeError, AssertionError) as error:
                raise MetadermError(
                    f"{self.backbone_id.name} cannot run at size {backbone.size}: {error}"
                ) from error
        return encoder.eval()

    def check_content(self, model_file: Path, content: str) -> None:
        """A model's file names a frozen network, which must still be the one that it was made with."""
        if self.backbone.frozen and self.backbone.content() != content:
            raise MetadermError(
                f"The weights of {self.backbone_id.name} have changed since {model_file} was made."
            )
