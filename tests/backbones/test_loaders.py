"""Each loader against its own library, on tiny models with random weights."""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torchvision.transforms.functional import InterpolationMode, resize

from metaderm import Classifier, MetadermError, read_record
from metaderm.backbones import embed
from metaderm.backbones.embed import embed_dataset, text_embeddings
from metaderm.backbones.encoder import as_images
from metaderm.backbones.loaders.siglip import timm_state
from metaderm.backbones.pretraining import saw_test_set
from metaderm.backbones.registry import REGISTRY
from metaderm.backbones.resolve import resolve_backbone

TOWER = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXTS = ["wide stripes", "thin"]


@pytest.fixture
def dataset(stripes):
    return stripes(images=2)


@pytest.fixture
def pictures(dataset):
    return [Image.fromarray(pixels) for pixels in dataset.pixels(16)[:]]


@pytest.fixture(autouse=True)
def same_random_weights():
    torch.manual_seed(0)


def assert_close(ours, theirs, atol=1e-4):
    np.testing.assert_allclose(ours, theirs.detach(), atol=atol)


def test_a_model_of_transformers_gives_its_image_and_text_features(siglip, dataset, pictures):
    from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

    model, inputs = (
        AutoModel.from_pretrained(siglip),
        AutoImageProcessor.from_pretrained(siglip)(pictures, return_tensors="pt"),
    )
    assert_close(embed_dataset(dataset, f"hf:{siglip}"), model.get_image_features(**inputs).pooler_output)
    tokens = AutoTokenizer.from_pretrained(siglip)(
        TEXTS, padding="max_length", max_length=12, return_tensors="pt"
    )
    backbone = resolve_backbone(f"hf:{siglip}").backbone
    assert_close(text_embeddings(backbone, TEXTS), model.get_text_features(**tokens).pooler_output)

    sizes = {"img_size": 16, "patch_size": 4, "embed_dim": 16, "depth": 2, "num_heads": 2, "mlp_ratio": 2}
    tower = timm.create_model("vit_base_patch16_siglip_224", num_classes=0, act_layer="gelu_tanh", **sizes)
    tower.load_state_dict(timm_state(load_file(siglip / "model.safetensors")))
    assert_close(embed_dataset(dataset, f"hf:{siglip}"), tower.eval()(inputs["pixel_values"]))


def test_a_classifiers_untrained_pooler_is_not_used_and_a_crop_is_kept(dataset, pictures):
    from transformers import BitImageProcessor, ViTConfig, ViTForImageClassification

    model = ViTForImageClassification(ViTConfig(image_size=16, patch_size=4, **TOWER)).eval()
    model.save_pretrained("vit")
    colours = {"image_mean": [0.1, 0.5, 0.7], "image_std": [0.2, 0.3, 0.4]}
    processor = BitImageProcessor(size={"shortest_edge": 16}, crop_size=16, **colours)
    processor.save_pretrained("vit")
    states = model.vit(**processor(pictures, return_tensors="pt")).last_hidden_state
    assert_close(embed_dataset(dataset, "hf:vit"), states[:, 0])
    BitImageProcessor(size={"shortest_edge": 256}, crop_size=224).save_pretrained("vit")
    backbone = resolve_backbone("hf:vit").backbone
    assert (backbone.size, backbone.zooms) == (224, (224 / 256,))


def test_a_model_of_open_clip_gives_its_image_and_text_features(clip, dataset, pictures):
    import open_clip

    model, preprocess = open_clip.create_model_from_pretrained(f"local-dir:{clip}")
    expected = model.eval().encode_image(torch.stack(list(map(preprocess, pictures))))
    assert_close(embed_dataset(dataset, f"open_clip:{clip}"), expected)
    assert_close(embed_dataset(dataset, f"open_clip:local-dir:{clip}", readout="layers")[:, -8:], expected)
    texts = model.encode_text(open_clip.get_tokenizer(f"local-dir:{clip}")(TEXTS))
    assert_close(text_embeddings(resolve_backbone(f"open_clip:{clip}").backbone, TEXTS), texts)
    with pytest.raises(MetadermError, match=r"ViT-B-32\.TAG.*laion2b"):
        embed_dataset(dataset, "open_clip:ViT-B-32")


