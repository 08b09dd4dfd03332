"""Opening a model's file, of whatever kind."""

from pathlib import Path

from metaderm.backbones.resolve import stored_backbone
from metaderm.compute import local_compute
from metaderm.errors import MetadermError
from metaderm.learners.few_shot import FewShotModel
from metaderm.learners.stored import refitted, restored, stored_method
from metaderm.models.checklist.model import ChecklistInfo, ChecklistModel
from metaderm.models.model import Model
from metaderm.models.taxonomy.model import TaxonomyInfo, TaxonomyModel
from metaderm.store.weights import load_weights


def open_model(
    path: Path, learner: str | None = None, backbone: str | None = None, device: str = "auto"
) -> Model | FewShotModel:
    """A `Model`, or a `FewShotModel` that has no support set yet.

    Args:
        path: A safetensors file of metaderm.
        learner: Names a user's own code, which a file alone may not choose to run.
        backbone: The same, for the backbone.
        device: auto, cpu, cuda, cuda:N or mps.
    """
    weights, place = load_weights(path), local_compute(device).device
    header, kind = weights[1], weights[1].get("kind", "checkpoint")
    try:
        if kind == "checklist":
            return ChecklistModel(ChecklistInfo.model_validate(header)).load(weights).to(place)
        if kind == "taxonomy":
            named, info = stored_backbone(path, header, backbone), TaxonomyInfo.model_validate(header)
            return TaxonomyModel(info, named, named.encoder(to_be_loaded=True)).load(weights).to(place)
        if kind in ("prepared", "classifier"):
            method = stored_method(path, header, learner, backbone)
            model = restored(method, method.encoder(to_be_loaded=True).to(place), weights)
            return refitted(model, weights) if kind == "classifier" else model
    except (RuntimeError, KeyError, ValueError) as error:
        raise MetadermError(f"The content of {path} does not fit its network: {error}") from error
    raise MetadermError(
        f"{path} holds a {kind} file, which cannot classify. Give the --out folder of `metaderm bench`, "
        "`train taxonomy` or `train checklist`, or a file from --save."
    )
