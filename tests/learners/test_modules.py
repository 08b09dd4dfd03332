"""Learners with trained modules of their own."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torch.nn.functional as F
from easyfsl.methods import FEAT, RelationNetworks
from easyfsl.modules import MultiHeadAttention
from PIL import Image
from safetensors.torch import save_file
from sklearn.linear_model import Ridge
from torch import nn

from metaderm import Classifier, Learner, MetadermError, ModuleLearner, Recipe, Task
from metaderm.learners.feat import SetAttention
from metaderm.learners.frn import Reconstruction
from metaderm.learners.method import resolve_method
from metaderm.learners.relation import RelationModule
from metaderm.learners.supervised import Supervised

LABELS = torch.tensor([0, 1, 2, 0, 0, 2])
SHORT = {"module_steps": 5}


def trained_looking(module):
    torch.manual_seed(0)
    for weight in module.parameters():
        weight.data += torch.randn_like(weight) / 3
    return module.eval().requires_grad_(False)


@pytest.fixture
def task():
    support, query = F.normalize(torch.randn(2, 11, 8, generator=torch.manual_seed(0)), dim=-1).split(
        [6, 5], 1
    )
    return Task(support, LABELS, query, 3)


@pytest.fixture
def frozen():
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), "weights.safetensors")
    return {"backbone": "timm:test_resnet", "settings": {"weights": "weights.safetensors", "size": 64}}


def test_feat_is_easyfsls(task):
    ours, attention = trained_looking(SetAttention(8, 4)), MultiHeadAttention(1, 8, 4, 4).eval()
    attention.w_qs, attention.w_ks, attention.w_vs = ours.queries, ours.keys, ours.values
    attention.fc, attention.layer_norm = ours.output, ours.norm
    for support, query, logits in zip(task.support, task.query, ours(task), strict=True):
        peer = FEAT(attention_module=attention)
        peer.process_support_set(support * math.sqrt(8), LABELS)
        # easyfsl gives minus the distance, and the paper minus its square over a temperature.
        torch.testing.assert_close(logits, -peer(query * math.sqrt(8)).square() * ours.log_scale.exp() / 8)


def test_relation_pairs_queries_and_classes_as_easyfsl_does(task):
    ours = trained_looking(RelationModule(8, 5))

    class OnPairs(nn.Module):
        def forward(self, pairs):
            means, queries = pairs.flatten(1).chunk(2, 1)
            return ours.output(ours.hidden(torch.cat([means * queries, (queries - means) ** 2], 1)).relu())

    for support, query, logits in zip(task.support, task.query, ours(task), strict=True):
        peer = RelationNetworks(feature_dimension=8, relation_module=OnPairs())
        peer.process_support_set(support[..., None, None], LABELS)
        torch.testing.assert_close(logits, peer(query[..., None, None]))


def test_frn_is_ridge_regression_in_both_of_its_forms(task):
    """Class 1 has fewer positions than channels, and class 0 more."""
    ours, maps = trained_looking(Reconstruction(6, 2)), torch.randn(2, 11, 6, 2, 2)
    logits = ours(Task(task.support, LABELS, task.query, 3, extras={"maps": maps.split([6, 5], 1)}))
    positions = maps / math.sqrt(1 + 1e-5) * ours.norm.weight[:, None, None] + ours.norm.bias[:, None, None]
    positions = positions.flatten(3).mT.double().numpy() / math.sqrt(6)
    ridge, gain, scale = (math.exp(value) for value in (ours.log_ridge, ours.log_gain, ours.log_scale))
    for episode, way, query in np.ndindex(2, 3, 5):
        pool, rows = positions[episode, :6][way == LABELS].reshape(-1, 6), positions[episode, 6 + query]
        fitted = Ridge(len(pool) / 6 * ridge, fit_intercept=False).fit(pool.T, rows.T).predict(pool.T).T
        expected = -scale * ((rows - gain * fitted) ** 2).sum(1).mean()
        assert float(logits[episode, query, way]) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("learner", ["feat", "relation", "frn"])
@pytest.mark.parametrize("pretrained", [False, True])
def test_predict_uses_the_trained_module_as_bench_does(run, stripes, frozen, learner, pretrained):
    options, dataset = frozen if pretrained else {"settings": {}}, stripes()
    (record,) = run(dataset, learner, **options | {"settings": options["settings"] | SHORT})
    assert record.training_curve[-1][0] == 5 + 3 * (not pretrained)
    episodes = record.open_episodes(dataset)
    Path("all").mkdir()
    for row in episodes[:1].rows:
        Image.fromarray(dataset.pixels(16)[row]).save(f"all/{row}.png")
    support, query = episodes.support[0].ravel(), episodes.query[0][episodes.query[0] >= 0]
    classifier = Classifier(record).fit(
        [f"all/{row}.png" for row in support], dataset.table["label"][support]
    )
    classifier.save("saved.safetensors")
    saved = pd.read_csv(next(Path("runs/predictions").glob(f"*-{learner}-*")), dtype={"image": str})
    expected = saved.query("episode == 0").pivot(index="image", columns="class", values="probability")
    for model in (classifier, Classifier.load("saved.safetensors")):
        probabilities = model.predict_proba([f"all/{row}.png" for row in query])
        np.testing.assert_allclose(probabilities, expected.loc[dataset.table["image"][query]], atol=2e-3)


class Weighing(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weights = nn.Parameter(torch.ones(width))

    def forward(self, task):
        return -torch.cdist(task.query * self.weights, task.prototypes * self.weights).square()


@dataclass(frozen=True)
class Weighed(ModuleLearner):
    def module(self, width, channels):
        return Weighing(width)


def test_a_module_learns_on_stored_embeddings_what_holds_for_the_tail(run, stripes):
    """The first two numbers tell the class, and the others are loud noise."""
    dataset, rng = stripes(), np.random.default_rng(0)
    angles = 0.9 * pd.factorize(dataset.table["label"])[0]
    embedding = np.column_stack([np.cos(angles), np.sin(angles), np.zeros((98, 8))])
    embedding += rng.normal(size=(98, 10)) * ([0.1] * 2 + [2] * 8)
    np.savez("table.npz", image=dataset.table["image"].to_numpy(str), embedding=embedding)
    before, after = (
        run(
            dataset, Weighed, "table:table.npz", {"features": "raw", "module_lr": 0.05, "module_steps": steps}
        )[0]
        for steps in (0, 100)
    )
    assert before.accuracy < 0.75 and after.accuracy > 0.95


def test_a_module_trains_together_with_a_scratch_backbone(run):
    (record,) = run(learner="relation", settings={"module_steps": 0})
    (initial,) = run(learner="relation", settings={"module_steps": 0, "steps": 0})
    for part in ("module", "encoder"):
        ours, theirs = (getattr(one.open_model(), part).parameters() for one in (record, initial))
        assert not any(map(torch.equal, ours, theirs))
    trainings = set(Path("runs/models/training").iterdir())
    run(learner="relation", settings={"module_steps": 1, "module_lr": 0.1})
    assert set(Path("runs/models/training").iterdir()) == trainings


def test_a_module_that_its_recipe_never_trains_is_an_error(run):
    with pytest.raises(MetadermError, match="learned nothing"):
        run(learner=Weighed(recipe=Supervised()), settings=SHORT)


def test_a_row_says_when_a_frozen_backbone_skipped_its_recipe(run, frozen, capsys):
    names = [record.name for record in run(learner="protonet,simpleshot", **frozen)]
    assert names == ["protonet (not trained)", ""]
    assert "protonet with timm:test_resnet is not trained" in capsys.readouterr().err


@dataclass(frozen=True)
class Mine(Recipe):
    pass


@dataclass(frozen=True)
class WithMine(Learner):
    recipe: Recipe = field(default_factory=Mine)


def test_a_users_recipe_tunes_a_pretrained_network_at_our_rate():
    def rate(learner, **settings):
        return resolve_method(learner, "timm:test_resnet", layers=[{"tune": True} | settings]).settings["lr"]

    assert rate(WithMine) == rate(WithMine()) == rate("protonet") == 1e-4
    assert rate(WithMine, lr=0.5) == rate(WithMine(Mine(lr=0.5))) == 0.5
    assert resolve_method(WithMine, "plain").settings["lr"] == 3e-3


@pytest.mark.parametrize(
    ("needs", "message"), [(("map",), "Did you mean 'maps'"), ("maps", "must be a tuple")]
)
def test_an_unknown_need_is_an_error(needs, message):
    with pytest.raises(MetadermError, match=message):
        resolve_method(type("Needy", (Learner,), {"needs": needs}))
