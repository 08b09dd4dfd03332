"""SigLIP's image tower in timm, so that `best` needs no extra. Only class names need transformers."""

import re
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from metaderm.backbones.loaders import hub
from metaderm.backbones.loaders.base import TextTower
from metaderm.backbones.loaders.hf_loader import HfLoader
from metaderm.backbones.loaders.timm_loader import TimmLoader

REPOSITORY = "google/siglip-base-patch16-224"
PREFIX = "vision_model."
RENAMED = {  # from transformers' names to timm's
    r"^embeddings\.patch_embedding": "patch_embed.proj",
    r"^encoder\.layers": "blocks",
    r"self_attn": "attn",
    r"layer_norm": "norm",
    r"out_proj": "proj",
    r"^post_layernorm": "norm",
    r"^head\.probe": "attn_pool.latent",
    r"^head\.layernorm": "attn_pool.norm",
    r"^head(\.attention)?": "attn_pool",
}


def timm_state(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """The image tower of a SigLIP model that transformers saved, as timm's ViT holds it."""
    tower = {}
    for name in (name for name in state if name.startswith(PREFIX)):
        renamed = name.removeprefix(PREFIX)
        for pattern, replacement in RENAMED.items():
            renamed = re.sub(pattern, replacement, renamed)
        tower[renamed] = state[name]
    tower["pos_embed"] = tower.pop("embeddings.position_embedding.weight")[None]
    for name in [name for name in tower if "q_proj" in name]:
        parts = [tower.pop(name.replace("q_proj", f"{letter}_proj")) for letter in "qkv"]
        tower[name.replace("q_proj", "qkv")] = torch.cat(parts)
    for kind in ("weight", "bias"):
        joint = tower.pop(f"attn_pool.in_proj_{kind}")
        tower[f"attn_pool.q.{kind}"], tower[f"attn_pool.kv.{kind}"] = joint.tensor_split([len(joint) // 3])
    return tower


@dataclass(frozen=True)
class SiglipLoader(TimmLoader):
    takes = ()

    def _weights_file(self) -> Path:
        return hub.hub_sibling(REPOSITORY, hub.hub_file(REPOSITORY, "config.json"), "model.safetensors")

    def _state(self, file: Path) -> dict[str, Tensor]:
        return timm_state(load_file(file))

    def has_text_tower(self) -> bool:
        return True

    def text_tower(self) -> TextTower:
        return HfLoader(REPOSITORY).text_tower()
