"""A trained segmenter, as the way to find lesions."""

from functools import partial
from pathlib import Path

from metaderm.audits.skin_tone.colour import SEGMENTER, Outliner
from metaderm.audits.skin_tone.healthy_skin import SIZE
from metaderm.compute import local_compute
from metaderm.errors import MetadermError
from metaderm.models.segmenter import KIND, Segmenter
from metaderm.results.lookup import find_training
from metaderm.store.hashes import file_hash
from metaderm.store.weights import load_weights


def open_segmenter(path: Path, device: str = "auto") -> Outliner:
    """From the `--out` folder of `metaderm train segmenter`, or from the study in it."""
    if not (training := find_training(path, (KIND,))):
        raise MetadermError(
            f"{path} holds no segmenter. Name the --out folder of `metaderm train segmenter`."
        )
    weights, compute = load_weights(file := training.model_file()), local_compute(device)
    if weights[1]["kind"] != KIND:
        raise MetadermError(f"{file} holds a {weights[1]['kind']} model, not a segmenter.")
    try:
        segmenter = Segmenter(weights, compute)
    except RuntimeError as error:
        raise MetadermError(f"The weights in {file} do not fit their network: {error}") from error
    return Outliner(SEGMENTER, f"{file_hash(file)}-{compute.kind}", partial(segmenter.open, size=SIZE))
