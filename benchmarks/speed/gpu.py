"""Checks a GPU against the CPU, and times training and fine-tuning on it beside e2cnn's layers.

    python benchmarks/speed/gpu.py [--device cuda] [--data IMAGES.npz] [--seconds 15]

It needs no download and no environment for the peers. The images are generated, unless --data names an array
in MedMNIST's layout. Each timing repeats for --seconds, so the whole ends within ten minutes.
"""

import argparse
import copy
import sys
import time
import warnings
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from peers import network as peer
from torch import nn

from metaderm import Task, load_dataset
from metaderm.backbones.encoder import as_images
from metaderm.backbones.space import Space
from metaderm.compute import Compute, local_compute, seeded
from metaderm.config.settings import preset_settings, single
from metaderm.episodes.balanced import reference_rows
from metaderm.learners.method import resolve_method
from metaderm.precision import float32_kernels, training_precision
from metaderm.reports.tables import aligned
from metaderm.runs.bench import LEARNERS
from metaderm.training.batches import Batches, training_set
from metaderm.training.loop import train

IMAGES, SHOTS, QUERIES, MOST_EPISODES = 200, 5, 15, 64
TRAINING = {"steps": 20}
# Both sides fine-tune alike: the paper's 50 steps of Adam would outlast the timing.
FINE_TUNING = {"adapt_layers": "all", "adapt_steps": 5, "adapt_batch": 2 * SHOTS, "adapt_optimizer": "sgd"}
FINE_TUNING |= {"head_start": "prototypes"}
LIMITS = {"embeddings": 1e-4, "probabilities": 1e-2, "float32 loss": 1e-2, "bfloat16 loss": 1e-1}


class Case:
    """One learner with initial weights, and the images for it."""

    def __init__(self, dataset, learner, preset, settings):
        method = resolve_method(learner, "p4m", preset_settings(preset), [TRAINING, FINE_TUNING, settings])
        rows = reference_rows(dataset, np.arange(len(dataset)), IMAGES)
        self.method, self.recipe = method, method.learner.recipe
        self.pixels = dataset.pixels(method.backbone.size, rows)
        self.labels = dataset.table["label"].iloc[rows].factorize()[0]
        encoder = method.encoder()
        with seeded(0):
            self.model = method.model(encoder, width := len(encoder.probe()), self.labels.max() + 1)
        self.model.space = Space(method.learner.features, width)

    def data(self, compute):
        return training_set(self.pixels, self.labels, np.arange(len(self.labels)), compute)

    def images(self, episodes, device):
        """The support and the queries [episodes, N, 3, size, size] of two classes, which alternate."""
        rng, shape = np.random.default_rng(0), (episodes, SHOTS + QUERIES)
        rows = np.stack([rng.choice(np.flatnonzero(self.labels == way), shape) for way in (0, 1)], 2)
        return as_images(self.pixels[rows.reshape(episodes, -1)], device).split([2 * SHOTS, 2 * QUERIES], 1)

    def probabilities(self, model, support, query):
        if "images" not in model.needs:
            with torch.no_grad():
                support, query = (
                    model.space(model.encoder(side.flatten(0, 1))).unflatten(0, side.shape[:2])
                    for side in (support, query)
                )
        labels = torch.arange(2, device=support.device).repeat(SHOTS)
        return model.logits(Task(support, labels, query, 2)).softmax(2).cpu()

    def loss(self, compute):
        """Of one training batch. Its gradients are computed too, and have to be finite."""
        model, rng = copy.deepcopy(self.model).to(compute.device).train(), np.random.default_rng(0)
        with training_precision(compute.precision):
            batches = Batches(self.data(compute), self.recipe.augmentation, rng)
            loss, gradients = self.recipe.gradients(model, batches)
        return loss.item() if all(gradient.isfinite().all() for gradient in gradients) else np.nan


def gaps(case, device):
    """How far the device's results are from the CPU's. Those of embeddings and losses are relative."""
    train(case.model, replace(case.recipe, steps=3), case.data(Compute()), 0, Compute())
    with torch.no_grad():
        embeddings = case.model.encoder(images := as_images(case.pixels[:]))
        case.model.space.fit(embeddings, torch.as_tensor(case.labels), case.method.learner.ridge)
        moved = copy.deepcopy(case.model).to(device)
        found = {"embeddings": F.mse_loss(moved.encoder(images.to(device)).cpu(), embeddings).sqrt().item()}
    found["embeddings"] /= embeddings.std().item()
    alone = [
        case.probabilities(case.model, s[None], q[None]) for s, q in zip(*case.images(3, "cpu"), strict=True)
    ]
    together = case.probabilities(moved, *case.images(3, device))
    found["probabilities"] = (together - torch.cat(alone)).abs().max().item()
    loss = case.loss(Compute())
    return found | {
        f"{p} loss": abs(case.loss(Compute(device, p)) / loss - 1) for p in ("float32", "bfloat16")
    }