def test_timm_reads_a_folder_whole_or_not_at_all(dataset):
    model = timm.create_model("test_vit", img_size=16, depth=2).eval()
    timm.models.save_for_hf(model, "saved", model_args={"img_size": 16, "depth": 2}, safe_serialization=True)
    images = (as_images(dataset.pixels(16)[:]) - 0.5) / 0.5
    expected = model.forward_head(model.forward_features(images), pre_logits=True)
    assert_close(embed_dataset(dataset, "timm:local-dir:saved", size=16), expected)
    with pytest.raises(MetadermError, match="lacks"):
        embed_dataset(dataset, "timm:local-dir:saved", size=16, arguments="depth=3")


def test_timm_takes_arguments_a_normalisation_and_its_own_checkpoints(dataset):
    model, stale = (timm.create_model("test_vit", img_size=16, qk_norm=True, depth=1).eval() for _ in "ab")
    checkpoint = {"state_dict": stale.state_dict(), "state_dict_ema": model.state_dict(), "epoch": 3}
    torch.save(checkpoint | {"args": argparse.Namespace(lr=0.1)}, "last.pth.tar")
    settings = {"size": 16, "weights": "last.pth.tar", "pixel_mean": [0.1] * 3, "pixel_deviation": [0.2] * 3}
    images = (as_images(dataset.pixels(16)[:]) - 0.1) / 0.2
    found = embed_dataset(dataset, "timm:test_vit", arguments="qk_norm=true, depth=1", **settings)
    assert_close(found, model.forward_head(model.forward_features(images), pre_logits=True))
    for arguments, cause in (
        ("depth", "cannot be"),
        ("deep=1", "deep"),
        ("checkpoint_path='x'", "cannot hold"),
    ):
        with pytest.raises(MetadermError, match=cause):
            embed_dataset(dataset, "timm:test_vit", arguments=arguments, **settings)


def test_code_that_comes_with_a_model_never_runs_and_missing_weights_are_refused(siglip, dataset):
    folder = Path(shutil.copytree(siglip, "model"))
    state = load_file(siglip / "model.safetensors")
    save_file({name: state[name] for name in state if "head.probe" not in name}, folder / "model.safetensors")
    with pytest.raises(MetadermError, match=r"lacks 1 weights.*probe"):
        embed_dataset(dataset, "hf:model")
    (folder / "custom.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w')")
    classes = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "custom", "auto_map": classes}))
    with pytest.raises(MetadermError, match="runs no code"):
        embed_dataset(dataset, "hf:model")
    assert not Path("ran").exists()


@pytest.mark.parametrize("readout", ["last", "unit-layers"])
def test_joined_networks_of_two_libraries_are_cached_apart(siglip, clip, dataset, monkeypatch, readout):
    joined, settings = f"hf:{siglip}+open_clip:{clip}", {"readout": readout, "views": 2}
    for alone in joined.split("+"):
        embed_dataset(dataset, alone, **settings)
    monkeypatch.setattr(embed, "_in_batches", None)  # so that nothing more can be embedded
    fresh = resolve_backbone(joined, [settings]).encoder()(as_images(dataset.pixels(16)[:]))
    assert_close(embed_dataset(dataset, joined, **settings), fresh)


def test_a_record_names_a_folder_by_its_hash_and_notices_new_weights(run, siglip):
    folder = Path(shutil.copytree(siglip, "secret"))
    (before,) = run(learner="best", backbone="hf:secret")
    assert "secret" not in before.path.read_text() and before.saw_test_set is None
    Classifier(before.path)
    state = load_file(siglip / "model.safetensors")
    save_file({name: 2 * tensor for name, tensor in state.items()}, folder / "model.safetensors")
    assert run(learner="best", backbone="hf:secret")[0].key != before.key
    with pytest.raises(MetadermError, match="no folder with that content"):
        Classifier(before.path)


