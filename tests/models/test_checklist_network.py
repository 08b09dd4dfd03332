import numpy as np
import pytest
import torch
import torch.nn.functional as F

from metaderm.models.checklist.network import gated_network
from metaderm.models.checklist.recipe import ChecklistTraining, focal_loss, label_pool
from metaderm.training.batches import Batches, TrainingSet
from metaderm.training.recipe import trainable

CLASSES = [5, 3, 2]


def as_in_the_paper(network, images):
    """Each column's logits, from its own column, with the gates on the features."""
    encoder, classifiers, columns = network.encoder.network, network.classifier, range(len(CLASSES))

    def weights_of(layer, column):
        return layer.weight.chunk(len(columns))[column], layer.bias.chunk(len(columns))[column]

    maps = [(images - 0.5) / 0.25 for _ in columns]
    for block, (conv, reading) in enumerate(zip(encoder.convs, encoder.readings, strict=True)):
        shape = {"stride": 2, "padding": 2} if block == 0 else {"padding": 1}
        maps = [F.max_pool2d(F.conv2d(maps[t], *weights_of(conv, t), **shape).relu(), 2) for t in columns]
        maps = [
            F.batch_norm(maps[t], None, None, *weights_of(reading.norm, t), training=True) for t in columns
        ]
        gates = torch.sigmoid(3 * reading.gate)[..., None, None]
        read = [torch.cat([maps[s] * (1 if s == t else gates[t, s]) for s in columns], 1) for t in columns]
        maps = [F.conv2d(read[t], *weights_of(reading.conv, t)).relu() for t in columns]
    hidden = [
        (maps[t].mean((2, 3)) @ classifiers.dense.weight[t] + classifiers.dense.bias[t]).relu()
        for t in columns
    ]
    return [
        (hidden[t] @ classifiers.logits.weight[t] + classifiers.logits.bias[t])[:, : CLASSES[t]]
        for t in columns
    ]


@pytest.mark.parametrize("at_a_time", [3, 4])
def test_grouped_columns_equal_a_loop_over_columns_in_logits_and_gradients(at_a_time, monkeypatch):
    monkeypatch.setattr("metaderm.models.checklist.network.CPU_SLICE_PIXELS", at_a_time * 64 * 64)
    torch.manual_seed(0)
    network, images = gated_network(CLASSES, 64, dropout=0).double(), torch.rand(4, 3, 64, 64).double()
    for reading in network.encoder.network.readings:
        torch.nn.init.normal_(reading.gate)
    padded = network.classifier(network.encoder.layers(images)[-1].mean((2, 3)))  # the readout is in float32
    ours = torch.cat([padded[:, column, :count] for column, count in enumerate(CLASSES)], 1)
    theirs = torch.cat(as_in_the_paper(network, images), 1)
    torch.testing.assert_close(ours, theirs)
    weights = list(network.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(logits.square().sum(), weights) for logits in (ours, theirs))
    )
    assert (padded.softmax(2)[:, 2, 2:] == 0).all()


def test_columns_have_the_papers_sizes_and_gates_start_half_open():
    encoder = gated_network([2] * 8, 64).encoder.network
    shapes = [tuple(conv.weight.shape) for conv in encoder.convs]
    assert shapes == [(16, 3, 5, 5), (32, 8, 3, 3), (64, 16, 3, 3), (128, 32, 3, 3)]
    assert encoder(torch.rand(2, 3, 256, 256))[-1].shape == (2, 8 * 64, 8, 8)
    torch.testing.assert_close(encoder.sharing_fractions(), (0.5 + torch.eye(8) / 2).expand(4, 8, 8))


def test_a_sharing_fraction_is_the_mean_gate_from_source_to_reader():
    encoder = gated_network(CLASSES, 64).encoder.network
    encoder.readings[1].gate.data[2, 0] = torch.tensor([99.0, 99, 99, -99])
    assert encoder.sharing_fractions()[1, [2, 0], [0, 2]].tolist() == [0.75, 0.5]


@pytest.mark.parametrize("sharing", [True, False])
def test_only_open_gates_let_a_task_reach_other_columns(sharing):
    torch.manual_seed(0)
    network = gated_network(CLASSES, 64, sharing)
    network(torch.rand(4, 3, 64, 64))[:, 1, 0].square().sum().backward()
    for conv in network.encoder.network.convs:
        assert [bool(gradient.any()) for gradient in conv.weight.grad.chunk(3)] == [sharing, True, sharing]


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_loss_is_its_formula_and_ignores_missing_labels(gamma):
    rng = np.random.default_rng(0)
    logits = torch.tensor(rng.normal(size=(30, 3, 4)), dtype=torch.float32, requires_grad=True)
    targets = rng.integers(-1, 4, (30, 3))
    targets[:, 2] = -1
    expected = 0
    for column in (0, 1):
        rows = np.flatnonzero(targets[:, column] >= 0)
        counts = np.bincount(targets[rows, column])
        for row, label in zip(rows, targets[rows, column], strict=True):
            p = logits[row, column].softmax(0)[label].item()
            expected -= counts.max() / counts[label] * (1 - p) ** gamma * np.log(p) / len(rows)
    loss = focal_loss(logits, torch.as_tensor(targets), gamma)
    loss.backward()
    assert loss.item() == pytest.approx(expected, rel=1e-5)
    assert np.array_equal(logits.grad.any(2), targets >= 0)


def test_a_batch_holds_six_cases_of_every_label_however_rare():
    rng = np.random.default_rng(0)
    targets = np.zeros((500, 2), int)
    targets[0, 0], targets[1, 1], targets[2:100] = 1, 2, -1  # the second column's class 1 never occurs
    data = TrainingSet(torch.empty(0), label_pool(targets, [2, 3], np.arange(500)), "cpu")
    recipe = ChecklistTraining()
    for _ in range(20):
        drawn = targets[recipe.draw(Batches(data, recipe.augmentation, rng))]
        assert len(drawn) == 24 and drawn.min() == 0
        assert min((drawn[:, 0] == 1).sum(), (drawn[:, 1] == 2).sum()) >= 6
    assert len(ChecklistTraining(max_batch=10).draw(Batches(data, recipe.augmentation, rng))) == 10


def test_gates_have_their_own_learning_rate():
    network = gated_network(CLASSES, 64)
    weights, gates = ChecklistTraining(lr=1e-3).optimizer_for(trainable(network)).param_groups
    assert (weights["lr"], gates["lr"], weights["weight_decay"]) == (1e-3, 0.1, 1e-4)
    assert list(map(id, gates["params"])) == [
        id(reading.gate) for reading in network.encoder.network.readings
    ]
