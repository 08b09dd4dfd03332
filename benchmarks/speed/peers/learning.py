"""The jobs that train or adapt `p4m`, against learn2learn with e2cnn."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.speed.peers import peer
from benchmarks.speed.peers.network import Network, score_adapted
from benchmarks.speed.peers.work import CPU, SHOTS, Outcome, Sides, timed
from metaderm.config.settings import assignment, preset_settings
from metaderm.episodes.balanced import reference_rows
from metaderm.learners.method import resolve_method
from metaderm.learners.supervised import Supervised
from metaderm.runs.bench import LEARNERS
from metaderm.runs.prepare import Preparation
from metaderm.store.cache import cache_root
from metaderm.training.batches import training_set
from metaderm.training.loop import train

SOONER = tomllib.loads(Path(__file__).with_name("sooner.toml").read_text())


def _peer_network(method, data):
    return Network(method.backbone, data.dataset.datasets[0])


def _peer_scores(work, network, space, learner, tail, count):
    adaptation = getattr(learner, "adaptation", None)
    whole = adaptation and adaptation.adapt_layers == "all"
    tail = tail if whole else peer.embedded(network, space, tail)
    suites = [peer.replayed(tail, episodes, work.fold.test) for episodes in work.suites(count)]
    if not adaptation:
        return [peer.score_prototypes(tasks) for tasks in suites]
    body = nn.Sequential(network, space) if whole else nn.Identity()
    return [score_adapted(body, learner, tasks) for tasks in suites]


@cache
def _peer_images(work, size):
    return [peer.in_memory(work.dataset, rows, size) for rows in (work.fold.train, work.fold.test)]


@cache
def _peer_standard(work, name, seed):
    """The peer trains and tests one learner, from decoded images. `bench` and `to-accuracy` share it."""
    method = resolve_method(name, layers=[work.settings])
    learner, (head, tail) = method.learner, _peer_images(work, method.backbone.size)

    def run(seed):
        torch.manual_seed(seed)
        random.seed(seed)
        network = _peer_network(method, head)
        peer.TRAINERS[learner.recipe.name](network, learner.recipe, head)
        references = reference_rows(work.dataset, work.fold.train, learner.reference_images)
        space = peer.fit_space(network, learner, head, np.searchsorted(work.fold.train, references))
        return _peer_scores(work, network, space, learner, tail, method.episodes)

    return timed(run)(seed)


def bench(work):
    """Ours is the whole command from a cold cache. The peer starts with its images decoded."""

    def ours(seed):
        with tempfile.TemporaryDirectory() as scratch:
            words = ["bench", "--dataset", work.dataset.name, "--data", work.folder, "--split", work.split]
            words += ["--out", scratch, "--json", "--device", "cpu", "--seed", str(seed)]
            words += [f"--set={assignment(*item)}" for item in work.settings.items()]
            environment = os.environ | {"METADERM_CACHE": scratch}
            output = subprocess.check_output([sys.executable, "-m", "metaderm", *words], env=environment)
        return [record["accuracy"] for record in json.loads(output) if record["learner"] in LEARNERS]

    def theirs(seed):
        seconds, accuracies = zip(*(_peer_standard(work, name, seed) for name in LEARNERS), strict=True)
        return Outcome(sum(seconds), [accuracy for each in accuracies for accuracy in each])

    return Sides(timed(ours), theirs)


def _forget_embeddings():
    shutil.rmtree(cache_root() / "embeddings", ignore_errors=True)


def to_accuracy(name, work):
    """Ours is `p4` with the settings of sooner.toml. Both sides start with their images decoded."""
    method, fold = resolve_method(name, "p4", layers=[SOONER, work.settings]), work.fold
    work.dataset.pixels(method.backbone.size, np.concatenate([fold.train, fold.test]))

    def ours(seed):
        _forget_embeddings()
        with tempfile.TemporaryDirectory() as scratch:
            model = Preparation(method, work.dataset, fold.train, fold.test[0], seed, CPU).model(
                Path(scratch)
            )
        return work.accuracies(model, method.episodes)

    return Sides(timed(ours), partial(_peer_standard, work, name))


def testing(name, episodes, work):
    """Both sides test one briefly trained network, with the same weights."""
    dataset, count, fold = work.dataset, work.sized(episodes), work.fold
    every_layer = {"adapt_layers": "all", "adapt_steps": 5, "adapt_lr": 1e-3}
    method = resolve_method(name, layers=[every_layer, {"filter_mean": 1}, work.settings])
    rows, size = reference_rows(dataset, fold.train, 400), method.backbone.size
    head, tail = peer.in_memory(dataset, rows, size), peer.in_memory(dataset, fold.test, size)
    network = _peer_network(method, head)
    peer.train_supervised(network, Supervised(steps=work.sized(30)), head)
    model = method.model(method.encoder(), network.width, len(head.labels))
    model.space = space = peer.fit_space(network, method.learner, head, range(len(rows)))
    network.copy_into(model.encoder)

    def ours(_):
        _forget_embeddings()
        return work.accuracies(model, count)

    steps = getattr(getattr(method.learner, "adaptation", None), "adapt_steps", None)
    images = len(fold.test) if steps is None else count * sum(30 + 2 * k * (1 + 3 * steps) for k in SHOTS)
    return Sides(
        timed(ours),
        timed(lambda _: _peer_scores(work, network, space, method.learner, tail, count)),
        images * model.encoder.cost()[1],
    )


def step(preset, steps, work):
    """Our time is that of the steps alone, without the one trial batch that comes before a training."""
    dataset, steps = work.dataset, work.sized(steps)
    method = resolve_method("finetune", "p4m", preset_settings(preset), [work.settings, {"steps": steps}])
    recipe, size = method.learner.recipe, method.backbone.size
    rows = reference_rows(dataset, work.fold.train, 200)
    labels = dataset.table["label"].iloc[rows].factorize()[0]
    data, head = (
        training_set(dataset.pixels(size, rows), labels, rows, CPU),
        peer.in_memory(dataset, rows, size),
    )
    theirs = _peer_network(method, head)
    ours = method.model(method.encoder(), theirs.width, data.classes)
    warm_up, images = replace(recipe, steps=1), recipe.tasks * recipe.batch * recipe.copies
    train(ours, warm_up, data, 0, CPU)
    peer.train_supervised(theirs, warm_up, head)
    return Sides(
        lambda seed: Outcome(train(ours, recipe, data, seed, CPU)[1], []),
        timed(lambda _: peer.train_supervised(theirs, recipe, head)),
        flops=3 * ours.encoder.cost()[1] * steps * images * recipe.augmentation.train_crop**2,
    )
