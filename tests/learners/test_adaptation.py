import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from metaderm import Sampling, sample_episodes
from metaderm.backbones.convnet import P4M
from metaderm.backbones.encoder import Encoder
from metaderm.compute import Compute
from metaderm.learners.catalog import LEARNERS
from metaderm.learners.finetune import Finetune
from metaderm.learners.fomaml import FomamlTraining
from metaderm.learners.method import resolve_method
from metaderm.learners.reptile import ReptileTraining
from metaderm.learners.solve import solve
from metaderm.runs.prepare import Preparation
from metaderm.training.adapt import Adaptation, adapt, stacked
from metaderm.training.batches import Batches, training_set
from metaderm.training.loop import train
from metaderm.training.network import Network

TINY = {"size": 16, "filters": [2, 3], "steps": 2, "adapt_lr": 0.01, "adapt_layers": "all"}


def network_for(recipe):
    torch.manual_seed(0)
    backbone = P4M(size=16, filters=(2, 3), input_colors="raw")
    encoder = Encoder(backbone, backbone.network())
    return recipe.equip(Network(encoder), len(encoder.probe()), 2)


def descend(network, optimizer, batches):
    for images, labels in batches:
        optimizer.zero_grad()
        F.cross_entropy(network(images), labels).backward()
        optimizer.step()


def assert_same_weights(ours, expected, atol=1e-5):
    for (name, weight), other in zip(ours.named_parameters(), expected.parameters(), strict=True):
        torch.testing.assert_close(weight, other, atol=atol, rtol=1e-4, msg=name)


