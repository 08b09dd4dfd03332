"""What each flaw of the published protocol adds to the accuracy on ISIC 2018.

    python benchmarks/accuracy/flaws.py RUNS [--data FOLDER] [--episodes 60]

RUNS is the --out folder of `metaderm reproduce mahajan2020`, whose first seed's p4m models are used.
Query-batch statistics and redrawn shots leak test information, so they exist only here.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import metaderm
from metaderm.backbones.encoder import as_images
from metaderm.compute import Compute
from metaderm.episodes.protocols import pools
from metaderm.learners.task import Task
from metaderm.progress import progress
from metaderm.reports.tables import as_text
from metaderm.results.exhibits import Table
from metaderm.scoring.intervals import uncertainty
from metaderm.scoring.value import Value
from metaderm.training.adapt import Adaptation, norm_layers, run

# The test-time training of the first author's public code: 50 steps of Adam on batches of 5.
AUTHORS = Adaptation(50, 5, "adam", 1e-3, adapt_norm="support", adapt_layers="all")
VARIANTS = ("honest", "query-batch statistics", "redrawn shots", "both")


def gain(values):
    return Value.within(values.mean(), uncertainty(values).half_width, unit="points")


def shared_lesions(dataset, record, out, episodes):
    """Images drawn at random against lesions kept apart, with the same model and 15 queries a class."""
    options = {
        "learner": record.learner,
        "backbone": record.backbone,
        "settings": record.settings,
        "out": out,
    }
    options |= {"preset": record.preset, "seed": record.seed, "queries": 15, "episodes": episodes}
    strict, imagewise = (
        metaderm.bench(dataset, protocol=name, **options)[:3] for name in ("strict", "imagewise")
    )
    rows = []
    for apart, mixed in zip(strict, imagewise, strict=True):
        width = np.hypot(apart.accuracy_interval.episodes, mixed.accuracy_interval.episodes)
        added = Value.within(mixed.accuracy - apart.accuracy, width, unit="points")
        rows.append([apart.shots, Value(value=apart.accuracy), Value(value=mixed.accuracy), added])
    return Table(
        title=f"Shared lesions ({record.learner})",
        columns=["shots", "strict", "imagewise", "gain"],
        rows=rows,
    )


def unbalanced_accuracy(records):
    rows = []
    for shots in (1, 3, 5):
        alike = [record for record in records if record.shots == shots]
        plain, balanced, majority = np.mean(
            [(r.plain_accuracy, r.balanced_accuracy, r.majority_rate) for r in alike], 0
        )
        shares = [Value(value=share) for share in (balanced, plain, majority)]
        rows.append([shots, *shares, Value(value=plain - balanced, unit="points")])
    columns = ["shots", "mean recall", "plain", "always the larger class", "gain"]
    return Table(title="Unbalanced accuracy (mean of all cells and seeds)", columns=columns, rows=rows)


def leaks(dataset, record, count):
    """[episodes, variants] plain accuracies."""
    model = record.open_model(device="cpu")
    model.learner = replace(model.learner, adaptation=AUTHORS)
    episodes = metaderm.sample_episodes(dataset, record.sampling, count)
    parts = pools(dataset, episodes.tested, episodes.names, record.protocol, record.episode_seed)[0]
    pixels = dataset.pixels(model.encoder.backbone.size)

    def episode(number):
        rng, network, real = (
            np.random.default_rng(number),
            model.network(2),
            episodes.query[number] >= 0,
        )
        support, query = (
            episodes.support[number].ravel(),
            as_images(pixels[episodes.query[number, real]])[None],
        )
        draws = AUTHORS.adapt_steps * AUTHORS.adapt_batch // 2
        classes = np.tile(episodes.classes[number], draws)
        redrawn = parts.pick(
            parts.starts[classes] + rng.integers(parts.sizes[classes]), rng.random(len(classes))
        )
        scores = []
        for rows in (support, redrawn):
            labels = torch.arange(len(rows)) % 2
            state = model.adapt(Task(as_images(pixels[rows])[None], labels, query, 2), network)
            for from_queries in (False, True):
                for layer in norm_layers(network).values():
                    layer.train(from_queries)
                with torch.no_grad():
                    answers = run(network, state, query)[0].argmax(1).numpy()
                scores.append((answers == episodes.target[number, real]).mean())
            network.eval()
        bar.update()
        return scores

    with Compute().workers(count) as spread, progress(f"{record.shots}-shot", count) as bar:
        return np.array(list(spread(episode, range(count))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--data")
    parser.add_argument("--episodes", type=int, default=60)
    parser.add_argument("--lesion-episodes", type=int, default=4000, help="for the shared lesions")
    arguments = parser.parse_args()
    dataset, out = metaderm.load_dataset("isic2018", arguments.data), arguments.runs
    records = [metaderm.read_record(path) for path in (out / "records").glob("isic2018-*.json")]
    records = [record for record in records if record.protocol == "mahajan2020" and not record.is_floor]
    seed = min(record.seed for record in records)
    first = {(r.learner, r.shots): r for r in records if (r.backbone, r.seed) == ("p4m", seed)}
    rows = []
    for shots in (1, 5):
        scores = leaks(dataset, first["reptile-paper", shots], arguments.episodes)
        usual = np.mean(first["reptile-paper", shots].episode_accuracy[: arguments.episodes])
        gains = [gain(scores[:, variant] - scores[:, 0]) for variant in (1, 2, 3)]
        rows.append([shots, Value(value=usual), Value(value=scores[:, 0].mean()), *gains])
    leaked = Table(
        title="Leaks (reptile-paper, 50 steps of Adam)",
        columns=["shots", "our adaptation", *VARIANTS],
        rows=rows,
    )
    print(f"{dataset.title}. Percent; ± is the 95% interval over episodes.")
    shared = shared_lesions(dataset, first["protonet-paper", 1], out, arguments.lesion_episodes)
    for table in (shared, unbalanced_accuracy(records), leaked):
        print(f"\n{as_text(table)}")


if __name__ == "__main__":
    main()