def test_the_hubs_revision_is_in_the_key(siglip, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("hub").absolute()))
    keys = set()
    for commit in ("a" * 40, "b" * 40):
        for repository in ("someone--tiny", "timm--test_resnet.r160_in1k"):
            shutil.copytree(siglip, f"hub/models--{repository}/snapshots/{commit}")
            Path(f"hub/models--{repository}/refs").mkdir(exist_ok=True)
            Path(f"hub/models--{repository}/refs/main").write_text(commit)
        with monkeypatch.context() as patch:
            patch.setattr("metaderm.backbones.loaders.hf_loader.HfLoader.framing", lambda _: (16, 1.0))
            keys |= {resolve_backbone(name).network_key for name in ("hf:someone/tiny", "timm:test_resnet")}
    assert len(keys) == 4
    named = resolve_backbone("timm:test_resnet")
    named.check_content(Path("older"), "r160_in1k")
    with pytest.raises(MetadermError, match="have changed"):
        named.check_content(Path("newer"), "r160_in1k@" + "a" * 40)


@pytest.mark.parametrize("name", [name for name, entry in REGISTRY.items() if entry.needs_weights])
def test_a_registered_model_from_a_file_gets_its_arguments_and_colours(name, dataset):
    small = "embed_dim=16, depth=1, num_heads=2"
    with pytest.raises(MetadermError, match="weights=FILE"):
        embed_dataset(dataset, name)
    beit = {"use_abs_pos_emb": True, "use_rel_pos_bias": False, "global_pool": "token"}
    options = (beit if name == "panderm" else {}) | {"embed_dim": 16, "depth": 1, "num_heads": 2}
    model = timm.create_model(
        REGISTRY[name].model[5:], img_size=16, num_classes=0, init_values=0.5, **options
    )
    torch.save(model.state_dict(prefix="encoder." * (name == "panderm")), "file.pth")
    deviation = torch.tensor([0.228 if name == "panderm" else 0.229, 0.224, 0.225]).view(3, 1, 1)
    images = (
        as_images(dataset.pixels(16)[:]) - torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
    ) / deviation
    assert_close(
        embed_dataset(dataset, name, size=16, weights="file.pth", arguments=small), model.eval()(images)
    )


@pytest.mark.parametrize(
    ("tested", "pretraining", "expected"),
    [
        ("isic2018", "", False),
        ("isic2018", "ImageNet-22k, ImageNet-1k", False),
        ("isic2018", "ImageNet-22k, LVD-142M", None),
        ("isic2018", "undeclared", None),
        ("fitzpatrick17k", REGISTRY["dermlip"].pretraining, None),
        ("pad-ufes-20", REGISTRY["medsiglip"].pretraining, True),
        ("custom", "HAM10000", None),
    ],
)
def test_overlap_is_no_only_where_that_is_known(tested, pretraining, expected):
    assert saw_test_set(tested, pretraining) is expected


def test_an_older_records_no_becomes_unknown(run):
    content = json.loads(run()[0].path.read_text()) | {"format": 3}
    for pretraining, expected in (("LVD-142M", None), ("ImageNet-1k", False)):
        Path("old.json").write_text(json.dumps(content | {"pretraining": pretraining}))
        assert read_record("old.json").saw_test_set is expected


def test_each_joined_network_reads_the_image_at_its_own_size(dataset):
    images, expected = as_images(dataset.pixels(32)[:]), []
    for side in (16, 32):
        model = timm.create_model("test_vit", img_size=side, depth=1).eval()
        timm.models.save_for_hf(model, f"side{side}", model_args={"depth": 1}, safe_serialization=True)
        shrunk = resize(images, [side, side], InterpolationMode.BICUBIC)
        expected.append(model.forward_head(model.forward_features(2 * shrunk - 1), pre_logits=True))
    name, settings = "timm:local-dir:side16+local-dir:side32", {"size": 32, "network_sizes": [16, 224]}
    assert_close(embed_dataset(dataset, name, **settings), torch.cat(expected, 1))
    assert_close(torch.cat(expected, 1).detach(), resolve_backbone(name, [settings]).encoder()(images))
    with pytest.raises(MetadermError, match="one side for each network"):
        embed_dataset(dataset, name, network_sizes=[16])
