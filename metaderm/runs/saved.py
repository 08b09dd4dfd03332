"""A prepared learner for new images: from a model file, an earlier run, or no head data at all."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from metaderm.backbones.catalog import BACKBONES
from metaderm.backbones.space import Space
from metaderm.compute import local_compute
from metaderm.config.settings import Settings, sectioned
from metaderm.errors import MetadermError
from metaderm.learners.catalog import LEARNERS
from metaderm.learners.prepared import Prepared
from metaderm.runs.embed import Embedder
from metaderm.runs.lookup import EarlierRun
from metaderm.runs.method import Method, check_settings, resolve_method
from metaderm.runs.prepare import describe, restore
from metaderm.store.weights import load_weights

FEW_SHOT_KINDS = ("prepared", "classifier")  # before and after a support set


@dataclass(frozen=True)
class Saved:
    method: Method
    prepared: Prepared
    embedder: Embedder
    tensors: dict[str, Tensor]
    facts: dict[str, Any]
    temperatures: dict[int, float]  # by shots


def without_head(learner: str, backbone: str | None, settings: Settings, device: str) -> Saved:
    layers = [sectioned(settings)]
    method = resolve_method(learner, backbone, layers=layers)
    check_settings([method], layers)
    if not method.backbone.frozen or method.learner.features != "raw":
        raise MetadermError(
            f"{learner} with {method.backbone_name} has to learn from a dataset's head first. "
            "Run `metaderm bench`, then pass its --out folder as --model."
        )
    embedder = Embedder(method, local_compute(device))
    space = Space("raw", len(embedder.encoder.probe())).to(embedder.compute.device)
    facts: dict[str, Any] = describe(method) | {"trained_on": {}}
    return Saved(
        method,
        Prepared(method.learner, space, None, {}),
        embedder,
        space.state_dict(prefix="space."),
        facts,
        {},
    )


def _trusted(path: Path, kind: str, stored: str, given: str | None, known: dict[str, str]) -> str:
    """A file may have come from anyone, so it cannot choose code to run."""
    if stored in known or (kind == "backbone" and stored.startswith(("timm:", "table:", "trained:"))):
        return stored
    if given is None:
        raise MetadermError(
            f"{path} was made with other code, {stored}. To run that code, name it with --{kind}."
        )
    return given


def trusted_backbone(path: Path, stored: str, given: str | None) -> str:
    return _trusted(path, "backbone", stored, given, BACKBONES)


def from_file(path: Path, learner: str | None, backbone: str | None, device: str) -> Saved:
    tensors, facts = load_weights(path)
    if facts["kind"] not in FEW_SHOT_KINDS:
        raise MetadermError(
            f"{path} holds a {facts['kind']} state, not a few-shot model. Name the run's record."
        )
    method = resolve_method(
        _trusted(path, "learner", facts["learner"], learner, LEARNERS),
        trusted_backbone(path, facts["backbone"], backbone),
        layers=[facts["settings"]],
    )
    if method.backbone.frozen and method.backbone.content() != facts["content"]:
        raise MetadermError(f"The weights of {method.backbone_name} have changed since {path} was made.")
    try:
        prepared, embedder = restore(method, tensors, facts, local_compute(device))
    except RuntimeError as error:
        raise MetadermError(f"The weights in {path} do not fit {method.backbone_name}: {error}") from error
    temperatures = {int(shots): value for shots, value in facts.get("temperatures", {}).items()}
    return Saved(method, prepared, embedder, tensors, facts, temperatures)


def from_run(run: EarlierRun, learner: str | None, backbone: str | None, device: str) -> Saved:
    saved = from_file(run.model, learner, backbone, device)
    if saved.method.user_files != run.record.user_files:
        raise MetadermError(
            f"{run.record_path} was made with other code or files than these. Run `metaderm bench` again."
        )
    return replace(saved, temperatures=run.temperatures)
