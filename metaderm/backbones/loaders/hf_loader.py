"""Models of the transformers library, from the hub or a folder. No code that comes with a model runs."""

import inspect
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor

from metaderm.backbones.loaders import hub
from metaderm.backbones.loaders.base import ImageTower, Loader, TextTower, library, map_indices
from metaderm.errors import MetadermError

PROBE_SIDE = 512


@dataclass(frozen=True)
class Preprocessing:
    side: int
    width: float  # the central share of a square image that is kept
    mean: list[float]
    deviation: list[float]


def _as_maps(states: Tensor) -> Tensor:
    """[B, C, H, W] from that, or from tokens [B, N, C] that end with the patches."""
    if states.ndim == 4:
        return states
    side = math.isqrt(states.shape[1])
    return states[:, -side * side :].mT.unflatten(2, (side, side))


class HfNetwork(ImageTower):
    def __init__(self, model: Any, maps: bool, preprocessing: Preprocessing, pooled: bool) -> None:
        super().__init__(model, maps, preprocessing.mean, preprocessing.deviation)
        self.pooled = pooled  # whether the model's own pooling layer was trained
        self.method = "get_image_features" if hasattr(model, "get_image_features") else "forward"
        resizes = "interpolate_pos_encoding" in inspect.signature(getattr(model, self.method)).parameters
        self.options = {"output_hidden_states": maps} | (
            {"interpolate_pos_encoding": True} if resizes else {}
        )

    def read(self, pixels: Tensor) -> list[Tensor]:
        output = getattr(self.model, self.method)(pixel_values=pixels, **self.options)
        if self.pooled and output.get("pooler_output") is not None:
            embeddings = output.pooler_output.flatten(1)
        else:
            states = output.last_hidden_state
            has_class_token = states.ndim == 3 and math.isqrt(states.shape[1]) ** 2 < states.shape[1]
            embeddings = states[:, 0] if has_class_token else _as_maps(states).mean((2, 3))
        stages = output.hidden_states[1:] if self.maps else ()  # the first is the input's embedding
        return [*(_as_maps(stages[index]) for index in map_indices(len(stages))), embeddings]


@dataclass(frozen=True)
class HfLoader(Loader):
    family: ClassVar[str] = "hf"

    def _config_file(self) -> Path:
        return (
            hub.folder_file(self.folder, "config.json")
            if self.folder
            else hub.hub_file(self.name, "config.json")
        )

    def check(self) -> None:
        if "model_type" not in hub.read_config(self._config_file()):
            raise MetadermError(f"{self} is not a model of transformers. Try timm: or open_clip: instead.")

    def fingerprint(self, size: int) -> str:
        return hub.folder_hash(self.folder) if self.folder else self._config_file().parent.name

    def _load(self, kind: str, **options: Any) -> Any:
        transformers = library("transformers", "hf")
        if not self.folder:
            options["revision"] = self._config_file().parent.name
        transformers.logging.set_verbosity_error()  # missing weights are refused here, and the rest is noise
        transformers.logging.disable_progress_bar()
        try:
            return getattr(transformers, kind).from_pretrained(
                self.folder or self.name.partition("@")[0], trust_remote_code=False, **options
            )
        except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
            raise hub.load_failed(str(self), error) from error

    def _model(self) -> tuple[Any, bool]:
        """The model, and whether its pooling layer was in the file. A classifier's file lacks it."""
        model, report = self._load("AutoModel", dtype=torch.float32, output_loading_info=True)
        unused = ("pooler.", "embeddings.mask_token")
        if missing := sorted(name for name in report["missing_keys"] if not name.startswith(unused)):
            raise MetadermError(f"{self} lacks {len(missing)} weights of its network, such as {missing[0]}.")
        return model, not any(name.startswith("pooler.") for name in report["missing_keys"])

    def framing(self) -> tuple[int, float]:
        preprocessing = _preprocessing(self, self.fingerprint(0))
        return preprocessing.side, preprocessing.width

    def image_tower(self, size: int, maps: bool, skeleton: bool) -> ImageTower:
        model, pooled = self._model()
        for name in ("text_model", "text_projection"):
            if hasattr(model, name):
                delattr(model, name)
        if hasattr(model.config, "mask_ratio"):  # a masked autoencoder would hide random patches
            model.config.mask_ratio = 0
        return HfNetwork(model, maps, _preprocessing(self, self.fingerprint(0)), pooled)

    def has_text_tower(self) -> bool:
        return "text_config" in hub.read_config(self._config_file())

    def text_tower(self) -> TextTower:
        model, tokenizer = self._model()[0], self._load("AutoTokenizer")
        # SigLIP reads the last position, and so must see the padding that it was trained with.
        length = model.config.text_config.max_position_embeddings
        options = {"padding": "max_length", "max_length": length, "truncation": True, "return_tensors": "pt"}
        return lambda texts: model.get_text_features(**tokenizer(texts, **options)).pooler_output


@cache
def _preprocessing(loader: HfLoader, fingerprint: str) -> Preprocessing:
    """Measured on test images, since each kind of image processor spells its settings in its own way."""
    processor = loader._load("AutoImageProcessor")

    def processed(colour: np.ndarray | tuple[int, int, int]) -> np.ndarray:
        image = Image.fromarray(np.broadcast_to(colour, (PROBE_SIDE, PROBE_SIDE, 3)).astype(np.uint8))
        return processor(images=image, return_tensors="pt")["pixel_values"][0].double().numpy()

    black, white, red = (processed(colour) for colour in ((0, 0, 0), (255, 255, 255), (255, 0, 0)))
    if black.shape != (3, black.shape[-1], black.shape[-1]) or not np.allclose(red[0], white[0]):
        raise MetadermError(f"{loader} does not take square RGB images, so it cannot be a backbone.")
    ramp = (processed(np.arange(PROBE_SIDE)[:, None] * 256 // PROBE_SIDE) - black) / (white - black)
    half = black.shape[-1] // 2
    width = 2 * (ramp[..., -half:].mean() - ramp[..., :half].mean()) * 255 / 256
    deviation = 1 / (white - black)[:, half, half]
    mean = -black[:, half, half] * deviation
    return Preprocessing(
        black.shape[-1], 1.0 if width > 0.98 else round(float(width), 3), mean.tolist(), deviation.tolist()
    )
