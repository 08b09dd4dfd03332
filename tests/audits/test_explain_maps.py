import math
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn

from metaderm.audits.attributes import Bins
from metaderm.audits.explain.embedding_map import attribute_colours, colour_names, layout, neighbour_table
from metaderm.audits.explain.lesion_share import centred, centred_blob, measure_shares, share_inside
from metaderm.audits.explain.saliency import saliency, with_random_weights
from metaderm.backbones.base import Backbone
from metaderm.backbones.convnet import P4M, Plain
from metaderm.backbones.encoder import Encoder, as_images
from metaderm.backbones.loaders.timm_loader import TimmNetwork
from metaderm.backbones.pretrained import Joined
from metaderm.models.model import Model, ModelInfo

SIZE = 32
PIXELS = np.random.default_rng(0).integers(0, 256, (4, SIZE, SIZE, 3), np.uint8)
FIRST = np.zeros(len(PIXELS), int)
PLAIN = Plain(size=SIZE, filters=(4, 6), readout="layers")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def model_of(backbone, network=None, classes="ab"):
    """With a linear head, whose first class has the larger weights so that its maps are not empty."""
    encoder = Encoder(backbone, network or backbone.network())
    head = nn.Linear(len(encoder.probe()), len(classes))
    head.weight.data[0] += head.weight.data.std()
    return Model(encoder, head, ModelInfo(kind="linear", classes=tuple(classes)))


def timm_model(*names, readout="last"):
    sized = {"test_vit": {"img_size": SIZE, "patch_size": 8}, "test_resnet": {"output_stride": 8}}
    parts = [timm.create_model(name, num_classes=0, **sized.get(name, {})) for name in names]
    network = Joined(TimmNetwork(part, readout != "last") for part in parts)
    return model_of(Backbone(size=SIZE, readout=readout), network)


def evidence(maps, weights):
    """The class activation map of Zhou et al. (2016), at the image's size."""
    return F.interpolate((maps * weights).sum(1, keepdim=True), SIZE, mode="bilinear")[:, 0].detach()


def assert_map(found, expected):
    expected = expected.relu().double()
    assert expected.sum((1, 2)).max() > 0
    expected = (expected / expected.sum((1, 2), keepdim=True)).nan_to_num()
    np.testing.assert_allclose(found, expected, atol=2e-3 * float(expected.max()))


def contrast(model):
    return (model.classifier.weight[0] - model.classifier.weight[1]).detach()[:, None, None]


def test_the_gradient_is_that_of_the_loss_even_where_the_model_is_sure():
    model = model_of(PLAIN, classes="abc")
    images = as_images(PIXELS).requires_grad_()
    F.cross_entropy(model(images), torch.as_tensor(FIRST)).backward()
    assert_map(saliency(model, PIXELS, FIRST).maps["gradient"], images.grad.abs().sum(1))
    model.classifier.bias.data[0] += 500  # the loss and its gradient now round to zero
    assert_map(saliency(model, PIXELS).maps["gradient"], images.grad.abs().sum(1))


@pytest.mark.parametrize("windowed", [True, False])
def test_grad_cam_is_the_class_activation_map_under_average_pooling(windowed):
    model = model_of(replace(PLAIN, readout="last"))
    expected = evidence(model.encoder.layers(as_images(PIXELS))[-1], contrast(model))
    assert_map(saliency(model, PIXELS, FIRST, windowed).maps["grad_cam"], expected)


@pytest.mark.parametrize("windowed", [True, False])
def test_grad_cam_adds_the_layers_that_the_readout_reads(windowed):
    model, expected = model_of(PLAIN), 0
    layers = model.encoder.layers(as_images(PIXELS))
    for maps, weights in zip(layers, contrast(model).split([3, 4, 6])[1:], strict=True):
        window = torch.as_tensor(centred_blob(maps.shape[-1], 0.2 if windowed else 1e6)).float()
        expected += evidence(maps * window / window.mean(), weights)
    assert_map(saliency(model, PIXELS, FIRST, windowed).maps["grad_cam"], expected)


def test_grad_cam_finds_the_maps_of_joined_timm_networks():
    model = timm_model("test_resnet", "test_vit")
    (resnet, vit), images, kept = model.encoder.network, as_images(PIXELS), []
    vit.model.blocks[-1].norm1.register_forward_hook(lambda _, __, output: kept.append(output))
    (gradient,) = torch.autograd.grad((model(images) @ torch.tensor([1.0, -1])).sum(), kept)
    patches, slopes = (tokens[:, 1:].mT.unflatten(2, (4, 4)) for tokens in (kept[0], gradient))
    maps = resnet.model.forward_features((images - resnet.mean) / resnet.deviation)
    parts = (
        evidence(patches, slopes.sum((2, 3), keepdim=True)),
        evidence(maps, contrast(model)[: maps.shape[1]]),
    )
    assert_map(saliency(model, PIXELS, FIRST).maps["grad_cam"], sum(parts))
    model.classifier.weight.data[:, : maps.shape[1]] = 0
    assert_map(saliency(model, PIXELS, FIRST).maps["grad_cam"], parts[0])


