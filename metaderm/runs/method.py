"""A learner and a backbone with all their settings resolved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from metaderm.backbones.base import Backbone
from metaderm.backbones.catalog import BACKBONES, FROM_FILES
from metaderm.config.bounds import EpisodeCount
from metaderm.config.plugins import class_key, load_class
from metaderm.config.settings import Settings, check_known, configure, flatten, in_scope, paths
from metaderm.errors import MetadermError, unknown
from metaderm.learners.adaptive import AdaptiveLearner
from metaderm.learners.base import Learner
from metaderm.learners.catalog import LEARNERS
from metaderm.results.record import FIXED_FLOORS, UNTRAINED
from metaderm.store.hashes import file_hash
from metaderm.store.keys import content_key
from metaderm.training.contrast import Contrastive

LearnerChoice = str | type[Learner] | Learner
BackboneChoice = str | type[Backbone] | Backbone | None
# A pretrained network needs no help in learning features, and is too large for our batches.
PRETRAINED: Settings = {
    **{"steps": 600, "optimizer": "adam", "batch": 16, "contrast_weight": 0, "shift": 0.05, "jitter": 0.2},
    "episodic": {"train_queries": 3, "train_sharpness": 1},
    "matching": {"train_queries": 3},
    "fomaml": {"steps": 400, "schedule": "linear", "train_queries": 8, "inner_lr": 0.1},
    "reptile": {
        **{"steps": 400, "optimizer": "sgd", "schedule": "linear", "train_shots": 20},
        **{"inner_steps": 5, "inner_batch": 8, "inner_optimizer": "adam"},
    },
}
# The learning rates for training from scratch would wipe out pretrained weights.
TUNING = {name: {"lr": 1e-4} for name in ("supervised", "episodic", "matching", "fomaml")}
TUNING |= {"reptile": {"inner_lr": 1e-4}}


@dataclass(frozen=True)
class Budget:
    episodes: EpisodeCount = 600
    adapt_episodes: EpisodeCount | None = None  # at most, for the whole run, if a learner in it fine-tunes
    precision: str = "auto"


@dataclass(frozen=True)
class Body:
    """A backbone with its settings resolved, and where it came from."""

    backbone: Backbone
    backbone_name: str  # with any folder left out, since records are shared
    backbone_reference: str  # to resolve it again
    backbone_code: str  # the hash of a user's code

    @property
    def network_key(self) -> str:
        """Of what decides training and the embedding of one view."""
        named = keyed(replace(self.backbone, views=1, zooms=(1.0,)))
        kind = type(self.backbone)
        return content_key(kind.__name__, kind.revision, self.backbone_code, named, self.backbone.content())


@dataclass(frozen=True)
class Method(Body):
    learner: Learner
    learner_name: str
    learner_reference: str
    learner_code: str
    budget: Budget

    @property
    def episodes(self) -> int:
        return self.budget.episodes

    @property
    def most_episodes(self) -> int | None:
        """The limit that it sets to all the methods of its run, if any."""
        fine_tunes = isinstance(self.learner, AdaptiveLearner) and not self.backbone.frozen
        return self.budget.adapt_episodes if fine_tunes else None

    @property
    def settings(self) -> dict[str, Any]:
        return flatten(self.backbone) | flatten(self.learner)

    @property
    def scopes(self) -> list[str]:
        return _scopes(self.learner, self.backbone, self.learner_name, self.backbone_name)

    @property
    def recipe_key(self) -> str:
        if (recipe := self.learner.recipe) is None:
            return ""
        code = class_key(type(recipe)) and (self.learner_code or class_key(type(recipe)))
        return content_key(type(recipe).__name__, recipe.revision, code, keyed(recipe))

    @property
    def key(self) -> str:
        learner = self.learner_name, self.learner.revision, self.learner_code, keyed(self.learner)
        return content_key(learner, self.recipe_key, self.network_key, self.backbone.all_views)

    @property
    def calibrated(self) -> bool:
        """Whether this is a recipe whose probabilities were calibrated on validation classes, unchanged."""
        return self.learner.calibrated and self.key == resolve_method(self.learner_reference).key

    @property
    def user_files(self) -> str:
        """A hash of the user's code and files that it reads, or nothing."""
        files = [keyed(own)[name] for own in (self.backbone, self.learner) for name in paths(own)]
        parts = [self.learner_code, self.backbone_code, *files]
        return content_key(parts)[:8] if any(parts) else ""


def keyed(component: Any) -> dict[str, Any]:
    """Its settings, with each file as the hash of its content."""
    return flatten(component) | {
        name: file_hash(path) for name, path in paths(component).items() if path.is_file()
    }


def _scopes(learner: Learner, backbone: Backbone, learner_name: str, backbone_name: str) -> list[str]:
    """The sections of settings that apply, from the widest to the narrowest."""
    recipe = learner.recipe.name if learner.recipe else ""
    return [
        backbone.family,
        backbone_name.rpartition(":")[2],
        backbone_name,
        recipe,
        learner_name.rpartition(":")[2],
    ]


def _reference(text: str) -> tuple[str, str]:
    """A user's `file.py:Class` as a name without the folder, and as a reference that works from anywhere."""
    where, _, name = text.rpartition(":")
    if not where.endswith(".py"):
        return text, text
    return f"{Path(where).name}:{name}", f"{Path(where).expanduser().absolute()}:{name}"