def mean_seconds(run, device, seconds):
    """Of one call, after a first that sets up the kernels."""
    ends = []
    while len(ends) < 2 or ends[-1] - ends[0] < seconds:
        run()
        torch.ones(1, device=device).item()  # waits for the device's work
        ends.append(time.perf_counter())
    return np.diff(ends).mean()


def training_sides(case, theirs, compute):
    ours, recipe, data = copy.deepcopy(case.model), case.recipe, case.data(compute)
    batches = Batches(data, recipe.augmentation, np.random.default_rng(0))
    stream = iter(lambda: batches.labelled(recipe.tasks * recipe.batch, recipe.copies), None)
    theirs = copy.deepcopy(theirs.train())
    theirs.forward = torch.autocast(compute.kind, torch.bfloat16, compute.precision == "bfloat16")(
        theirs.forward
    )
    return (
        lambda: train(ours, recipe, data, 0, compute),
        lambda: peer.learn_classes(theirs, recipe, stream, data.classes),
    )


def adapting_sides(case, theirs, compute):
    """Also returns the number of episodes: as many as ours adapts at once."""
    ours = copy.deepcopy(case.model).to(compute.device)
    episodes = min(ours.episodes_at_once(compute, 0, 2 * SHOTS), MOST_EPISODES)
    support, query = case.images(episodes, compute.device)
    ways, targets = torch.arange(2, device=compute.device).repeat(SHOTS), torch.arange(2).repeat(QUERIES)
    tasks = [(shots, ways, queries, targets) for shots, queries in zip(support, query, strict=True)]
    return episodes, (
        lambda: case.probabilities(ours, support, query),
        lambda: peer.score_adapted(nn.Sequential(theirs, ours.space), case.method.learner, tasks),
    )


def timings(case, preset, compute, seconds):
    """Yields rows of the table. The peer has TF32 off too."""
    theirs = peer.Network(case.method.backbone, as_images(case.pixels[:2])).to(compute.device)
    jobs = {
        f"step-{preset}, {precision}": (
            case.recipe.steps,
            training_sides(case, theirs, replace(compute, precision=precision)),
        )
        for precision in dict.fromkeys(["float32", compute.precision])
    }
    jobs[f"adapt-{preset}"] = adapting_sides(case, theirs, compute)
    for name, (count, sides) in jobs.items():
        with float32_kernels(torch.device(compute.device)):
            times = [mean_seconds(side, compute.device, seconds) / count for side in sides]
        yield [name, *(f"{1000 * each:.1f}" for each in times), f"{times[1] / times[0]:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--data", help="real images, as an .npz file in MedMNIST's layout")
    parser.add_argument("--seconds", type=float, default=15, help="for each side of each timing")
    parser.add_argument("--set", action="append", metavar="NAME=VALUE", default=[], help="for every learner")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "indexing with dtype torch.uint8")  # in e2cnn
    compute, settings = local_compute(arguments.device), single(arguments.set)
    dataset = load_dataset("medmnist", arguments.data) if arguments.data else load_dataset("demo")
    card = torch.cuda.get_device_name(compute.device) if compute.kind == "cuda" else compute.device
    print(f"{card}, torch {torch.__version__}, {dataset.title}")

    found = {name: gaps(Case(dataset, name, "standard", settings), compute.device) for name in LEARNERS}
    rows = [
        [name, *(f"{gap:.0e}" for gap in each.values())] for name, each in (found | {"limit": LIMITS}).items()
    ]
    print(aligned([["gap to the CPU", *LIMITS], *rows]), flush=True)

    rows = [["a step or an episode", "ours, ms", "peer, ms", "ratio"]]
    for preset in ("standard", "paper"):
        rows += timings(Case(dataset, "finetune", preset, settings), preset, compute, arguments.seconds)
    print(aligned(rows))
    if not all(gap <= LIMITS[name] for each in found.values() for name, gap in each.items()):
        sys.exit(f"{card} and the CPU disagree by more than the limits.")


if __name__ == "__main__":
    main()
