"""A learner after everything that it learns from the head: ready to fit support sets."""

from dataclasses import dataclass

from torch import Tensor, nn

from metaderm.backbones.encoder import Encoder
from metaderm.backbones.space import Space
from metaderm.learners.adaptive import AdaptiveLearner
from metaderm.learners.base import Learner
from metaderm.training.adapt import State


@dataclass(frozen=True)
class Prepared:
    learner: Learner
    space: Space
    encoder: Encoder | None  # the trained one; None where the backbone is frozen
    start: State  # what meta-learning leaves besides the encoder: the head's weight and bias, Adam's moments

    @property
    def adapts_encoder(self) -> bool:
        adapts = isinstance(self.learner, AdaptiveLearner) and self.learner.adaptation.adapt_layers == "all"
        return adapts and self.encoder is not None

    def _start(self, ways: int) -> State:
        assert isinstance(self.learner, AdaptiveLearner)
        fits = self.space.features == "raw" and len(self.start.get("bias", ())) == ways
        return self.start if fits and self.learner.head_start == "learned" else {}

    def classifier(self, ways: int) -> nn.Module:
        """The network before adaptation. It takes images if the encoder adapts, else embeddings."""
        assert isinstance(self.learner, AdaptiveLearner)
        body = nn.Sequential(self.encoder, self.space) if self.encoder and self.adapts_encoder else self.space
        return self.learner.classifier(body, len(self.space.mean), ways, self._start(ways)).to(
            self.space.mean.device
        )

    def moments(self, ways: int) -> Tensor | None:
        """Adam's state from meta-training, which is of every weight."""
        return self._start(ways).get("moments") if self.adapts_encoder else None