def _created(kind: Any) -> Any:
    try:
        return kind()
    except TypeError as error:
        raise MetadermError(f"Every field of {kind.__name__} needs a default: {error}.") from error


def _given(choice: Any, catalog: dict[str, str]) -> tuple[Any, str, str, str]:
    instance = _created(choice) if isinstance(choice, type) else choice
    kind = type(instance)
    home = f"{kind.__module__}:{kind.__name__}"
    name = next((name for name, own in catalog.items() if own == home), kind.__name__)
    return instance, name, name if name in catalog else home, class_key(kind)


def _learner(choice: LearnerChoice) -> tuple[Learner, str, str, str]:
    if not isinstance(choice, str):
        return _given(choice, LEARNERS)
    if ":" not in choice and choice not in LEARNERS:
        raise unknown("learner", choice, LEARNERS)
    kind, code = load_class(LEARNERS.get(choice, choice), Learner)
    return _created(kind), *_reference(choice), code


def _backbone(choice: str | type[Backbone] | Backbone) -> tuple[Backbone, str, str, str]:
    if not isinstance(choice, str):
        return _given(choice, BACKBONES)
    family, _, argument = choice.partition(":")
    if family in FROM_FILES:
        backbone = load_class(BACKBONES[family], Backbone)[0].named(
            str(Path(argument).expanduser().absolute())
        )
        (path,) = paths(backbone).values()
        return backbone, f"{family}:{file_hash(path)[:8]}", f"{family}:{path}", ""
    if family in BACKBONES:
        return load_class(BACKBONES[family], Backbone)[0].named(argument), choice, choice, ""
    if not argument:
        raise unknown("backbone", choice, BACKBONES)
    kind, code = load_class(choice, Backbone)
    return _created(kind), *_reference(choice), code


def resolve_body(choice: str | type[Backbone] | Backbone, layers: Sequence[Settings] = ()) -> Body:
    """A backbone alone, for work without a few-shot learner."""
    backbone, name, reference, code = _backbone(choice)
    return Body(configure(backbone, in_scope(layers, [backbone.family, name])), name, reference, code)


def resolve_method(
    learner: LearnerChoice,
    backbone: BackboneChoice = None,
    preset: Settings | None = None,
    layers: Sequence[Settings] = (),
    ways: int = 2,
) -> Method:
    """Apply the learner's defaults, the preset, then the user's layers of settings."""
    fitter, learner_name, learner_reference, learner_code = _learner(learner)
    if backbone is None or fitter.backbone in FIXED_FLOORS:
        backbone = fitter.backbone
    body, backbone_name, backbone_reference, backbone_code = _backbone(backbone)
    # An object that the user built keeps its own values, whatever the preset.
    own = [flatten(choice) for choice in (learner, backbone) if isinstance(choice, Learner | Backbone)]
    whole = {} if body.trains_on_crops else {"train_crop": 1}
    scopes = _scopes(fitter, body, learner_name, backbone_name)
    usual = [preset or {}]
    if configure(body, in_scope([*own, *layers], scopes)).pretrained_on():
        usual = [PRETRAINED if isinstance(fitter.recipe, Contrastive) else {}, *usual, TUNING]
    values = in_scope([fitter.defaults, *usual, *own, whole, *layers], scopes)
    if learner_name in FIXED_FLOORS:  # the floor is the same in every table
        values = {name: value for name, value in values.items() if name in flatten(Budget())}
    fitter, body = configure(fitter, values), configure(body, values)
    if body.pretraining and body.family in ("convnet", "classic") and not backbone_code:
        raise MetadermError(
            f"{backbone_name} starts from random weights, so it has no pretraining. "
            "Declare it for one backbone alone, as in table.pretraining or timm.pretraining."
        )
    if body.frozen and fitter.recipe and fitter.recipe.meta_learns:
        raise MetadermError(
            f"{learner_name} meta-learns a network's weights, but {backbone_name} is frozen. "
            "Use --set tune=true with a pretrained network, or another learner."
        )
    if fitter.recipe is None and not body.frozen and learner_name != UNTRAINED:
        raise MetadermError(f"{learner_name} trains nothing, so it needs a frozen, pretrained backbone.")
    recipe = None if body.frozen or fitter.recipe is None else fitter.recipe.for_ways(ways)
    if twice := flatten(body).keys() & flatten(fitter).keys():
        raise MetadermError(
            f"{learner_name} and {backbone_name} both have a setting {min(twice)}. Rename one."
        )
    return Method(
        *(body, backbone_name, backbone_reference, backbone_code),
        *(replace(fitter, recipe=recipe), learner_name, learner_reference, learner_code),
        configure(Budget(), values),
    )


def check_settings(methods: Sequence[Method], layers: Sequence[Settings]) -> None:
    known: dict[str, set[str]] = {"": set()}
    for method in methods:
        names = flatten(method.budget).keys() | (
            method.settings if method.learner_name not in FIXED_FLOORS else {}
        )
        for scope in ["", *method.scopes]:
            known.setdefault(scope, set()).update(names)
    for key, value in (item for layer in layers for item in layer.items()):
        scope, given = (key, value.keys()) if isinstance(value, Mapping) else ("", {key})
        if scope not in known:
            raise unknown("section of settings for this run", scope, filter(None, known))
        check_known(given, known[scope], scope or "this run")
