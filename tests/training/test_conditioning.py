import copy

import numpy as np
import pytest
import torch

from metaderm.backbones.decorrelation import Decorrelation
from metaderm.backbones.gconv import GroupConv
from metaderm.backbones.readout import read_out
from metaderm.store.layout import model_path
from metaderm.store.weights import load_weights
from metaderm.training.augment import Augmentation
from metaderm.training.contrast import contrast_loss
from metaderm.training.muon import FILTER_GAIN, Muon, filter_direction


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_decorrelated_colours_have_unit_covariance():
    images = 0.5 + (torch.randn(40, 8, 8, 3) @ (0.05 + 0.1 * torch.eye(3))).movedim(-1, 1)
    colors = Decorrelation()
    colors.fit(images)
    pixels = colors(images).movedim(1, 0).flatten(1)
    torch.testing.assert_close(pixels.mean(1), torch.zeros(3), atol=1e-4, rtol=0)
    torch.testing.assert_close(pixels.cov(), torch.eye(3), atol=0.02, rtol=0)


@pytest.mark.parametrize("spread", [0.0, 0.5])
def test_colours_that_the_head_lacks_are_not_magnified(spread):
    colors = Decorrelation()
    colors.fit((0.25 + spread * torch.rand(20, 1, 8, 8)).expand(-1, 3, -1, -1))
    assert colors(torch.rand(4, 3, 8, 8)).abs().max() < 4


def test_colours_come_from_the_head_alone_and_are_saved(run, stripes, tmp_path):
    def tint(side):
        def change(pixels, labels):
            pixels[labels % 2 == side, ..., 0] //= 2

        return change

    saved = []
    for change in (None, tint(1), tint(0)):  # the odd classes are the tail
        (record,) = run(stripes(change=change), out=tmp_path)
        saved.append(load_weights(model_path(tmp_path, record.models[0]))[0]["encoder.network.colors.mean"])
    assert torch.equal(saved[0], saved[1])
    assert saved[2][0].item() == pytest.approx(saved[0][0].item() / 2, abs=0.01)


def test_filters_keep_a_share_of_their_mean():
    whole, part = GroupConv(2, 3, 8, 8), GroupConv(2, 3, 8, 8, filter_mean=0.3)
    part.load_state_dict(whole.state_dict())
    torch.testing.assert_close(part.filters().mean((2, 3)), 0.3 * whole.filters().mean((2, 3)))
    torch.testing.assert_close(part.filters().diff(dim=2), whole.filters().diff(dim=2))


def test_the_statistics_readout_against_numpy():
    images, maps = torch.rand(2, 3, 6, 6), torch.rand(2, 4 * 5, 3, 3)
    centres = np.array([-2, 0, 2]) / 3
    window = np.exp(-(centres[:, None] ** 2 + centres**2) / (2 * 0.4**2))
    values = maps.numpy().reshape(2, 4, 5, 3, 3)
    weights = np.broadcast_to(window, values.shape)
    mean = np.average(values, (1, 3, 4), weights)
    variance = np.average((values - mean[:, None, :, None, None]) ** 2, (1, 3, 4), weights)
    expected = np.concatenate([mean, values.mean((1, 3, 4)), np.sqrt(variance)], 1)
    np.testing.assert_allclose(read_out("statistics", images, [maps], 4)[:, 9:], expected, atol=1e-4)


def test_a_training_crop_is_the_centre_at_its_resolution():
    images = torch.rand(2, 3, 16, 16)
    cropped = Augmentation(0, 0, 0, False, 0, train_crop=0.5)(images, np.random.default_rng(0))
    torch.testing.assert_close(cropped, images[..., 4:12, 4:12])


def test_the_contrast_against_a_loop():
    embeddings = torch.randn(6, 4)
    rows = ((embeddings - embeddings.mean(0)) / embeddings.std(0)).numpy()
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    losses = [
        np.log(sum(np.exp(rows[i] @ rows[j] / 0.2) for j in range(6) if j != i)) - rows[i] @ rows[twin] / 0.2
        for i, twin in enumerate([1, 0, 3, 2, 5, 4])
    ]
    assert contrast_loss(embeddings, 0.2).item() == pytest.approx(np.mean(losses), abs=1e-3)


@pytest.mark.parametrize("shape", [(4, 3, 3, 3), (30, 2, 2, 2)])
def test_muons_direction_is_near_the_singular_vectors(shape):
    gradient, weight = torch.randn(2, *shape), torch.randn(2, *shape)
    for copy_number, direction in enumerate(filter_direction(gradient, weight)):
        left, _, right = torch.linalg.svd(gradient[copy_number].flatten(1), full_matrices=False)
        unit = FILTER_GAIN * weight[copy_number].norm() / len(right) ** 0.5
        core = left.T @ direction.flatten(1) @ right.T / unit
        torch.testing.assert_close(core, core.diag().diag(), atol=1e-4, rtol=0)
        assert 0.65 < core.diag().min() <= core.diag().max() < 1.25


def test_muon_follows_torchs_muon_for_filters_and_adam_for_the_rest():
    layer = torch.nn.Conv2d(3, 4, 3)
    matrix, bias = layer.weight.detach().flatten(1).clone(), copy.deepcopy(layer.bias)
    ours = Muon(layer.parameters(), 0.01, 0)
    theirs = [torch.optim.Muon([matrix], 0.01, 0, 0.9), torch.optim.Adam([bias], 0.01)]
    for _ in range(3):
        layer.weight.grad, layer.bias.grad = torch.randn(4, 3, 3, 3), torch.randn(4)
        matrix.grad, bias.grad = layer.weight.grad.flatten(1).clone(), layer.bias.grad.clone()
        before = layer.weight.detach().flatten().clone(), matrix.flatten().clone()
        for optimizer in (ours, *theirs):
            optimizer.step()
        steps = layer.weight.flatten() - before[0], matrix.flatten() - before[1]
        assert torch.cosine_similarity(*steps, dim=0) > 0.995
    torch.testing.assert_close(layer.bias, bias)
