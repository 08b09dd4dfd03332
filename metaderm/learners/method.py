"""A learner and a backbone with all their settings resolved."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from metaderm.backbones.base import Backbone
from metaderm.backbones.encoder import Encoder
from metaderm.backbones.named import NamedBackbone
from metaderm.backbones.resolve import BackboneChoice, identified_backbone
from metaderm.config.bounds import EpisodeCount, NonNegative
from metaderm.config.plugins import Identity, class_key, identified
from metaderm.config.settings import Settings, check_known, configure, flatten, in_scope, keyed, paths
from metaderm.errors import MetadermError, unknown
from metaderm.learners.adaptive import AdaptiveLearner
from metaderm.learners.attributes import Attributes
from metaderm.learners.base import EXTRAS, Learner
from metaderm.learners.catalog import FIXED_FLOORS, LEARNERS, UNTRAINED
from metaderm.learners.few_shot import FewShotInfo, FewShotModel
from metaderm.learners.named import NameLearner
from metaderm.learners.supervised import Supervised
from metaderm.store.keys import content_key
from metaderm.training.recipe import TUNING_RATE

LearnerChoice = str | type[Learner] | Learner
AFTER_TRAINING = ("ridge", "reference_images", "module_steps", "module_lr")  # cannot change the backbone


@dataclass(frozen=True)
class RunSettings:
    """The settings that belong to no learner or backbone."""

    episodes: EpisodeCount = 600
    adapt_episodes: EpisodeCount | None = None  # at most, for the whole run, if a learner in it fine-tunes
    precision: str = "auto"
    attributes: tuple[str, ...] = ()  # that the learner sees beside the images
    attribute_weight: NonNegative = 0.35  # their length, where the embeddings' spread is 1


@dataclass(frozen=True)
class Method(NamedBackbone):
    learner: Learner
    learner_id: Identity
    run_settings: RunSettings
    display_name: str = ""
    skips_recipe: bool = False  # whether a frozen backbone leaves out the training that makes this method

    @property
    def episodes(self) -> int:
        return self.run_settings.episodes

    @property
    def most_episodes(self) -> int | None:
        """The limit that it sets to all the methods of its run, if any."""
        fine_tunes = isinstance(self.learner, AdaptiveLearner) and not self.backbone.frozen
        return self.run_settings.adapt_episodes if fine_tunes else None

    @property
    def title(self) -> str:
        return f"{self.learner_id.name} with {self.backbone_id.name}"

    @property
    def settings(self) -> dict[str, Any]:
        return flatten(self.backbone) | flatten(self.learner)

    @property
    def attribute_settings(self) -> dict[str, Any]:
        """Those that count. A learner that `needs` attributes weighs them itself."""
        names, weight = list(self.run_settings.attributes), self.run_settings.attribute_weight
        weighed = {} if "attributes" in self.learner.needs else {"attribute_weight": weight}
        return {"attributes": names} | weighed if names else {}

    @property
    def scopes(self) -> list[str]:
        return _scopes(self.learner, self.backbone, self.learner_id.name, self.backbone_id.name)

    def _learner_key(self, without: Collection[str] = ()) -> tuple[object, ...]:
        settings = {name: value for name, value in keyed(self.learner).items() if name not in without}
        return self.learner_id.name, self.learner.revision, self.learner_id.code, settings

    @property
    def recipe_key(self) -> str:
        """Of what trains the backbone. A learner's own module trains with it."""
        if (recipe := self.learner.recipe) is None:
            return ""
        code = class_key(type(recipe)) and (self.learner_id.code or class_key(type(recipe)))
        module = [self._learner_key(without=AFTER_TRAINING)] if self.learner.module_recipe() else []
        return content_key(type(recipe).__name__, recipe.revision, code, keyed(recipe), *module)

    @property
    def key(self) -> str:
        return content_key(self._learner_key(), self.recipe_key, self.network_key, self.backbone.all_views)

    @property
    def user_files(self) -> str:
        """A hash of the user's code and files that it reads, or nothing."""
        files = [keyed(part)[name] for part in (self.backbone, self.learner) for name in paths(part)]
        parts = [self.learner_id.code, self.backbone_id.code, *files]
        return content_key(parts)[:8] if any(parts) else ""

    def model(self, encoder: Encoder, width: int, classes: int) -> FewShotModel:
        """Untrained, for embeddings of this width and a head of so many classes."""
        model, learner = self.learner.build(encoder, width), self.learner
        if learner.recipe:
            learner.recipe.equip(model, width, classes)
        model.info = FewShotInfo(
            learner=self.learner_id.reference,
            backbone=self.backbone_id.reference,
            settings=self.settings,
            content=self.backbone.content(),
            user_files=self.user_files,
            transductive=learner.transductive,
            uses_names=learner.uses_names,
            calibrated=learner.calibrated
            and self.settings == resolve_method(self.learner_id.reference).settings,
        )
        return model.to(encoder.device).eval()


