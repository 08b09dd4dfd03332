"""Checks of `train checklist` that are too long for the tests, or need the real tables.

python benchmarks/accuracy/checklist.py speed          the grouped columns against loops over tasks
python benchmarks/accuracy/checklist.py rule META.csv  the 7-point rule on Derm7pt's table
python benchmarks/accuracy/checklist.py gates          sharing between generated tasks
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scipy import stats

from metaderm import Dataset, train_checklist
from metaderm.config.settings import single
from metaderm.data.tables.files import read_table
from metaderm.models.checklist.columns import choose_columns
from metaderm.models.checklist.network import gated_network
from metaderm.models.checklist.recipe import focal_loss
from metaderm.models.checklist.seven_point import CRITERIA, seven_point_score
from metaderm.results.exhibits import HeatMap
from metaderm.runs.executors.allocator import keep_freed_memory
from metaderm.training.network import Network

CLASSES = [5, *(len(criterion.classes) for criterion in CRITERIA.values())]


def looped(network: Network, images: torch.Tensor, gate_weights: bool) -> torch.Tensor:
    """The same logits, one task at a time. The paper gates the features; gating the weights is faster."""
    encoder, count = network.encoder.network, len(CLASSES)
    maps = [encoder.standardized(images)] * count
    for conv, reading in zip(encoder.convs, encoder.readings, strict=True):
        norm, features = reading.norm, []
        each = conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.weight, norm.bias
        for column, weight, bias, *normal in zip(maps, *(one.chunk(count) for one in each), strict=True):
            pooled = F.max_pool2d(
                F.conv2d(column, weight, bias, conv.stride, conv.padding), 2, ceil_mode=True
            )
            features.append(F.batch_norm(pooled.relu(), *normal, training=True))
        shared, gates = torch.cat(features, 1), reading.gates().flatten(1)[..., None, None]
        weights, biases = reading.conv.weight.chunk(count), reading.conv.bias.chunk(count)
        maps = [
            F.conv2d(*((shared, gate * weight) if gate_weights else (gate * shared, weight)), bias).relu_()
            for gate, weight, bias in zip(gates, weights, biases, strict=True)
        ]
    return network.classifier(torch.cat([column.mean((2, 3)) for column in maps], 1))


def speed(sizes: list[int], repeats: int) -> None:
    """Forward, loss and backward on Derm7pt's 8 tasks and a batch of 144, the three ways taking turns."""
    keep_freed_memory()
    torch.manual_seed(0)
    network = gated_network(CLASSES, 64, dropout=0)
    targets = torch.stack([torch.randint(count, (6 * sum(CLASSES),)) for count in CLASSES], 1)
    ways = {
        "grouped": network,
        "loop, gating features": lambda images: looped(network, images, False),
        "loop, gating weights": lambda images: looped(network, images, True),
    }
    for size in sizes:
        images, seconds, losses = torch.rand(len(targets), 3, size, size), {name: [] for name in ways}, []
        for _ in range(1 + repeats):
            for name, way in ways.items():
                started = time.perf_counter()
                loss = focal_loss(way(images), targets, 2)
                torch.autograd.grad(loss, list(network.parameters()))
                seconds[name].append(time.perf_counter() - started)
                losses.append(loss.item())
        np.testing.assert_allclose(losses, losses[0], rtol=1e-4)
        medians = {name: np.median(times[1:]) for name, times in seconds.items()}
        for name, median in medians.items():
            ratio = median / medians["grouped"]
            print(
                f"{size} px, {torch.get_num_threads()} threads, {name}: {1e3 * median:.0f} ms, {ratio:.2f}x"
            )


def rule(path: Path) -> None:
    meta = read_table(path, ("diagnosis", "derm", "seven_point_score", *CRITERIA))
    table = meta.rename(columns={"diagnosis": "label", "derm": "image"})
    diagnosis, *criteria = choose_columns(Dataset("derm7pt", table, (), (), ""), None, "")
    scores = seven_point_score({column.name: column.targets(table) for column in criteria})
    right = scores == meta["seven_point_score"].astype(int)
    print(f"The rule gives seven_point_score on {right.sum():,} of {len(meta):,} rows.")
    print(dict(zip(diagnosis.classes, np.bincount(diagnosis.targets(table)).tolist(), strict=True)))
    raise SystemExit(not right.all())


