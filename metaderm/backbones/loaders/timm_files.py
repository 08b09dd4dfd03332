"""A user's file of weights, loaded into a timm model whole or not at all."""

import argparse
import pickle
import re
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor

from metaderm.errors import MetadermError

# Parts that only training uses, besides the classifier. No embedding passes through them.
TRAINING_ONLY = re.compile(r"mask_token$|(AuxLogits|projector|predictor|decoder\w*)\b")
# Where checkpoints keep the weights. Like timm, we prefer their moving average.
SECTIONS = ("state_dict_ema", "model_ema", "state_dict", "model")
ENCODER = "encoder."  # the prefix of the network in a self-supervised model, such as PanDerm
LAYER_SCALE = re.compile(r"blocks\.0\.(ls1\.gamma|gamma_1)")


def read_state(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix.lower() == ".safetensors":
            state: Any = load_file(path)
        else:
            with torch.serialization.safe_globals([argparse.Namespace]):  # a training script's options
                state = torch.load(path, map_location="cpu", weights_only=True)
        sections = (state[name] for name in SECTIONS if isinstance(state.get(name), dict))
        state = timm.models.clean_state_dict(next(sections, state))
    except (
        SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        KeyError,
        AttributeError,
    ) as error:
        raise MetadermError(f"{path} is neither safetensors nor a .pth that holds weights alone.") from error
    prefix = ENCODER if f"{ENCODER}patch_embed.proj.weight" in state else ""
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in state.items()
        if isinstance(tensor, Tensor) and name.startswith(prefix)
    }


def lacks_layer_scale(model: Any, state: dict[str, Tensor]) -> bool:
    """Whether the file is of a ViT that scales each block's output, as UNI does, and the model is not."""
    in_file, in_model = (any(map(LAYER_SCALE.fullmatch, names)) for names in (state, model.state_dict()))
    return isinstance(model, VisionTransformer) and in_file and not in_model


def load_state(model: Any, state: dict[str, Tensor], path: Path, name: str) -> None:
    try:
        if "pos_embed" in state and hasattr(model, "num_prefix_tokens"):  # trained at another image size
            scaled = isinstance(model, VisionTransformer)
            # timm would also resize the patches and drop a layer, which makes it another network.
            as_given = {key: state[key] for key in state if "pre_logits" in key or "patch_embed" in key}
            state = checkpoint_filter_fn(state, model, adapt_layer_scale=scaled) | as_given
        missing, unused = model.load_state_dict(state, strict=False)
    except (RuntimeError, AttributeError) as error:
        raise MetadermError(f"{path} does not hold weights of timm:{name}: {error}") from error
    if missing:
        raise MetadermError(f"{path} lacks {len(missing)} weights of timm:{name}, such as {missing[0]}.")
    if extra := [key for key in unused if not _may_be_left(model, key)]:
        raise MetadermError(
            f"{path} holds {len(extra)} tensors that timm:{name} has no place for, such as {extra[0]}, "
            "so it is of another network. Name that one as --backbone."
        )


def _may_be_left(model: Any, key: str) -> bool:
    layers = model.pretrained_cfg.get("classifier") or "head"
    classifier = {layer.partition(".")[0] for layer in ([layers] if isinstance(layers, str) else layers)}
    computed = dict(model.named_buffers())  # tables that older versions of timm saved
    return key.partition(".")[0] in classifier or key in computed or bool(TRAINING_ONLY.match(key))
