"""Checks that metaderm computes what the peers compute, from the same weights and batches."""

import copy

import learn2learn as l2l
import numpy as np
import torch
import torch.nn.functional as F
from easyfsl.methods import BDCSPN

from benchmarks.speed.peers.peer import prototype_logits
from metaderm import Task, load_dataset
from metaderm.compute import Compute
from metaderm.learners.bdcspn import Bdcspn
from metaderm.learners.method import resolve_method
from metaderm.learners.protonet import Episodic
from metaderm.learners.reptile import ReptileTraining
from metaderm.training.batches import Batches, training_set
from metaderm.training.loop import train
from metaderm.training.network import Network

TOLERANCE = 1e-4


def protonet_update(network, recipe, batches):
    images, labels = batches.episode(recipe.train_ways, recipe.train_shots + recipe.train_queries)
    embeddings, cut = network(images), recipe.train_ways * recipe.train_shots
    logits = recipe.train_sharpness * prototype_logits(embeddings[:cut], labels[:cut], embeddings[cut:])
    return [
        -recipe.lr * gradient
        for gradient in torch.autograd.grad(F.cross_entropy(logits, labels[cut:]), list(network.parameters()))
    ]


def reptile_update(network, recipe, batches):
    images, labels = batches.episode(recipe.train_ways, recipe.train_shots)
    learner = l2l.algorithms.MAML(network, recipe.inner_lr, first_order=True).clone()
    for batch in torch.arange(recipe.inner_steps * recipe.inner_batch).split(recipe.inner_batch):
        learner.adapt(F.cross_entropy(learner(images[batch % len(images)]), labels[batch % len(images)]))
    return [
        recipe.lr * (adapted - start)
        for adapted, start in zip(learner.parameters(), network.parameters(), strict=True)
    ]


def update_gap(dataset, recipe, peer_update):
    """The median over several starts, since rounding now and then flips a ReLU or a maximum."""
    return float(np.median([_gap(dataset, recipe, peer_update, seed) for seed in range(7)]))


def _gap(dataset, recipe, peer_update, seed):
    """The distance between the two updates, over the length of the peer's."""
    labels = dataset.table["label"].factorize()[0]
    data = training_set(dataset.pixels(32), labels, np.arange(len(labels)), Compute())
    encoder = resolve_method("protonet-paper").encoder(seed)
    start = recipe.equip(Network(encoder), len(encoder.probe()), data.classes).train()
    ours = copy.deepcopy(start)
    train(ours, recipe, data, 0, Compute())
    theirs = peer_update(start, recipe, Batches(data, recipe.augmentation, np.random.default_rng([0, 0, 0])))
    flat = torch.nn.utils.parameters_to_vector
    return (
        (flat(ours.parameters()) - flat(start.parameters()) - flat(theirs)).norm() / flat(theirs).norm()
    ).item()


def bdcspn_gap():
    support, query, labels = torch.randn(15, 8), torch.randn(20, 8), torch.arange(3).repeat(5)
    theirs = BDCSPN()
    theirs.process_support_set(support, labels)
    return (
        (Bdcspn(sharpness=1).logits(Task(support[None], labels, query[None], 3))[0] - theirs(query))
        .abs()
        .max()
        .item()
    )


def check() -> dict[str, float]:
    """Each gap. Raises if one is too large."""
    dataset, one_step = load_dataset("demo"), {"steps": 1, "tasks": 1, "optimizer": "sgd", "lr": 0.5}
    one_step |= {"contrast_weight": 0}  # the peers have no such term
    reptile = ReptileTraining(
        **one_step,
        train_ways=2,
        train_shots=20,
        inner_batch=8,
        inner_optimizer="sgd",
        inner_lr=0.05,
        inner_head="learned",
    )
    gaps = {
        "ProtoNet's update": update_gap(dataset, Episodic(**one_step), protonet_update),
        "Reptile's update": update_gap(dataset, reptile, reptile_update),
        "BD-CSPN's scores": bdcspn_gap(),
    }
    meta = l2l.data.MetaDataset(dataset)
    steps = [l2l.data.transforms.FusedNWaysKShots(meta, 3, 2), l2l.data.transforms.LoadData(meta)]
    images, labels = l2l.data.Taskset(meta, steps).sample()
    if images.shape != (6, 3, 64, 64) or labels.unique(return_counts=True)[1].tolist() != [2, 2, 2]:
        raise SystemExit("A metaderm dataset gave a wrong task inside learn2learn's MetaDataset.")
    if not max(gaps.values()) < TOLERANCE:
        raise SystemExit(f"metaderm and the peers disagree: {gaps}")
    return gaps
