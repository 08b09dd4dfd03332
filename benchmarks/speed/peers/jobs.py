"""Each job sets up both sides and returns them as functions. A side returns its accuracies, if it has any."""

import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from easyfsl.datasets import FeaturesDataset
from easyfsl.methods import PrototypicalNetworks
from easyfsl.samplers import TaskSampler
from easyfsl.utils import evaluate
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from benchmarks.speed.peers import peer
from metaderm import Dataset, Sampling, load_dataset, sample_episodes
from metaderm.compute import Compute
from metaderm.config.settings import assignment, preset_settings
from metaderm.episodes.balanced import reference_rows
from metaderm.episodes.protocols import group_numbers
from metaderm.episodes.split import make_folds
from metaderm.learners.method import resolve_method
from metaderm.learners.protonet import ProtoNet
from metaderm.learners.solve import solve
from metaderm.learners.supervised import Supervised
from metaderm.runs.bench import LEARNERS
from metaderm.scoring.score import score_episodes
from metaderm.store.cache import cache_root, clear_cache
from metaderm.training.batches import training_set
from metaderm.training.loop import train

# 600x450 files then have about 250 kB, as ISIC's originals do. Entropy decoding grows with those bytes.
JPEG = {600: {"quality": 97, "subsampling": 0}, 1640: {"quality": 90}}
CPU, SHOTS = Compute(), (1, 3, 5)
# easyfsl passes an argument that torch has dropped.
torch.utils.data.Sampler.__init__ = lambda self, data_source=None: None


@dataclass(frozen=True)
class Work:
    """What every job gets. A tiny run only shows that the jobs still work."""

    dataset: Dataset
    folder: str
    tiny: bool

    @property
    def settings(self):
        return {"size": 16, "filters": [2, 2], "steps": 1, "episodes": 2} if self.tiny else {}

    def sized(self, count):
        return min(count, 4) if self.tiny else count


@dataclass(frozen=True)
class Sides:
    ours: Callable[[], list[float] | None]
    theirs: Callable[[], list[float] | None]
    flops: float = 0  # of direct convolutions, where they bound the job


def scored(dataset, episodes, batches):
    probabilities = np.empty((*episodes.query.shape, episodes.ways))
    for numbers, values in batches:
        probabilities[numbers] = values
    return score_episodes(episodes, probabilities, group_numbers(dataset), balanced=True).accuracy


def peer_scores(network, space, learner, dataset, data, rows, count):
    adaptation = getattr(learner, "adaptation", None)
    whole = adaptation and adaptation.adapt_layers == "all"
    data = data if whole else peer.embedded(network, space, data)
    suites = [peer.replayed(data, sample_episodes(dataset, Sampling(shots=k), count), rows) for k in SHOTS]
    if not adaptation:
        return [peer.score_prototypes(tasks) for tasks in suites]
    body = nn.Sequential(network, space) if whole else nn.Identity()
    return [peer.score_adapted(body, learner, tasks) for tasks in suites]


def bench(work):
    """Ours is the whole command from a cold cache. The peer starts with its images decoded.

    Each round has another training seed.
    """
    dataset, (fold,) = work.dataset, make_folds(work.dataset, "test", 2)
    methods = [resolve_method(name, layers=[work.settings]) for name in LEARNERS]
    head, tail = (peer.in_memory(dataset, rows, methods[0].backbone.size) for rows in (fold.train, fold.test))
    our_seeds, their_seeds = itertools.count(), itertools.count()

    def ours():
        with tempfile.TemporaryDirectory() as scratch:
            words = ["bench", "--dataset", "isic2018", "--data", work.folder, "--out", scratch, "--json"]
            words += ["--device", "cpu", "--seed", str(next(our_seeds))]
            words += [f"--set={assignment(*item)}" for item in work.settings.items()]
            environment = os.environ | {"METADERM_CACHE": scratch}
            output = subprocess.check_output([sys.executable, "-m", "metaderm", *words], env=environment)
        return [record["accuracy"] for record in json.loads(output) if record["learner"] in LEARNERS]

    def theirs():
        scores, seed = [], next(their_seeds)
        for method in methods:
            torch.manual_seed(seed)
            random.seed(seed)
            learner, network = method.learner, peer.Network(method.backbone, head)
            peer.TRAINERS[learner.recipe.name](network, learner.recipe, head)
            references = reference_rows(dataset, fold.train, learner.reference_images)
            space = peer.fit_space(network, learner, head, np.searchsorted(fold.train, references))
            scores += peer_scores(network, space, learner, dataset, tail, fold.test, method.episodes)
        return scores

    return Sides(ours, theirs)


