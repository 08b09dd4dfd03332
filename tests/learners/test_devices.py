"""The GPU paths, as far as they can be checked without one."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from metaderm import Sampling, sample_episodes
from metaderm.backbones.encoder import Encoder
from metaderm.backbones.loaders.timm_loader import TimmLoader
from metaderm.backbones.space import BatchSpace
from metaderm.compute import Compute, plan_compute, send
from metaderm.learners.catalog import ATTRIBUTES, FIXED_FLOORS, LEARNERS
from metaderm.learners.method import resolve_method
from metaderm.learners.solve import solve
from metaderm.learners.support import Support
from metaderm.precision import training_precision
from metaderm.training.batches import Batches, training_set
from metaderm.training.loop import train
from tests.learners.fake_cuda import fake_cuda

pytestmark = pytest.mark.filterwarnings("ignore:Accessing the data pointer of FakeTensor")

BRIEF = {"steps": 1, "tasks": 1, "inner_steps": 1, "adapt_steps": 1, "finetune": {"adapt_layers": "all"}}
NAMES = [name for name in LEARNERS if name not in (*FIXED_FLOORS, ATTRIBUTES)]
METHODS = {name: resolve_method(name, layers=[BRIEF]) for name in NAMES}
RECIPES = {method.recipe_key: name for name, method in METHODS.items() if method.learner.recipe}


def untrained(method):
    """At the default widths, with random weights."""
    encoder = Encoder(method.backbone, method.backbone.skeleton()).eval()
    model = method.model(encoder, width := len(encoder.probe()), 7)
    model.space = method.learner.space(encoder, width)
    return model


def stripe_set(dataset, size, compute):
    return training_set(dataset.pixels(size), np.arange(98) // 14, np.arange(98), compute)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("learner", RECIPES.values())
def test_every_recipe_trains_on_cuda(stripes, learner, precision):
    method, compute, dataset, seen = METHODS[learner], Compute("cuda", precision), stripes(), set()
    model = untrained(method)
    model.space = BatchSpace(method.learner.features)
    model.encoder.network.blocks[1].conv.register_forward_hook(
        lambda _, __, maps: seen.add((maps.dtype, torch.backends.cudnn.conv.fp32_precision))
    )
    with fake_cuda():
        train(model, method.learner.recipe, stripe_set(dataset, method.backbone.size, compute), 0, compute)
    assert seen == {(getattr(torch, precision), "ieee")}
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


@pytest.mark.parametrize("learner", NAMES)
def test_every_learner_solves_several_episodes_at_once_on_cuda(stripes, learner, monkeypatch):
    monkeypatch.setattr(TimmLoader, "has_text_tower", lambda _: True)
    monkeypatch.setattr(
        "metaderm.learners.named.text_embeddings", lambda _, texts: torch.ones(len(texts), 64)
    )
    monkeypatch.setattr("metaderm.data.class_names.readable_name", str)
    backbone = "timm:test_convnext" if METHODS[learner].backbone.frozen else None
    method = resolve_method(learner, backbone, layers=[BRIEF, {"views": 1}])
    model, dataset = untrained(method), stripes()
    episodes = sample_episodes(dataset, Sampling(shots=2, queries=2), 3)
    with fake_cuda():
        ((_, probabilities),) = solve(model.to("cuda"), dataset, episodes, Compute("cuda", "bfloat16"))
    assert probabilities.shape == (3, 4, 2)


@pytest.mark.parametrize("learner", ["protonet", "finetune"])
def test_cases_with_attributes_are_solved_on_cuda(stripes, learner):
    model, dataset = untrained(METHODS[learner]), stripes(case_column="group")
    episodes = sample_episodes(dataset, Sampling(shots=1, queries=2, unit="case"), 2)
    given = {"attributes": np.ones((len(episodes.rows), 3), np.float32), "attribute_weight": 1}
    with fake_cuda():
        ((_, probabilities),) = solve(model.to("cuda"), dataset, episodes, Compute("cuda"), **given)
    assert probabilities.shape == (2, 4, 2)


@pytest.mark.parametrize("learner", ["protonet", "finetune"])
def test_a_fitted_model_moves_whole(stripes, learner):
    model, pixels, labels = untrained(METHODS[learner]), stripes().pixels(64)[:4], list("abab")
    fitted = model.fit(Support.read(model.encoder, model.needs, pixels, labels, list("wxyz"), [""] * 4))
    with fake_cuda():
        assert fitted.to("cuda")(torch.zeros(3, 3, 64, 64, device="cuda")).shape == (3, 2)
        assert fitted.reference.is_cuda and fitted.embed(torch.zeros(1, 3, 64, 64, device="cuda")).is_cuda


def test_bfloat16_reaches_neither_the_augmentation_nor_the_embeddings(stripes):
    method = resolve_method("protonet", layers=[{"filters": [2, 2]}])
    data, encoder, results = stripe_set(stripes(), 64, Compute()), method.encoder(), []
    for precision in ("float32", "bfloat16"):
        with training_precision(precision):
            batches = Batches(data, method.learner.recipe.augmentation, np.random.default_rng(0))
            results.append((images := batches.labelled(4)[0], encoder(images)))
    (images, embeddings), (same_images, rounded) = results
    assert torch.equal(images, same_images) and rounded.dtype == torch.float32
    assert 0 < (rounded - embeddings).abs().max() < 0.02


@pytest.mark.parametrize(
    ("cards", "expected"),
    [([(8, 0)], "bfloat16"), ([(7, 5)], "float32"), ([(9, 0), (7, 0)], "float32"), ([], "float32")],
)
def test_bfloat16_is_chosen_only_where_every_card_has_it(monkeypatch, cards, expected):
    monkeypatch.setattr("torch.cuda.is_available", lambda: bool(cards))
    monkeypatch.setattr("torch.cuda.device_count", lambda: len(cards))
    monkeypatch.setattr("torch.cuda.get_device_capability", cards.__getitem__)
    assert plan_compute("cuda").precision == expected
    assert plan_compute("cpu").precision == "float32"


def test_only_cuda_gets_values_without_waiting(monkeypatch):
    monkeypatch.setattr("torch.as_tensor", lambda _: SimpleNamespace(to=lambda _, non_blocking: non_blocking))
    assert [send(np.zeros(1), device) for device in ("cuda:1", "mps")] == [True, False]
