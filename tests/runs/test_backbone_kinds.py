from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from safetensors.torch import save_file

from metaderm import MetadermError, bench, format_results
from metaderm.backbones.embed import embed_dataset
from metaderm.backbones.encoder import as_images
from metaderm.backbones.pretraining import saw_test_set
from metaderm.backbones.resolve import resolve_backbone
from metaderm.config.settings import sweep
from metaderm.learners.catalog import FLOORS, LEARNERS

TIMM = "test_resnet"  # timm's own tiny architecture; its weights here are random


@pytest.fixture
def weights():
    torch.manual_seed(0)
    model = timm.create_model(TIMM).eval()
    save_file(model.state_dict(), "weights.safetensors")
    torch.save({"state_dict": model.state_dict()}, "weights.pth")
    return model


@pytest.fixture
def table(stripes):
    dataset = stripes()
    values = np.random.default_rng(0).normal(size=(98, 3)) + 9 * np.eye(7, 3, -1).repeat(14, 0)
    frame = pd.DataFrame(values, index=dataset.table.image.rename("image")).sample(frac=1, random_state=0)
    frame.add_prefix("f").to_csv("embeddings.csv")
    np.savez("embeddings.npz", image=frame.index.to_numpy(str), embedding=frame.to_numpy())
    return frame


LOCAL = {"weights": "weights.safetensors", "size": 16}
KINDS = {
    "plain": ("plain", {}),
    "p4m": ("p4m", {}),
    "c8": ("c8", {}),
    "d8": ("d8", {}),
    "conv4": ("conv4", {}),
    "resnet12": ("resnet12", {}),
    "frozen": (f"timm:{TIMM}", LOCAL),
    "tuned": (f"timm:{TIMM}", LOCAL | {"tune": True, "steps": 1}),
    "table": ("table:embeddings.csv", {}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_learner_runs_with_every_kind_of_backbone_or_says_why_not(run, weights, table, kind):
    backbone, settings = KINDS[kind]
    learners = [name for name in LEARNERS if name not in FLOORS]
    refused = {"reptile", "reptile-paper", "fomaml"} if kind in ("frozen", "table") else {"portable"}
    refused |= {"frn"} if kind == "table" else set()
    for learner in ("zeroshot", "clap"):
        learners.remove(learner)
        with pytest.raises(MetadermError, match=r"frozen|no text tower"):
            run(learner=learner, backbone=backbone, settings=settings)
    for learner in refused:
        with pytest.raises(MetadermError, match="frozen"):
            run(learner=learner, backbone=backbone, settings=settings)
    settings = settings | {"module_steps": 2}
    records = run(
        learner=[n for n in learners if n not in refused], backbone=backbone, settings=settings, episodes=2
    )
    assert {record.learner for record in records} == set(learners) - refused
    assert {bool(record.pretraining) for record in records} == {":" in backbone}
    assert [record.learner for record in records if record.transductive] == ["bdcspn"]


@pytest.mark.parametrize("file", ["weights.safetensors", "weights.pth"])
def test_timm_embeddings_use_the_models_own_normalisation(stripes, weights, file):
    dataset, config = stripes(), weights.pretrained_cfg
    images = (dataset.pixels(16)[:] / 255 - config["mean"]) / config["std"]
    expected = weights.forward_head(
        weights.forward_features(torch.tensor(images).float().movedim(-1, 1)), pre_logits=True
    )
    np.testing.assert_allclose(
        embed_dataset(dataset, f"timm:{TIMM}", size=16, weights=file), expected.detach(), atol=1e-5
    )


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_bad_weights_are_named_and_never_unpickled(stripes, weights):
    torch.save({"state_dict": Payload()}, "code.pth")
    save_file({"other": torch.zeros(1)}, "other.safetensors")
    for file, cause in (
        ("code.pth", "weights alone"),
        ("other.safetensors", "lacks"),
        ("absent.pth", "is not"),
    ):
        with pytest.raises(MetadermError, match=f"{file}.*{cause}"):
            embed_dataset(stripes(), f"timm:{TIMM}", size=16, weights=file)
    assert not Path("ran").exists()


def test_the_file_of_a_deeper_network_or_of_other_patches_is_refused(stripes, weights):
    deeper = timm.create_model(TIMM, layers=(2, 1, 1, 1))
    save_file(deeper.state_dict(), "deeper.safetensors")
    with pytest.raises(MetadermError, match=r"deeper.safetensors holds \d+ tensors .* layer1.1"):
        embed_dataset(stripes(), f"timm:{TIMM}", size=16, weights="deeper.safetensors")
    for change, cause in (({"patch_size": 8}, "patch_embed"), ({"qk_norm": True}, "._norm")):
        save_file(timm.create_model("test_vit", img_size=32, **change).state_dict(), "vit.safetensors")
        with pytest.raises(MetadermError, match=f"(?s)vit.safetensors.*{cause}"):
            embed_dataset(stripes(), "timm:test_vit", size=32, weights="vit.safetensors")


def test_a_vit_keeps_the_layer_scale_of_its_file(stripes):
    name, dataset = "vit_tiny_patch16_224", stripes(images=1)
    model = timm.create_model(name, img_size=16, init_values=0.3, num_classes=5).eval()
    save_file(model.state_dict(), "scaled.safetensors")
    images = (as_images(dataset.pixels(16)[:]) - 0.5) / 0.5
    expected = model.forward_head(model.forward_features(images), pre_logits=True).detach()
    found = embed_dataset(dataset, f"timm:{name}", size=16, weights="scaled.safetensors")
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("resnet18.a1_in1k", "ImageNet-1k"),
        ("vit_base_patch16_clip_224.openai_ft_in1k", "OpenAI's WIT-400M, ImageNet-1k"),
        ("tf_efficientnet_b0.ns_jft_in1k", "JFT, ImageNet-1k"),
        ("regnety_320.seer_ft_in1k", "that of timm's regnety_320.seer_ft_in1k, ImageNet-1k"),
    ],
)
def test_no_word_of_a_tag_that_may_name_data_is_lost(name, expected):
    assert resolve_backbone(f"timm:{name}").backbone.pretrained_on() == expected