def _testing(work, name, episodes):
    """Both sides test one briefly trained network, with the same weights."""
    dataset, count, (fold,) = work.dataset, work.sized(episodes), make_folds(work.dataset, "test", 2)
    every_layer = {"adapt_layers": "all", "adapt_steps": 5, "adapt_lr": 1e-3}
    method = resolve_method(name, layers=[every_layer, {"filter_mean": 1}, work.settings])
    rows, size = reference_rows(dataset, fold.train, 400), method.backbone.size
    head, tail = peer.in_memory(dataset, rows, size), peer.in_memory(dataset, fold.test, size)
    network, encoder = peer.Network(method.backbone, head), new_encoder(method)
    peer.train_supervised(network, Supervised(steps=work.sized(30)), head)
    space = peer.fit_space(network, method.learner, head, range(len(rows)))
    network.copy_into(encoder)

    def ours():
        shutil.rmtree(cache_root() / "embeddings", ignore_errors=True)
        prepared, embedder = (
            Prepared(method.learner, space, encoder, {}),
            Embedder(method, CPU, encoder),
        )
        suites = [sample_episodes(dataset, Sampling(shots=k), count) for k in SHOTS]
        return [scored(dataset, own, solve(prepared, embedder, dataset, own, fold.test)) for own in suites]

    steps = getattr(getattr(method.learner, "adaptation", None), "adapt_steps", None)
    images = len(fold.test) if steps is None else count * sum(30 + 2 * k * (1 + 3 * steps) for k in SHOTS)
    return Sides(
        ours,
        lambda: peer_scores(network, space, method.learner, dataset, tail, fold.test, count),
        images * encoder.cost()[1],
    )


def adapt(work):
    return _testing(work, "finetune", 16)


def protonet(work):
    return _testing(work, "protonet", 600)


def _step(work, preset, steps):
    dataset, steps = work.dataset, work.sized(steps)
    method = resolve_method("finetune", "p4m", preset_settings(preset), [work.settings, {"steps": steps}])
    recipe, size = method.learner.recipe, method.backbone.size
    rows = reference_rows(dataset, make_folds(dataset, "test", 2)[0].train, 200)
    labels = dataset.table["label"].iloc[rows].factorize()[0]
    data, head = (
        training_set(dataset.pixels(size, rows), labels, rows, CPU),
        peer.in_memory(dataset, rows, size),
    )
    ours, theirs = recipe.network(new_encoder(method), data.classes), peer.Network(method.backbone, head)
    images = recipe.tasks * recipe.batch * recipe.copies
    sides = Sides(
        lambda: train(ours, recipe, data, 0, CPU) and None,
        lambda: peer.train_supervised(theirs, recipe, head),
        flops=3 * ours.encoder.cost()[1] * steps * images * recipe.augmentation.train_crop**2,
    )
    warm_up = replace(recipe, steps=1)
    train(ours, warm_up, data, 0, CPU)
    peer.train_supervised(theirs, warm_up, head)
    return sides


def step_standard(work):
    return _step(work, "standard", 40)


def step_paper(work):
    return _step(work, "paper", 2)


def score(work):
    """10,000 2-way 5-shot episodes of 512 random features. easyfsl gives only their accuracy."""
    dataset, count = work.dataset, work.sized(10_000)
    rows, rng = make_folds(dataset, "test", 2)[0].test, np.random.default_rng(0)
    labels = dataset.table["label"].factorize()[0]
    features = (
        torch.tensor(rng.normal(size=(len(dataset), 512)) + rng.normal(size=(7, 512))[labels] / 7).float()
        / 16
    )
    theirs = FeaturesDataset(labels[rows].tolist(), features[rows], list(dataset.classes))

    def ours():
        episodes = sample_episodes(dataset, Sampling(), count)
        return [scored(dataset, episodes, solve_by_head(ProtoNet(), features, episodes, CPU))]

    def easyfsl():
        sampler = TaskSampler(theirs, n_way=2, n_shot=5, n_query=15, n_tasks=count)
        loader = DataLoader(theirs, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn)
        return [evaluate(PrototypicalNetworks(), loader, device="cpu", use_tqdm=False)]

    return Sides(ours, easyfsl)


def _decode(work, width, height, count):
    """JPEGs of this size, made from the dataset's images with grain added for a camera's detail."""
    root, rng = Path(tempfile.mkdtemp(dir=cache_root())), np.random.default_rng(0)
    grain = rng.integers(-7, 8, (height, width, 3))
    for number, name in enumerate(work.dataset.table["image"][: work.sized(count)]):
        pixels = np.asarray(
            Image.open(next(Path(work.folder).glob(name))).resize((width, height), Image.BICUBIC)
        )
        (root / str(number % 4)).mkdir(exist_ok=True)
        Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)).save(
            root / str(number % 4) / f"{number}.jpg", **JPEG[width]
        )

    def ours():
        clear_cache()
        load_dataset("custom", root, copies="ignore").pixels(64)[:]

    def theirs():
        images = ImageFolder(root, v2.Compose([v2.Resize((64, 64)), v2.PILToTensor()]))
        torch.cat([batch for batch, _ in DataLoader(images, 32, num_workers=2)])

    return Sides(ours, theirs)


JOBS = {
    "step-standard": step_standard,
    "step-paper": step_paper,
    "adapt": adapt,
    "protonet": protonet,
    "score": score,
    "decode 600x450": lambda work: _decode(work, 600, 450, 1500),
    "decode 1640x1130": lambda work: _decode(work, 1640, 1130, 300),
    "bench": bench,
}
