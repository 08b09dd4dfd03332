import json
import os
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores; torch reads this when it is imported
    os.environ["OMP_NUM_THREADS"] = "1"

from metaderm import Dataset, bench
from metaderm.cli.main import main

WORDS = ["[PAD]", "[UNK]", "wide", "thin", "dense", "stripes"]
TOWER = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def isolated_folders(tmp_path_factory, monkeypatch):
    """No test reads the user's data or cache, or leaves a runs folder behind."""
    monkeypatch.setenv("METADERM_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("METADERM_DATA", str(tmp_path_factory.mktemp("data")))
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))


@pytest.fixture
def offline_siglip(monkeypatch):
    """For tests that replace timm's networks: SigLIP is one of those, and a text's embedding is random."""
    import torch

    from metaderm.backbones.loaders.siglip import SiglipLoader

    def embed_texts(loader, texts):
        width = loader.image_tower(32, False, True)(torch.zeros(2, 3, 32, 32))[-1].shape[1]
        return torch.tensor(
            np.array([np.random.default_rng([*text.encode()]).normal(size=width) for text in texts])
        )

    monkeypatch.setattr(SiglipLoader, "_weights_file", lambda _: None)
    monkeypatch.setattr(SiglipLoader, "text_tower", lambda loader: partial(embed_texts, loader))


@pytest.fixture
def table_dataset():
    """Makes a dataset without pixels from each image's label and group."""

    def make(labels, groups, tail, parts="", **fields):
        ids = [f"{row:06}" for row in range(len(labels))]
        table = pd.DataFrame({"id": ids, "image": ids, "label": labels, "group": groups, "part": parts})
        head = tuple(sorted(set(labels) - set(tail) - set(fields.get("validation", ()))))
        return Dataset("table", table.astype(str), head, tuple(tail), "given", **fields)

    return make


@pytest.fixture
def stripes():
    """Makes a small dataset whose classes differ in the frequency of their stripes, not in mean colour."""

    def make(seed=0, classes=7, images=14, change=None, **options):
        rng = np.random.default_rng(seed)
        labels = np.arange(classes).repeat(images)
        waves = np.sin((0.5 + 0.35 * labels)[:, None] * np.arange(16) + rng.uniform(0, 7, (len(labels), 1)))
        pixels = 0.5 + 0.25 * waves[:, None, :, None] + rng.normal(0, 0.05, (len(labels), 16, 16, 3))
        pixels = (255 * pixels.clip(0, 1)).astype(np.uint8)
        if change:
            change(pixels, labels)
        groups = np.arange(len(labels)) // 2
        tail = [f"c{label}" for label in range(1, classes, 2)]
        return Dataset.from_arrays(
            pixels, [f"c{n}" for n in labels], groups, tail=tail, head="rest", **options
        )

    return make


@pytest.fixture
def run(stripes):
    """`bench` on a tiny problem, without the colour floor's records."""

    def run(dataset=None, learner="protonet", backbone="plain", settings=None, **options):
        tiny = {"size": 16, "filters": [3, 4], "steps": 3}
        frozen = str(backbone).startswith(("timm:", "table:", "hf:", "open_clip:"))
        options = {"shots": 2, "episodes": 6, "device": "cpu"} | options
        records = bench(
            dataset or stripes(), learner=learner, backbone=backbone,
            settings=({} if frozen else tiny) | (settings or {}), **options,
        )  # fmt: skip
        return [record for record in records if not record.is_floor]

    return run


@pytest.fixture
def metaderm(monkeypatch, capsys):
    """Runs a command and returns its stdout, or the message with which it failed."""

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["metaderm", *words])
        with pytest.raises(SystemExit) as exit:
            main()
        output = capsys.readouterr().out
        return exit.value.code or output

    return call


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    """The folder of a tiny SigLIP with random weights, as transformers saves one."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    folder = tmp_path_factory.mktemp("private") / "siglip"
    torch.manual_seed(0)
    config = transformers.SiglipConfig(
        text_config=TOWER | {"vocab_size": len(WORDS), "max_position_embeddings": 12},
        vision_config=TOWER | {"image_size": 16, "patch_size": 4},
    )
    transformers.SiglipModel(config).save_pretrained(folder)
    transformers.SiglipImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]").save_pretrained(
        folder
    )
    return folder


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """The folder of a tiny CLIP with random weights, in open_clip's layout."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    folder = tmp_path_factory.mktemp("clip")
    model = {
        "embed_dim": 8,
        "vision_cfg": {"image_size": 16, "patch_size": 4, "width": 16, "head_width": 8, "layers": 2},
        "text_cfg": {"context_length": 12, "width": 8, "heads": 2, "layers": 1},
    }
    config = {"model_cfg": model, "preprocess_cfg": {"mean": [0.2, 0.4, 0.6], "std": [0.3, 0.2, 0.1]}}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**model).state_dict(), folder / "open_clip_model.safetensors")
    return folder
