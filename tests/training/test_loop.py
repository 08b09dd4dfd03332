import numpy as np
import pytest
import torch

from metaderm import MetadermError
from metaderm.backbones.classic import Conv4
from metaderm.backbones.encoder import Encoder
from metaderm.compute import Compute
from metaderm.learners.protonet import Episodic
from metaderm.learners.reptile import ReptileTraining
from metaderm.learners.supervised import Supervised
from metaderm.training import loop
from metaderm.training.augment import Augmentation, Mixing
from metaderm.training.batches import Batches, training_set
from metaderm.training.network import Network


@pytest.fixture
def data(stripes):
    return training_set(stripes().pixels(16), np.arange(98) // 14, np.arange(98) // 2, Compute())


def fit(recipe, data, checkpoint=None, compute=None):
    torch.manual_seed(0)
    backbone = Conv4(size=16, filters=(8, 8))
    encoder = Encoder(backbone, backbone.network())
    network = recipe.equip(Network(encoder), len(encoder.probe()), data.classes)
    return loop.train(network, recipe, data, 0, compute or Compute(), checkpoint)[0], network.state_dict()


@pytest.mark.parametrize("kind", [Supervised, Episodic, ReptileTraining])
def test_a_stopped_training_resumes_to_the_same_numbers(kind, data, tmp_path, monkeypatch, capsys):
    recipe, save = kind(steps=6), loop._save
    losses, weights = fit(recipe, data)

    def save_then_stop(path, network, optimizer, done, seconds):
        save(path, network, optimizer, done, seconds)
        if len(done) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "_save", save_then_stop)
    with pytest.raises(KeyboardInterrupt):
        fit(recipe, data, tmp_path / "checkpoint")
    resumed_losses, resumed = fit(recipe, data, tmp_path / "checkpoint")
    assert "Resuming training at step 3" in capsys.readouterr().err
    np.testing.assert_array_equal(resumed_losses, losses)
    torch.testing.assert_close(resumed, weights, atol=0, rtol=0)


@pytest.mark.parametrize("kind", [Supervised, ReptileTraining])
def test_one_core_and_two_give_the_same_weights(kind, data):
    before, weights = torch.get_num_threads(), []
    for cores in (1, 2):
        torch.set_num_threads(cores)
        weights.append(fit(kind(steps=5), data)[1])
    torch.set_num_threads(before)
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize("recipe", [Supervised(steps=80, lr=0.03), Episodic(steps=80, lr=0.03)])
def test_the_loss_falls(recipe, data):
    losses, _ = fit(recipe, data)
    assert losses[-10:].mean() < 0.75 * losses[:3].mean()


def test_mixed_precision_follows_full_precision(data):
    full, mixed = (
        fit(ReptileTraining(steps=2), data, compute=Compute("cpu", p))[0] for p in ("float32", "bfloat16")
    )
    assert 0 < np.abs(full - mixed).max() < 0.1


def test_a_loss_that_is_not_finite_is_an_error(data):
    with pytest.raises(MetadermError, match="diverged"):
        fit(Supervised(steps=9, optimizer="sgd", lr=1e30), data)


def test_an_episodes_images_come_from_different_groups_of_one_class():
    rows = np.arange(60, dtype=np.uint8)
    data = training_set(np.tile(rows[:, None, None, None], (1, 2, 2, 3)), rows // 20, rows // 4, Compute())
    images, ways = Batches(data, Augmentation(0, 0, 0, False, 0), np.random.default_rng(0)).episode(2, 5)
    drawn = (images[:, 0, 0, 0] * 255).round().long()
    assert len(set((drawn // 4).tolist())) == 10
    assert [len(set((drawn[ways == way] // 20).tolist())) for way in (0, 1)] == [1, 1]


def test_flips_alone_give_each_image_or_its_mirror():
    images = torch.rand(30, 3, 8, 8)
    flipped = Augmentation(0, 0, 0, True, 0)(images, np.random.default_rng(0))
    same, mirrored = ((flipped - view).abs().amax((1, 2, 3)) < 1e-5 for view in (images, images.flip(-1)))
    assert (same ^ mirrored).all()
    assert 5 < same.sum() < 25


@pytest.mark.parametrize("mixing", [Mixing(mixup=1), Mixing(cutmix=1)])
def test_mixed_labels_match_the_mixed_pixels(mixing):
    images = torch.eye(3)[:, :, None, None].expand(3, 3, 12, 12)  # each class is a pure colour
    results = [mixing(images, torch.eye(3), np.random.default_rng(seed)) for seed in range(8)]
    for mixed, targets in results:
        torch.testing.assert_close(mixed.mean((2, 3)), targets)
    assert any(targets.max(1).values.min() < 0.9 for _, targets in results)
