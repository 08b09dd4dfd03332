"""The baseline: train on the head's classes, then fine-tune on the support set."""

from dataclasses import dataclass

from metaderm.learners.adaptive import AdaptiveLearner


@dataclass(frozen=True)
class Finetune(AdaptiveLearner):
    """Supervised training on the head, then fine-tuning with a new last layer."""