def paired_tasks(seed: int, divisions: list[int], count: int, side: int = 32) -> Dataset:
    """Noisy images with two independent factors, each of which two tasks divide in different ways."""
    rng = np.random.default_rng(seed)
    angle, hue = rng.uniform(0, 1, (2, count, 1, 1))
    y, x = np.mgrid[:side, :side]
    along = x * np.cos(np.pi * angle) + y * np.sin(np.pi * angle)
    waves = np.sin(0.7 * along + rng.uniform(0, 2 * np.pi, (count, 1, 1)))
    centre = rng.uniform(6, side - 6, (2, count, 1, 1))
    spot = np.exp(-((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / 32)
    colour = np.cos(2 * np.pi * (hue[..., None] + np.arange(3) / 3))
    images = 0.5 + 0.05 * waves[..., None] + 0.15 * spot[..., None] * colour
    images += rng.normal(0, 0.1, images.shape)
    labels = {
        f"{name}_{classes}": ((factor.ravel() + 0.1 * classes) % 1 * classes).astype(int).astype(str)
        for name, factor in (("angle", angle), ("hue", hue))
        for classes in divisions
    }
    dataset = Dataset.from_arrays(images.clip(0, 1), next(iter(labels.values())), np.arange(count))
    return replace(dataset, table=dataset.table.assign(**labels))


def gates(seeds: list[int], divisions: list[int], images: int, settings: dict) -> None:
    names = [f"{factor}_{classes}" for factor in ("angle", "hue") for classes in divisions]
    family = np.arange(4) // 2
    unrelated = family[:, None] != family
    related, found = ~unrelated & ~np.eye(4, dtype=bool), []
    chosen = {"size": 32, "steps": 1000, "per_label": 2, "duplicates": "none"}
    # Turning or recolouring an image would change its labels.
    chosen |= {"rotation": 0, "scale": 0, "shift": 0, "flip": False, "jitter": 0} | settings
    for seed in seeds:
        dataset = paired_tasks(seed, divisions, images)
        with tempfile.TemporaryDirectory() as out:
            study = train_checklist(dataset, tasks=names, settings=chosen, seed=seed, out=out)
        maps = np.array([exhibit.values for exhibit in study.exhibits if isinstance(exhibit, HeatMap)])
        found.append([maps[:, pairs].mean(1) for pairs in (related, unrelated)])
        recalls = ", ".join(f"{100 * study.values[f'{name} recall'].value:.0f}" for name in names)
        print(f"seed {seed}: related, unrelated {np.mean(found[-1], 1).round(2)}; recalls {recalls}")
    fractions = 100 * np.concatenate([found, np.mean(found, 2, keepdims=True)], 2)
    print("block | related | unrelated | difference, with its 95% interval over seeds")
    for block, (near, far) in zip([1, 2, 3, 4, "all"], fractions.T, strict=True):
        half = stats.t.ppf(0.975, len(seeds) - 1) * stats.sem(near - far)
        print(f"{block} | {near.mean():.0f} | {far.mean():.0f} | {(near - far).mean():+.0f} ± {half:.0f}")
    print(f"Related pairs share more, over all blocks, with {(np.diff(fractions[..., -1]) < 0).sum()} seeds.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    timing = commands.add_parser("speed")
    timing.add_argument("--sizes", type=int, nargs="+", default=[64, 256])
    timing.add_argument("--repeats", type=int, default=7)
    commands.add_parser("rule").add_argument("meta", type=Path)
    sharing = commands.add_parser("gates")
    sharing.add_argument("--seeds", type=int, nargs="+", default=list(range(8)))
    sharing.add_argument("--classes", type=int, nargs=2, default=[7, 8], help="of a factor's two tasks")
    sharing.add_argument("--images", type=int, default=3000)
    sharing.add_argument("--set", action="append", metavar="NAME=VALUE")
    arguments = parser.parse_args()
    if arguments.command == "speed":
        speed(arguments.sizes, arguments.repeats)
    elif arguments.command == "rule":
        rule(arguments.meta)
    else:
        gates(arguments.seeds, arguments.classes, arguments.images, dict(single(arguments.set)))


if __name__ == "__main__":
    main()
