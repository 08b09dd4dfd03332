"""The figures of docs/measurements/predict.md: accuracy, calibration, and the candidates' coverage.

    python benchmarks/accuracy/candidates.py [--split validation] [--datasets isic2018 milk10k]

`default` is `predict` without a model, and `best` is a run of `bench` as its --model. `reference` is whitened
by the head images that `best` reads, without their labels. Accuracy is over all the episodes of `bench`. For
the rest, each of the first --draws episodes is one user's support set, and goes through `predict`.
The unknown diseases are the tested classes that an episode lacks.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import metaderm
from metaderm.backbones.embed import embeddings
from metaderm.compute import Compute
from metaderm.config.settings import single
from metaderm.data.dataset import Dataset
from metaderm.data.images.plain_frames import SIDE, plain_shares
from metaderm.episodes.balanced import reference_rows
from metaderm.episodes.suite import Episodes
from metaderm.learners.few_shot import FewShotModel
from metaderm.learners.solve import solve
from metaderm.learners.stored import without_head
from metaderm.learners.support import Support
from metaderm.predict.answers import Answerer
from metaderm.predict.contents import contents_of
from metaderm.predict.left_out import leave_out
from metaderm.predict.whitening import whiten
from metaderm.reports.tables import aligned
from metaderm.scoring.metrics import calibration_error

MODELS = ("default", "reference", "best")
UNKNOWN = 15  # images in each episode
COLUMNS = ["accuracy", "calibration error", "leave-one-out", "coverage", "size", "empty", "sure"]
COLUMNS += ["right if sure", "unknown: sure", "unknown: empty", "unlike"]


def accuracy(model: FewShotModel, dataset: Dataset, episodes: Episodes) -> float:
    """As in a record, the classes of an episode weigh the same."""
    answers = np.zeros_like(episodes.target)
    for numbers, probabilities in solve(model, dataset, episodes, Compute("cpu")):
        answers[numbers] = probabilities.argmax(-1)
    members = episodes.target[..., None] == np.arange(episodes.ways)
    return float(((members & (answers == episodes.target)[..., None]).sum(1) / members.sum(1)).mean())


def measured(model: FewShotModel, dataset: Dataset, episodes: Episodes, draws: int) -> list[str]:
    rows, rng = episodes.rows, np.random.default_rng(0)
    vectors, labels = embeddings(model.encoder, dataset, rows), dataset.table["label"].to_numpy(object)[rows]
    pixels = dataset.pixels(model.encoder.backbone.size, rows)[:]
    pixels = np.array([Image.fromarray(x).resize((SIDE, SIDE), Image.Resampling.BOX) for x in pixels])
    known, truths, unknown, left_out = [], [], [], []
    for shots, queries in zip(episodes.support[:draws], episodes.query, strict=False):
        shots, queries = np.searchsorted(rows, shots.ravel()), np.searchsorted(rows, queries[queries >= 0])
        features = {"embeddings": vectors[shots]}
        names, groups = list(map(str, shots)), np.arange(len(shots))
        support = Support(
            names, list(labels[shots]), groups, features, plain_shares(pixels[shots])
        ).in_turns()
        leave_out(fitted := model.fit(support), support, with_temperature=True)
        others = rng.permutation(np.flatnonzero(~np.isin(labels, labels[shots])))[:UNKNOWN]
        asked = np.append(queries, others)
        answers = Answerer(fitted)(
            [[Path()]] * len(asked),
            pixels[asked],
            np.arange(len(asked)),
            {"embeddings": vectors[asked]},
            vectors[asked],
        )
        known, unknown = known + answers[: len(queries)], unknown + answers[len(queries) :]
        truths += list(labels[queries])
        left_out += [example.answer == example.label for example in contents_of(fitted).left_out]
    pairs = list(zip(known, truths, strict=True))
    probabilities = np.array([list(answer.probabilities.values()) for answer in known])
    targets = np.array([list(answer.probabilities).index(truth) for answer, truth in pairs])

    def percent(values: list) -> str:
        return f"{100 * np.mean(values):.1f}" if values else "-"

    return [
        f"{100 * accuracy(model, dataset, episodes):.1f}",
        f"{calibration_error(probabilities[None], targets[None]):.3f}",
        percent(left_out),
        percent([truth in answer.candidates for answer, truth in pairs]),
        f"{np.mean([len(answer.candidates) for answer in known]):.2f}",
        percent([not answer.candidates for answer in known]),
        percent([not answer.unsure for answer in known]),
        percent([answer.label == truth for answer, truth in pairs if not answer.unsure]),
        percent([not answer.unsure for answer in unknown]),
        percent([not answer.candidates for answer in unknown]),
        percent([answer.unlike for answer in known]),
    ]


def model_of(name: str, dataset: Dataset, episodes: Episodes, options: dict) -> FewShotModel:
    if name == "default":
        return without_head("portable", None, options["settings"])
    if name == "best":
        with TemporaryDirectory() as out:
            records = metaderm.bench(dataset, learner="best", shots=1, episodes=2, out=out, **options)
            return next(record for record in records if not record.is_floor).open_model(device="cpu")
    model = without_head("best", None, options["settings"], reference=True)
    rows = reference_rows(dataset, episodes.folds[0].train, model.info.settings["reference_images"])
    whiten(model, embeddings(model.encoder, dataset, rows, upright=True))
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--datasets", nargs="+", default=["isic2018", "milk10k", "fitzpatrick17k"])
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--split", default="test", help="validation needs a dataset with one such fold")
    parser.add_argument("--ways", type=int, nargs="+", default=[2, 4], help="at most the dataset's")
    parser.add_argument("--shots", type=int, nargs="+", default=[1, 5])
    parser.add_argument("--episodes", type=int, default=600)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--set", action="append", metavar="NAME=VALUE")
    arguments = parser.parse_args()
    options = {"split": arguments.split, "settings": single(arguments.set)}
    for name in arguments.datasets:
        dataset = metaderm.load_dataset(name)
        tested = dataset.tail if arguments.split == "test" else dataset.validation
        suites = [
            metaderm.sample_episodes(
                dataset, metaderm.Sampling(ways=ways, shots=shots, split=arguments.split), arguments.episodes
            )
            for ways in sorted({min(ways, len(tested)) for ways in arguments.ways})
            for shots in arguments.shots
        ]
        for kind in arguments.models:
            model = model_of(kind, dataset, suites[0], options)
            lines = [["model", "ways", "shots", *COLUMNS]]
            for suite in suites:
                lines.append(
                    [
                        kind,
                        str(suite.ways),
                        str(suite.shots),
                        *measured(model, dataset, suite, arguments.draws),
                    ]
                )
            print(f"{dataset.title}\n{aligned(lines)}\n", flush=True)


if __name__ == "__main__":
    main()