@pytest.mark.parametrize(
    "make",
    [
        lambda: model_of(P4M(size=SIZE, filters=(2, 3))),
        lambda: model_of(replace(PLAIN, views=8, zooms=(1, 0.5), readout="unit-layers")),
        lambda: model_of(Backbone(size=SIZE, views=4), model_of(PLAIN).encoder),  # as `trained:` nests
    ],
)
def test_maps_of_an_invariant_model_turn_with_the_image(make):
    model = make()
    upright, turned = (
        saliency(model, pixels.copy(), FIRST) for pixels in (PIXELS, np.rot90(PIXELS, 1, (1, 2)))
    )
    for method, maps in upright.maps.items():
        assert_map(turned.maps[method], torch.as_tensor(maps).rot90(1, (1, 2)))


def test_a_crop_explains_nothing_outside_it():
    for maps in saliency(model_of(replace(PLAIN, zooms=(0.5,))), PIXELS, FIRST).maps.values():
        np.testing.assert_allclose(maps[:, 8:24, 8:24].sum((1, 2)), 1, rtol=1e-5)


@pytest.mark.parametrize("readout", ["last", "unit-layers"])
def test_an_image_is_explained_alike_alone_and_the_model_is_left_as_it_was(readout):
    model = timm_model("test_convnext", "test_vit", readout=readout)
    together, alone = saliency(model, PIXELS), saliency(model, PIXELS[2:3])
    for method, maps in alone.maps.items():
        assert_map(together.maps[method][2:3], torch.as_tensor(maps))
    assert not any(module._forward_hooks for module in model.modules())
    assert all(weight.grad is None for weight in model.parameters())


def test_random_weights_keep_nothing_that_was_learned():
    for model in (model_of(P4M(size=SIZE, filters=(2, 3))), timm_model("test_convnext", "test_vit")):
        for weight in model.parameters():
            weight.data += torch.randn_like(weight)
        before = [weight.clone() for weight in model.parameters()]
        first, again, other = (list(with_random_weights(model, seed).parameters()) for seed in (1, 1, 2))
        assert all(map(torch.equal, before, model.parameters())) and all(map(torch.equal, first, again))
        assert not any(map(torch.equal, before, first)) and not all(map(torch.equal, first, other))


def test_shares_match_closed_forms():
    mask = np.zeros((1, 200, 200), bool)
    mask[:, 50:150, 50:150] = True
    expected = (math.erf(0.25 / 0.2 / 2**0.5) / math.erf(0.5 / 0.2 / 2**0.5)) ** 2
    assert share_inside(centred_blob(200, 0.2), mask) == pytest.approx([expected], abs=1e-4)
    assert share_inside(np.zeros((1, 200, 200)), mask) == [0.25]
    corner = np.zeros((1, 200, 200))
    corner[:, :30, :30] = 1
    assert share_inside(corner, mask) == [0] and share_inside(centred(corner), mask) == [1]
    assert centred(corner).sum() == 900


def test_a_detector_of_lesions_off_the_centre_beats_every_control():
    rng, masks = np.random.default_rng(0), np.zeros((40, 16, 16), bool)
    for mask, (top, left) in zip(masks, rng.integers(0, 3, (40, 2)), strict=True):
        mask[top : top + 4, left : left + 4] = True
    pixels = np.where(masks, 255, 100).astype(np.uint8)[..., None].repeat(3, 3)
    model = model_of(Backbone(size=16), nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU()))
    for layer, bias in ((model.encoder.network[0], -2), (model.classifier, 0)):
        layer.weight.data.fill_(1), layer.bias.data.fill_(bias)
    model.classifier.weight.data[1] = 0
    values, _ = measure_shares(model, pixels, masks, None, 0.2)
    for method in ("gradient", "grad_cam"):
        assert values[f"{method}_inside"].value == pytest.approx(1)
        assert values[f"{method}_uniform_inside"].value == 1 / 16
        for control in ("blob", "centred", "random"):
            difference = values[f"{method}_minus_{control}"]
            assert difference.value == pytest.approx(1 - values[f"{method}_{control}_inside"].value)
            assert difference.low > 0.5


def test_the_map_keeps_clusters_and_the_table_counts_neighbours():
    labels = np.arange(60) % 3
    embeddings = np.random.default_rng(0).normal(size=(60, 70)) + 20 * np.eye(3, 70)[labels]
    colours = {"class": colour_names(Bins("class", labels.astype(str)))}
    for points in (embeddings, layout(embeddings, 30, 0)):
        _, same, chance = neighbour_table(points, colours).rows[0]
        assert (same.value, chance.value) == (1, pytest.approx(19 / 59))


def test_numbers_become_ranges_and_rare_values_are_not_named(table_dataset):
    dataset, rows = table_dataset(["a"] * 41, np.arange(41), tail=[]), np.arange(41)
    dataset.table["age"] = [*map(str, range(3, 123, 3)), ""]
    dataset.table["seen by"] = ["clinic"] * 20 + [f"Ann Smith {row}" for row in range(21)]
    ages = attribute_colours(dataset, rows, "age")
    assert list(ages.categories) == [
        "under 30",
        "30 to under 60",
        "60 to under 90",
        "90 and over",
        "(missing)",
    ]
    assert list(attribute_colours(dataset, rows, "seen by")) == ["clinic"] * 20 + ["rare values"] * 21
    many = colour_names(Bins("class", np.array([f"c{row}" for row in rows])))
    assert many.value_counts().tolist() == [1] * 30 + [11]
