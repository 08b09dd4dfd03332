"""Everything that a few-shot method learns from the head, as one torch module."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from metaderm.backbones.encoder import Encoder, Features
from metaderm.compute import Compute
from metaderm.errors import MetadermError
from metaderm.learners.cases import case_probabilities, pooled
from metaderm.learners.support import Support
from metaderm.learners.task import Task, squared_distances
from metaderm.models.model import Model, ModelInfo, probabilities_of
from metaderm.store.documents import Frozen
from metaderm.store.weights import Weights
from metaderm.training.adapt import State
from metaderm.training.network import Network

CPU_BATCH_BYTES = 8 << 20  # stays in the cache


class LeftOut(Frozen):
    """What became of one example while its group was left out of the support set."""

    example: int  # the row of its first photo
    group: int
    answer: str
    misfit: float  # of its true class
    distance: float  # to the nearest image that stayed in


class FewShotInfo(ModelInfo):
    kind: str = "prepared"  # "classifier" once it has a support set
    learner: str = ""  # its reference
    user_files: str = ""
    transductive: bool = False
    uses_names: bool = False
    calibrated: bool = False  # whether its sharpness was fitted on validation classes
    temperatures: dict[int, float] = {}  # by shots, from validation runs
    training_key: str = ""
    losses: list[float] = []
    seconds: float = 0
    parameters: int | None = None
    flops: int | None = None
    support_names: list[str] = []
    support_labels: list[str] = []
    support_cases: list[int] | None = None
    support_temperature: float = 1  # fitted to the left-out examples
    left_out: list[LeftOut] | None = None  # None until it has been tried
    whitened_by: int = 0  # a user's unlabelled images, in place of the head


class Rule(nn.Module):
    """The scores of a learner that has no module of its own."""

    def __init__(self, logits: Callable[[Task], Tensor]) -> None:
        super().__init__()
        self.logits = logits

    def forward(self, task: Task) -> Tensor:
        if self.training:  # learners with one recipe share one training, which their settings must not change
            raise MetadermError("A recipe can call network.logits only for a metaderm.ModuleLearner.")
        return self.logits(task)


class FewShotModel(Network):
    """The `encoder`, the `space` that whitens its embeddings, and the learner's `module` that scores tasks.

    The `classifier` is the one that the recipe trained on the head. `needs` names the features that a task
    holds: the first as its `support` and `query`, and the others as its `extras`.
    """

    def __init__(
        self, encoder: Any, module: nn.Module, needs: Sequence[str] = ("embeddings",), sharpness: float = 1
    ) -> None:
        super().__init__(encoder)
        self.module, self.needs, self.sharpness = module, tuple(needs), sharpness
        self.distance_scale = sharpness  # what a squared distance of 1 takes from a logit
        self.space: nn.Module = nn.Identity()
        self.info = FewShotInfo()

    @property
    def pools_cases(self) -> bool:
        """Whether a case is one embedding to it. Images and maps have no useful mean."""
        return self.needs == ("embeddings",)

    def logits(self, task: Task) -> Tensor:
        """[E, Q, W]: a score for each query and class of each episode."""
        return self.sharpness * self.module(task)

    def logits_with_attributes(self, task: Task, weight: float) -> Tensor:
        """As `logits`, for a learner that knows nothing of the "attributes" among the task's extras."""
        described = task.of("attributes")
        if self.needs != ("embeddings",) or not isinstance(self.module, Rule):
            # Its weights fix the embeddings' width. For a nearest class mean, this is the same as below.
            distances = squared_distances(described.query, described.prototypes)
            return self.logits(task) - self.distance_scale * weight**2 * distances
        spread = task.support.var(1).sum(1).sqrt()[:, None, None]
        scale = weight * torch.where(spread > 0, spread, 1)
        support = torch.cat([task.support, scale * described.support], 2)
        return self.logits(
            replace(task, support=support, query=torch.cat([task.query, scale * described.query], 2))
        )

    def compared(self, features: dict[str, Any]) -> dict[str, Any]:
        """The features, with the embeddings in the space where the learner compares them."""
        return {name: self.space(part) if name == "embeddings" else part for name, part in features.items()}

    def task_of(self, support: Features, labels: Tensor, query: Features, names: list[list[str]]) -> Task:
        """From `compared` features [E, N, ...], the support's ways [S], and the classes' names [E, W]."""
        first, *extras = dict.fromkeys([*self.needs, *support.keys() & {"attributes"}])
        pairs: dict[str, tuple[Tensor, ...]] = {name: (support[name], query[name]) for name in extras}
        return Task(support[first], labels, query[first], len(names[0]), names, pairs)

    def task(self, images: Tensor, labels: Tensor, ways: int, shots: int) -> tuple[Task, Tensor]:
        """For training: one episode as a task, and its queries' ways [Q].

        Args:
            images: From `batches.episode`, in which the classes alternate.
            labels: Their ways.
            ways: The number of classes.
            shots: So many images of each class are the support, and the others are queries.
        """
        features, cut = self.compared(self.encoder.features(images, self.needs)), ways * shots
        support, query = (
            {name: values[None, side] for name, values in features.items()}
            for side in (slice(cut), slice(cut, None))
        )
        return self.task_of(support, labels[:cut], query, [[""] * ways]), labels[cut:]

    def episodes_at_once(self, compute: Compute, episode_bytes: int, support_images: int) -> int:
        return max(
            1, (CPU_BATCH_BYTES if compute.kind == "cpu" else compute.batch_bytes() // 8) // episode_bytes
        )

    def adapt(self, task: Task) -> State:
        """The weights [E, ...] that it learns from each support set, if any."""
        return {}

    def fitted_parts(self, task: Task, adapted: State) -> tuple[Encoder, nn.Module]:
        """The encoder and the classifier of a `Model` for a task of one episode."""
        return self.encoder, SupportClassifier(self, task)

    def fit(self, support: Support, adapted: State | None = None) -> "FittedModel":
        """A classifier of the support's classes. Weights already `adapted` to it are taken as given."""
        support = support.in_turns().to(self.encoder.device)
        classes = sorted(set(support.labels or support.named))
        ways = torch.as_tensor(np.searchsorted(classes, support.labels), device=self.encoder.device)
        features = self.compared(support.features)
        if support.cases is not None and self.pools_cases:
            ways = ways[support.first_photos]
            features = {"embeddings": pooled(features["embeddings"], support.cases)}
        # No file holds images.
        features = {name: features.get(name, torch.empty(0))[None] for name in self.needs}
        task = self.task_of(features, ways, features, [classes])
        adapted = self.adapt(task) if adapted is None else {name: t[None] for name, t in adapted.items()}
        return FittedModel(self, support, task, adapted)

    def stored(self) -> Weights:
        """Its file's content."""
        return self.learned(), self.info.model_dump(mode="json")


class SupportClassifier(nn.Module):
    """A few-shot model and one support set, as a map from the features of B queries to logits [B, W]."""

    labels: Tensor

    def __init__(self, source: FewShotModel, task: Task) -> None:
        super().__init__()
        self.source, self.names = source, task.class_names
        for name, values in zip(
            source.needs, (task.support, *(x for x, _ in task.extras.values())), strict=True
        ):
            self.register_buffer(name, values)
        self.register_buffer("labels", task.labels)

    def forward(self, *features: Tensor) -> Tensor:
        query = {name: values[None] for name, values in zip(self.source.needs, features, strict=True)}
        support = {name: self.get_buffer(name) for name in query}
        return self.source.logits(self.source.task_of(support, self.labels, query, self.names))[0]


class FittedModel(Model):
    """A few-shot model with its support set. The logits are not yet divided by the temperature."""

    info: FewShotInfo

    def __init__(self, source: FewShotModel, support: Support, task: Task, adapted: State) -> None:
        described: dict[str, Any] = {
            "support_names": support.names,
            "support_labels": support.labels,
            "plain": support.plain,
        }
        cases = None if support.cases is None else support.cases.tolist()
        described |= {"support_cases": cases, "support_temperature": 1, "left_out": None}
        info = source.info.model_copy(
            update={"kind": "classifier", "classes": tuple(task.class_names[0])} | described
        )
        super().__init__(*source.fitted_parts(task, adapted), info, source.space)
        self.source, self.transductive = source, info.transductive
        self.needs = ("embeddings", *source.needs[1:])
        self.remember(support.features["embeddings"], torch.as_tensor(support.groups))
        # What a file needs in order to fit it again. No file holds images.
        self.support = replace(support, features={name: support.features[name] for name in self.needs})
        self.adapted = {f"fitted.{name}": weights[0].detach() for name, weights in adapted.items()}

    @property
    def reference_encoder(self) -> Encoder:
        return self.source.encoder

    @property
    def temperature(self) -> float:
        """That of the validation run with the nearest number of shots, times that of the support set."""
        counts = Counter(self.support.labels[row] for row in self.support.first_photos)
        shots, temperatures = np.median(list(counts.values()) or 0), self.info.temperatures
        nearest = min(temperatures, key=lambda known: abs(known - shots), default=0)
        return temperatures.get(nearest, 1) * self.info.support_temperature

    @torch.no_grad()
    def probabilities(self, features: Features) -> np.ndarray:
        shape = len(features["embeddings"]), len(self.classes)
        return probabilities_of(self.logits(features) / self.temperature, shape)

    @torch.no_grad()
    def case_probabilities(self, features: Features, cases: np.ndarray) -> np.ndarray:
        """[C, classes] as in `bench`, for photos whose cases [N] are numbered in order of appearance."""
        if (count := cases.max() + 1) == len(cases):
            return self.probabilities(features)
        if not self.source.pools_cases:
            return case_probabilities(self.probabilities(features)[None], cases[None], count)[0]
        logits = self.classifier(pooled(self.space(features["embeddings"]), cases))
        return probabilities_of(logits / self.temperature, (count, len(self.classes)))

    def stored(self) -> Weights:
        known = {"reference": self.reference, "reference_groups": self.reference_groups}
        known |= {f"reference_{name}": self.support.features[name] for name in self.needs[1:]}
        return self.source.learned() | known | self.adapted, self.info.model_dump(mode="json")
