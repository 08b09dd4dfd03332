"""A few-shot model from its file, or from no head data at all."""

from pathlib import Path

import numpy as np
import torch

from metaderm.backbones.encoder import Encoder
from metaderm.backbones.resolve import trusted_backbone
from metaderm.config.plugins import identified, trusted
from metaderm.config.settings import Settings, sectioned
from metaderm.errors import MetadermError
from metaderm.learners.base import Learner
from metaderm.learners.catalog import LEARNERS
from metaderm.learners.few_shot import FewShotInfo, FewShotModel, FittedModel
from metaderm.learners.method import Method, check_settings, resolve_method
from metaderm.learners.support import Support
from metaderm.store.weights import Weights, section

_OF_TODAYS_CODE = {"user_files", "transductive", "calibrated"}


def restored(method: Method, encoder: Encoder, weights: Weights) -> FewShotModel:
    """The model in a file, ready to be tested. `encoder` is the method's, and gets its trained weights."""
    tensors, info = weights[0], FewShotInfo.model_validate(weights[1])
    width, classes = len(tensors["space.mean"]), sum(map(len, info.trained_on.values()))
    with torch.random.fork_rng([]):  # the initial weights are replaced, and should draw none of the caller's
        model = method.model(encoder, width, classes)
    model.space = method.learner.space(encoder, width).to(encoder.device)
    model.info = info.model_copy(update=model.info.model_dump(include=_OF_TODAYS_CODE))
    model.load_learned(tensors)
    model.module.requires_grad_(False)
    return model.eval()


def stored_method(
    path: Path, header: dict, learner: str | None = None, backbone: str | None = None
) -> Method:
    """`learner` and `backbone` name a user's own code, which a file alone may not choose."""
    method = resolve_method(
        trusted(path, "learner", header["learner"], learner, header["learner"] in LEARNERS),
        trusted_backbone(path, header["backbone"], backbone),
        layers=[header["settings"]],
    )
    method.check_content(path, header["content"])
    return method


def refitted(model: FewShotModel, weights: Weights) -> FittedModel:
    """With the support set in the file of a saved classifier."""
    tensors, info = {name: tensor.to(model.encoder.device) for name, tensor in weights[0].items()}, model.info
    features = {"embeddings": tensors["reference"]} | {x: tensors[f"reference_{x}"] for x in model.needs[1:]}
    groups = tensors["reference_groups"].cpu().numpy()
    cases = None if info.support_cases is None else np.array(info.support_cases)
    support = Support(
        info.support_names, info.support_labels, groups, features, info.plain, info.classes, cases
    )
    fitted = model.fit(support, section(tensors, "fitted"))
    fitted.info = fitted.info.model_copy(
        update={"left_out": info.left_out, "support_temperature": info.support_temperature}
    )
    return fitted


def without_head(
    learner: str,
    backbone: str | None,
    settings: Settings,
    reference: bool = False,
    encoding: str | None = None,
) -> FewShotModel:
    """A frozen network and a learner. With `reference`, the caller is to fit its space to other images."""
    layers = [sectioned(settings)]
    fitter = identified(learner, Learner, LEARNERS)[0]
    whitening = {"features": "whitened-parts"} if fitter.features == "raw" else {}
    method = resolve_method(
        learner, backbone, whitening if reference else fitter.without_head, layers, encoding=encoding
    )
    check_settings([method], layers)
    trains = not method.backbone.frozen or method.learner.module_recipe()
    if trains or (method.learner.reference_count and not reference):
        raise MetadermError(
            f"{method.title} has to learn from a dataset's head first. "
            "Run `metaderm bench`, then pass its --out folder as --model."
            + ("" if trains else " Or give unlabelled images as --reference.")
        )
    encoder = method.encoder()
    model = method.model(encoder, width := len(encoder.probe()), 0)
    model.space = method.learner.space(encoder, width)
    return model