def test_a_test_set_is_known_under_its_other_names():
    same = ["isic2018", "medmnist", "DermaMNIST", "HAM10000"]
    assert all(saw_test_set(one, f"ImageNet, {other}") for one in same for other in same)
    assert saw_test_set("milk10k", "the ISIC Archive") and not saw_test_set("milk10k", "ISIC 2019")
    assert not any(saw_test_set(name, "ImageNet-1k, DermaMNIST") for name in ("derm7pt", "custom", "sd198"))


def test_new_weights_under_an_old_name_are_a_new_result(run, weights):
    (before,) = run(backbone=f"timm:{TIMM}", settings=LOCAL)
    save_file(timm.create_model(TIMM).state_dict(), "weights.safetensors")
    (after,) = run(backbone=f"timm:{TIMM}", settings=LOCAL)
    assert before.calibration_error != after.calibration_error
    assert "weights.safetensors" not in after.model_dump_json()


def test_a_sweep_over_files_records_no_paths(stripes, weights):
    variants = sweep(["weights=weights.pth,weights.safetensors", "size=16"])
    records = bench(stripes(), learner="lda", backbone=f"timm:{TIMM}", shots=1, episodes=2, variants=variants)
    assert len({record.variant for record in records}) == 3
    assert not any("weights." in file.read_text() for file in Path("runs/records").glob("*.json"))


def test_a_model_that_saw_the_test_set_is_flagged_and_kept_apart(run, stripes, table):
    dataset = stripes(name="isic2018")
    records = run(dataset, backbone="table:embeddings.csv", settings={"pretraining": "Derm1M, HAM10000"})
    records += run(dataset, backbone="table:embeddings.csv", settings={"pretraining": "ImageNet"}) + run(
        dataset
    )
    assert [record.saw_test_set for record in records] == [True, False, False]
    assert all(text in format_results(records) for text in ("(!)", "-- pretrained", "-- from scratch"))


def test_tables_of_embeddings(run, table):
    text, arrays = (run(backbone=f"table:embeddings.{suffix}")[0] for suffix in ("csv", "npz"))
    assert text.accuracy == arrays.accuracy > 0.9
    table.iloc[1:].add_prefix("f").to_csv("short.csv")
    with pytest.raises(MetadermError, match=f"no embedding for 1 image: {table.index[0]}"):
        run(backbone="table:short.csv")
    table.add_prefix("f").assign(Target=1).to_csv("leak.csv")
    with pytest.raises(MetadermError, match="'Target' is no part"):
        run(backbone="table:leak.csv")
    table.add_prefix("f").assign(site="arm").to_csv("text.csv")
    with pytest.raises(MetadermError, match="row 2, column 'site'"):
        run(backbone="table:text.csv")


@pytest.mark.parametrize("kind", ["fractions", "integers"])
def test_row_numbers_ids_and_labels_are_not_taken_for_features(run, stripes, kind):
    images, rng = stripes().table.image.to_numpy(str), np.random.default_rng(0)
    noise = rng.normal(size=(98, 16)).clip(0) if kind == "fractions" else rng.integers(-128, 128, (98, 16))
    frame, rows = pd.DataFrame(noise).add_prefix("f").assign(image=images, f16=0), np.arange(98)
    frame.to_csv("clean.csv", index=False)
    assert run(backbone="table:clean.csv")[0].accuracy < 0.7
    foreign = [
        ("", rows),
        ("f17", rows / 98),
        ("f17", rows // 14),
        ("y", rows // 14 == 3),
        ("who", rows // 2),
    ]
    for heading, column in foreign:
        shuffled = frame.sample(frac=1, random_state=0) if heading != "f17" else frame
        shuffled.assign(**{heading: column[shuffled.index] * 1}).to_csv("leak.csv", index=False)
        with pytest.raises(MetadermError, match=f"leak.csv: column '{heading or 'column 19'}' .* no part"):
            run(backbone="table:leak.csv")
    np.savez("leak.npz", image=images, embedding=np.column_stack([noise, rows // 14]))
    with pytest.raises(MetadermError, match="column 16 of embedding follows the label"):
        run(backbone="table:leak.npz")
    for column in [rows // 2, rng.permutation(3 * rows)][: 1 + (kind == "fractions")]:
        np.savez("leak.npz", image=images, embedding=np.column_stack([noise, column]))
        with pytest.raises(MetadermError, match="column 16 of embedding counts the rows"):
            run(backbone="table:leak.npz")


def test_cached_embeddings_equal_fresh_ones_whatever_was_cached_before(stripes, weights):
    dataset, usual = stripes(images=2), {"size": 32, "weights": "weights.safetensors"}
    for change in ({}, {"views": 4}, {"zooms": [0.5]}, {"size": 48}, {"readout": "layers"}):
        encoder = resolve_backbone(f"timm:{TIMM}", [usual | change]).encoder()
        fresh = encoder(as_images(dataset.pixels(encoder.backbone.size)[:])).detach()
        np.testing.assert_allclose(embed_dataset(dataset, f"timm:{TIMM}", **usual | change), fresh, atol=1e-4)
