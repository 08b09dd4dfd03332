from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from metaderm.backbones.classic import Conv4, ResNet12
from metaderm.backbones.convnet import P4, P4M, FieldNorm, Plain
from metaderm.backbones.encoder import Encoder
from metaderm.backbones.gconv import GroupConv, transform
from metaderm.backbones.steerable import C8, D8, import_e2cnn

pytestmark = pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")

ROUNDING = 2e-5  # float32's errors add up to about 1e-6 of an embedding, more or less on each kind of CPU


def trained(backbone):
    """An encoder whose weights, biases and statistics have all left their symmetric start."""
    torch.manual_seed(0)
    encoder = Encoder(backbone, backbone.network())
    optimizer = torch.optim.Adam(encoder.parameters(), 0.005)
    for _ in range(12):
        embeddings = encoder(torch.rand(4, 3, 32, 32) * torch.linspace(0, 1, 32))
        (embeddings * torch.randn_like(embeddings)).sum().backward()
        optimizer.step()
    with torch.no_grad():
        for _ in range(40):  # until the stored statistics leave no layer dead
            encoder(torch.rand(2, 3, 32, 32) * torch.rand(2, 3, 1, 1))
    return encoder.eval()


def changes(encoder, size):
    """How far each of the square's symmetries moves the embedding, as a share of its largest number."""
    images = torch.rand(1, 3, size, size) * torch.linspace(0, 1, size)[:, None] * torch.linspace(0.3, 1, size)
    with torch.no_grad():
        each = [encoder(transform(images, g)) for g in range(8)]
    return [((turned - each[0]).abs().max() / each[0].abs().max()).item() for turned in each]


@pytest.mark.parametrize("size", [21, 28, 45, 64, 84, 224])
@pytest.mark.parametrize("readout", ["last", "layers"])
def test_embeddings_are_invariant_to_their_group_and_no_more(size, readout):
    plain, p4, p4m = (
        changes(trained(kind(filters=(8,) * 6, readout=readout, input_colors="raw", filter_mean=1)), size)
        for kind in (Plain, P4, P4M)
    )
    assert max(p4m + p4[:4]) < ROUNDING
    assert min(max(p4[4:]), max(plain[1:4])) > 100 * ROUNDING


@pytest.mark.parametrize("size", [45, 64])
def test_conditioning_and_the_default_readout_keep_the_invariance(size):
    encoders = [trained(kind()) for kind in (Plain, P4, P4M)]
    for encoder in encoders:
        encoder.network.colors.fit((torch.rand(4, 3, 8, 8) + torch.rand(4, 1, 8, 8)) / 2)
    plain, p4, p4m = (changes(encoder, size) for encoder in encoders)
    assert max(p4m + p4[:4]) < ROUNDING
    assert min(p4[4:] + plain[1:]) > 100 * ROUNDING


@pytest.mark.parametrize(("backbone", "symmetries"), [(C8(filters=(2, 3)), 4), (D8(filters=(2, 3)), 8)])
def test_steerable_networks_are_invariant(backbone, symmetries):
    assert max(changes(trained(backbone), 33)[:symmetries]) < ROUNDING


def test_averaging_eight_views_makes_any_backbone_invariant():
    assert max(changes(trained(Conv4(filters=(4, 4), views=8, zooms=(1, 0.7))), 21)) < ROUNDING


@pytest.mark.parametrize("order", [4, 8])
def test_group_convolutions_can_equal_e2cnns(order):
    """e2cnn's two layers, copied filter by filter, give the same maps: so ours turn their filters alike."""
    torch.manual_seed(0)
    e2cnn = import_e2cnn()
    space = e2cnn.gspaces.Rot2dOnR2(4) if order == 4 else e2cnn.gspaces.FlipRot2dOnR2(4)
    types = [
        e2cnn.nn.FieldType(space, n * [r])
        for n, r in ((3, space.trivial_repr), (2, space.regular_repr), (5, space.regular_repr))
    ]
    theirs = [e2cnn.nn.R2Conv(a, b, 3, padding=1, bias=False) for a, b in pairwise(types)]
    first, second = (layer.expand_parameters()[0].detach() for layer in theirs)
    first, second = first.view(2, order, 3, 3, 3), second.view(5, order, 2, order, 3, 3)
    # The libraries may number the group's elements differently, so match them by the first layer.
    place = [
        min(range(order), key=lambda h: (first[:, h] - transform(first[:, 0], g)).norm())
        for g in range(order)
    ]
    ours = [GroupConv(3, 2, order, 1), GroupConv(2, 5, order, order)]
    ours[0].weight.data = first[:, :1].permute(0, 3, 4, 1, 2).contiguous()
    ours[1].weight.data = second[:, 0][:, :, place].permute(0, 3, 4, 2, 1).contiguous()
    images = torch.randn(2, 3, 9, 9)
    expected = theirs[1](theirs[0](e2cnn.nn.GeometricTensor(images, types[0]))).tensor.view(2, 5, order, 9, 9)
    assert sorted(place) == list(range(order))
    actual = ours[1](ours[0](images)).view(2, order, 5, 9, 9).transpose(1, 2)
    torch.testing.assert_close(actual, expected[:, :, place], atol=1e-4, rtol=1e-4)


def test_the_filter_expansions_gradient_is_right():
    conv = GroupConv(2, 3, 8, 8).double()
    maps = torch.randn(1, 16, 3, 3, dtype=torch.double)
    assert torch.autograd.gradcheck(
        lambda weight: torch.func.functional_call(conv, {"weight": weight}, maps), conv.weight, fast_mode=True
    )


def test_standard_networks_match_in_parameters():
    counts = [Encoder(kind(), kind().network()).cost()[0] for kind in (Plain, P4, P4M, C8, D8)]
    assert max(counts) / min(counts) < 1.1


def test_cost_has_a_closed_form():
    backbone = P4M(size=16, filters=(2, 32), readout="last", input_colors="raw")
    parameters, flops = Encoder(backbone, backbone.network()).cost()
    assert parameters == 2 * 3 * 9 + 32 * 2 * 8 * 9 + 2 * (2 + 32)
    assert flops == 2 * 9 * (16 * 16 * 3 * 16 + 8 * 8 * 16 * 256)


def test_resnet12_has_its_published_size():
    assert np.round(sum(w.numel() for w in ResNet12().network().parameters()) / 1e6, 1) == 12.4


def test_plain_is_an_ordinary_convolution():
    conv, images = GroupConv(3, 4, 1, 1), torch.randn(1, 3, 5, 5)
    torch.testing.assert_close(
        conv(images), F.conv2d(images, conv.weight[:, :, :, 0].permute(0, 3, 1, 2), padding=1)
    )


@pytest.mark.parametrize("fields", [3, 8])
def test_field_norm_is_batch_norm_over_orientations_too(fields):
    ours, reference = FieldNorm(fields), torch.nn.BatchNorm3d(fields)
    for norm in (ours, reference):
        norm.weight.data, norm.bias.data = torch.linspace(-1, 2, fields), torch.linspace(0, 1, fields)
    for training in (True, False):
        maps = (2 * torch.randn(2, 4, fields, 3, 5) + 1).requires_grad_()
        actual = ours.train(training)(maps.flatten(1, 2))
        expected = reference.train(training)(maps.transpose(1, 2)).transpose(1, 2).flatten(1, 2)
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)
        gradients = (torch.autograd.grad(out.sin().sum(), maps)[0] for out in (actual, expected))
        torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)
