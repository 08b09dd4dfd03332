"""Checks that the learners really learn, on Omniglot, where published figures exist.

    python benchmarks/accuracy/omniglot.py DATA/omniglot28.npz

The file has MedMNIST's layout, with Vinyals' disjoint characters as its parts. The settings follow the
papers' but for fewer steps, and for ProtoNet's optimiser. Colours, crops and contrast do not suit drawings.
"""

import argparse

import numpy as np

import metaderm
from metaderm.config.settings import single
from metaderm.reports.tables import aligned

# 1 and 5 shots, as the authors' repositories give them. Reptile's are inductive, after 100,000 steps.
PUBLISHED = {"protonet": (98.8, 99.7), "reptile": (95.39, 98.90)}
NETWORK = {"size": 28, "filters": [64] * 4}
NO_AUGMENTATION = {"rotation": 0, "scale": 0, "shift": 0, "flip": False, "jitter": 0}
PROTONET = {"steps": 1000, "optimizer": "muon", "train_ways": 40, "train_shots": 1, "train_queries": 3}
REPTILE = {
    **{"steps": 2500, "tasks": 4, "train_shots": 10, "inner_steps": 5, "inner_batch": 10, "inner_lr": 1e-3},
    **{"adapt_steps": 50, "adapt_batch": 5, "adapt_optimizer": "adam", "adapt_lr": 1e-3},
}
RUNS = {
    "protonet": ("protonet-paper", PROTONET, 2000),
    "reptile": ("reptile-paper", REPTILE, 200),
    "fine-tuning from random weights": ("reptile-paper", REPTILE | {"steps": 0}, 200),
}


def omniglot(path: str) -> metaderm.Dataset:
    """Each quarter turn of a training character is a class of its own, as in both papers."""
    with np.load(path) as file:
        train, test = file["train_images"], file["test_images"]
        turned = [f"{label}/{turn}" for turn in range(4) for label in file["train_labels"].ravel()]
        tested = [str(label) for label in file["test_labels"].ravel()]
    images = np.concatenate([*(np.rot90(train, turn, (1, 2)) for turn in range(4)), test])
    return metaderm.Dataset.from_arrays(
        images, turned + tested, name="omniglot", head=sorted(set(turned)), tail=sorted(set(tested))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--out", default="runs/omniglot")
    parser.add_argument("--episodes", type=int, help="for every learner")
    parser.add_argument("--set", action="append", metavar="NAME=VALUE", help="for every learner")
    parser.add_argument("--only", choices=RUNS, help="run one row of the table")
    arguments = parser.parse_args()
    dataset = omniglot(arguments.file)
    rows = [["5-way accuracy", "1 shot", "5 shots", "published", "episodes", "training"]]
    for name, (learner, settings, episodes) in RUNS.items():
        if arguments.only not in (None, name):
            continue
        episodes, settings = arguments.episodes or episodes, settings | single(arguments.set)
        one, five, *_ = metaderm.bench(
            dataset, learner=learner, backbone="plain", ways=5, shots=(1, 5), protocol="imagewise",
            episodes=episodes, settings=NETWORK | NO_AUGMENTATION | settings, out=arguments.out,
        )  # fmt: skip
        scores = [f"{100 * r.accuracy:.1f} ± {100 * r.accuracy_interval.groups:.1f}" for r in (one, five)]
        published = ", ".join(map(str, PUBLISHED.get(name, ())))
        rows.append([name, *scores, published, str(episodes), f"{one.train_seconds / 60:.1f} min"])
    print(aligned(rows))


if __name__ == "__main__":
    main()