def _scopes(learner: Learner, backbone: Backbone, learner_name: str, backbone_name: str) -> list[str]:
    """The sections of settings that apply, from the widest to the narrowest."""
    names = backbone_name.rpartition(":")[2], backbone_name, learner.recipe.name if learner.recipe else ""
    return [backbone.family, *names, learner_name.rpartition(":")[2]]


def resolve_method(
    learner: LearnerChoice,
    backbone: BackboneChoice | None = None,
    preset: Settings | None = None,
    layers: Sequence[Settings] = (),
    ways: int = 2,
    encoding: str | None = None,
) -> Method:
    """Apply the learner's defaults, the preset, then the user's layers of settings.

    `encoding` is that of the user's tables. It becomes a setting, since a saved model reads its names again.
    """
    fitter, learner_id = identified(learner, Learner, LEARNERS)
    if backbone is None or fitter.backbone in (*FIXED_FLOORS, Attributes.backbone):
        backbone = fitter.backbone
    network, backbone_id = identified_backbone(backbone)
    # An object that the user built keeps its own values, whatever the preset.
    built = [flatten(choice) for choice in (learner, backbone) if isinstance(choice, Learner | Backbone)]
    scopes, recipe = _scopes(fitter, network, learner_id.name, backbone_id.name), fitter.recipe
    stack = [fitter.defaults, preset or {}, *built, {} if network.trains_on_crops else {"train_crop": 1}]
    chosen = configure(network, in_scope([*built, *layers], scopes))
    if recipe and chosen.pretrained_on() and not chosen.frozen:
        rate_was_set = built and flatten(recipe)[recipe.rate] != getattr(type(recipe), recipe.rate)
        stack = [recipe.when_tuning, *stack, {} if rate_was_set else {recipe.rate: TUNING_RATE}]
    values = in_scope([*stack, *layers], scopes)
    if learner_id.name in FIXED_FLOORS:  # the floor is the same in every table
        values = {name: value for name, value in values.items() if name in flatten(RunSettings())}
        values |= fitter.defaults
    if encoding and isinstance(fitter, NameLearner) and values.get("names", fitter.names):
        values = {"encoding": encoding} | values
    method = Method(
        configure(network, values), backbone_id, configure(fitter, values), learner_id,
        configure(RunSettings(), values),
        str(values.get("display_name", vars(type(fitter)).get("display_name", ""))),
    )  # fmt: skip
    _check(method)
    recipe = method.learner.recipe
    if recipe and method.backbone.frozen and not method.learner.module_recipe():
        return replace(
            method, learner=replace(method.learner, recipe=None), skips_recipe=type(recipe) is not Supervised
        )
    return replace(method, learner=replace(method.learner, recipe=recipe and recipe.for_ways(ways)))


def _check(method: Method) -> None:
    learner, backbone = method.learner, method.backbone
    learner_name, backbone_name = method.learner_id.name, method.backbone_id.name
    if isinstance(learner.needs, str):
        raise MetadermError(f"The needs of {learner_name} must be a tuple, such as ({learner.needs!r},).")
    for need in sorted(set(learner.needs) - set(EXTRAS)):
        raise unknown(f"name in the needs of {learner_name}:", need, EXTRAS)
    if "maps" in learner.needs and not backbone.reads_pixels:
        raise MetadermError(
            f"{learner_name} needs feature maps, but {backbone_name} holds only frozen embeddings."
        )
    if backbone.pretraining and backbone.family in ("convnet", "classic") and not method.backbone_id.code:
        raise MetadermError(
            f"{backbone_name} starts from random weights, so it has no pretraining. "
            "Declare it for one backbone alone, as in table.pretraining or timm.pretraining."
        )
    if backbone.frozen and learner.recipe and learner.recipe.meta_learns:
        raise MetadermError(
            f"{learner_name} meta-learns a network's weights, but {backbone_name} is frozen. "
            "Use --set tune=true with a pretrained network, or another learner."
        )
    if learner.recipe is None and not backbone.frozen and learner_name != UNTRAINED:
        raise MetadermError(f"{learner_name} trains no backbone, so it needs a frozen, pretrained one.")
    if isinstance(learner, NameLearner) and not backbone.has_text_tower():
        raise MetadermError(
            f"{learner_name} compares images with class names, but {backbone_name} has no text tower. "
            "Use one that has, such as --backbone siglip."
        )
    if twice := flatten(backbone).keys() & flatten(learner).keys():
        raise MetadermError(
            f"{learner_name} and {backbone_name} both have a setting {min(twice)}. Rename one."
        )


def check_settings(methods: Sequence[Method], layers: Sequence[Settings]) -> None:
    known: dict[str, set[str]] = {"": set()}
    for method in methods:
        fixed = method.learner_id.name in FIXED_FLOORS
        names = {*flatten(method.run_settings), *(() if fixed else [*method.settings, "display_name"])}
        for scope in ["", *method.scopes]:
            known.setdefault(scope, set()).update(names)
    for key, value in (item for layer in layers for item in layer.items()):
        scope, given = (key, value.keys()) if isinstance(value, Mapping) else ("", {key})
        if scope not in known:
            raise unknown("section of settings for this run", scope, filter(None, known))
        check_known(given, known[scope], scope or "this run")