@pytest.fixture
def data(stripes):
    return training_set(stripes().pixels(16), np.arange(98) // 14, np.arange(98), Compute())


@pytest.mark.parametrize("kind", ["sgd", "adam"])
def test_episodes_adapted_together_match_torchs_optimisers(kind):
    network = network_for(ReptileTraining(inner_optimizer="sgd")).eval()
    images, labels, state = torch.rand(3, 4, 3, 16, 16), torch.tensor([0, 1, 0, 1]), stacked(network, 3)
    adapt(network, state, images, labels, Adaptation(3, 2, kind, 0.01))
    for episode, shown in enumerate(images):
        alone = copy.deepcopy(network)
        weights = alone.parameters()
        optimizer = (
            torch.optim.SGD(weights, 0.01) if kind == "sgd" else torch.optim.Adam(weights, 0.01, (0.0, 0.999))
        )
        descend(alone, optimizer, [(shown[part], labels[:2]) for part in (slice(2), slice(2, 4), slice(2))])
        for name, weight in alone.named_parameters():
            torch.testing.assert_close(state[name][episode], weight, atol=2e-4, rtol=1e-4)


def test_reptile_moves_towards_the_adapted_weights(data):
    recipe = ReptileTraining(
        steps=2,
        tasks=1,
        lr=0.5,
        train_ways=2,
        train_shots=4,
        inner_steps=2,
        inner_batch=4,
        inner_head="learned",
        inner_optimizer="adam",
        optimizer="sgd",
        schedule="linear",
        contrast_weight=0,
    )
    ours = network_for(recipe)
    expected, worker = copy.deepcopy(ours), copy.deepcopy(ours)
    inner = torch.optim.Adam(worker.parameters(), recipe.inner_lr, (0.0, 0.999))
    for step, share in enumerate([0.5, 0.25]):
        images, labels = Batches(data, recipe.augmentation, np.random.default_rng([7, step, 0])).episode(2, 4)
        worker.load_state_dict(expected.state_dict())
        descend(worker, inner, zip(images.split(4), labels.split(4), strict=True))
        for weight, adapted in zip(expected.parameters(), worker.parameters(), strict=True):
            weight.data.lerp_(adapted.data, share)
    train(ours, recipe, data, 7, Compute())
    assert_same_weights(ours, expected, atol=1e-4)


def test_fomaml_descends_the_query_loss_at_the_adapted_weights(data):
    recipe = FomamlTraining(
        steps=1,
        tasks=1,
        optimizer="sgd",
        lr=0.3,
        train_ways=2,
        inner_steps=2,
        inner_head="learned",
        inner_lr=0.1,
        train_queries=8,
        contrast_weight=0,
    )
    ours = network_for(recipe)
    expected, worker = copy.deepcopy(ours), copy.deepcopy(ours)
    images, labels = Batches(data, recipe.augmentation, np.random.default_rng([7, 0, 0])).episode(2, 13)
    descend(worker, torch.optim.SGD(worker.parameters(), 0.1), [(images[:10], labels[:10])] * 2)
    gradients = torch.autograd.grad(
        F.cross_entropy(worker(images[10:]), labels[10:]), list(worker.parameters())
    )
    for weight, gradient in zip(expected.parameters(), gradients, strict=True):
        weight.data -= 0.3 * gradient
    train(ours, recipe, data, 7, Compute())
    assert_same_weights(ours, expected)


def prepare(dataset, learner, tmp_path, device="cpu", **settings):
    method = resolve_method(learner, "p4m", layers=[TINY | settings])
    episodes = sample_episodes(dataset, Sampling(shots=2), 4)
    fold = episodes.folds[0]
    return Preparation(method, dataset, fold.train, 0, 0, Compute(device)).model(tmp_path), episodes


def gathered(batches):
    numbers, values = (np.concatenate(side) for side in zip(*batches, strict=True))
    return values[numbers.argsort()]


LEFT_OUT = ("best", "portable", "zeroshot", "clap", "clinic", "attributes")
CASES = [(name, {}) for name in LEARNERS if name not in LEFT_OUT]
CASES += [
    ("reptile", {"adapt_layers": "classifier"}),
    ("finetune", {"adapt_optimizer": "muon"}),
    (
        "reptile",
        {"adapt_norm": "support", "features": "raw", "head_start": "learned", "adapt_optimizer": "adam"},
    ),
]


@pytest.mark.parametrize(("learner", "settings"), CASES)
def test_a_querys_score_ignores_the_other_queries_and_episodes(stripes, tmp_path, learner, settings):
    dataset = stripes()
    model, episodes = prepare(dataset, learner, tmp_path, **settings)

    def scores(suite):
        return gathered(solve(model, dataset, suite, Compute(str(model.encoder.device))))

    together = scores(episodes)
    np.testing.assert_allclose(scores(episodes[2:3]), together[2:3], atol=1e-5)
    np.testing.assert_allclose(
        scores(replace(episodes, query=episodes.query[:, ::-1]))[:, ::-1], together, atol=1e-5
    )
    np.testing.assert_array_equal(scores(replace(episodes, target=1 - episodes.target)), together)
    alone = scores(replace(episodes, query=episodes.query[:, :1]))
    assert np.allclose(alone, together[:, :1], atol=1e-5) != model.info.transductive


@pytest.mark.parametrize("norm", ["stored", "support"])
def test_how_many_episodes_adapt_at_once_does_not_matter(stripes, tmp_path, norm):
    dataset = stripes()
    model, episodes = prepare(dataset, "finetune", tmp_path, adapt_norm=norm)
    one = gathered(solve(model, dataset, episodes, Compute()))
    model.episodes_at_once = lambda *_: 3
    three = gathered(solve(model, dataset, episodes, Compute()))
    np.testing.assert_allclose(one, three, atol=1e-3)
    assert model.encoder.training_bytes(10) > model.encoder.training_bytes(2) > 2 * 16 * 16 * 16 * 4


def test_fine_tuning_starts_at_the_nearest_mean_and_then_moves(stripes, tmp_path):
    dataset, scores = stripes(), []
    for learner, settings in (
        ("simpleshot", {"features": "whitened"}),
        (Finetune, {"adapt_steps": 0}),
        (Finetune, {}),
    ):
        model, episodes = prepare(dataset, learner, tmp_path, **settings)
        scores.append(gathered(solve(model, dataset, episodes, Compute(str(model.encoder.device)))))
    np.testing.assert_allclose(scores[0], scores[1], atol=1e-4)
    assert np.abs(scores[2] - scores[1]).max() > 1e-3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("learner", ["protonet", "reptile", "finetune"])
def test_cuda_agrees_with_the_cpu(stripes, tmp_path, learner):
    dataset, scores = stripes(), []
    for device in ("cpu", "cuda"):
        model, episodes = prepare(dataset, learner, tmp_path, device)
        scores.append(gathered(solve(model, dataset, episodes, Compute(str(model.encoder.device)))))
    np.testing.assert_allclose(*scores, atol=0.03)
