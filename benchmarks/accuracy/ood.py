"""The figures of `predict`'s flag, and the cost of the subset scan.

    python benchmarks/accuracy/ood.py flags DATA/pneumoniamnist_balanced.npz MODEL...
    python benchmarks/accuracy/ood.py threshold DATA/pneumoniamnist_balanced.npz MODEL...
    python benchmarks/accuracy/ood.py speed MODEL...

A MODEL is a record of `bench`, or the --out folder of `train`. `flags` counts false alarms on held-out skin
images, and the flags on chest X-rays and blank frames. `threshold` gives the least distance between
head images and other X-rays. `speed` times one image's scan against its forward pass.
"""

import argparse
import timeit
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image

from metaderm.audits.ood.audit import OodSettings
from metaderm.audits.ood.cases import make_case
from metaderm.audits.ood.odin import Probe
from metaderm.audits.ood.subset_scan import Background, scan_images
from metaderm.audits.subject import FewShotSubject, WholeSubject, open_subject
from metaderm.backbones.embed import embeddings as dataset_embeddings
from metaderm.backbones.embed import pixel_features
from metaderm.backbones.encoder import as_images
from metaderm.data.images.plain_frames import plain_shares
from metaderm.data.images.reading import squeeze
from metaderm.episodes.balanced import reference_rows
from metaderm.predict.unlike import Reference, nearest_distances
from metaderm.reports.tables import aligned

BLANKS = ((0, 0, 0), (255, 255, 255), (128, 128, 128), (224, 172, 150), (110, 70, 50))
SHOTS, QUERIES = (1, 5, 10, 25), 10


def x_rays(file: str, part: str, count: int, size: int) -> np.ndarray:
    images = np.load(file)[f"{part}_images"][:count]
    return np.stack([np.asarray(squeeze(Image.fromarray(image), size).convert("RGB")) for image in images])


def blanks(size: int) -> np.ndarray:
    """Each colour as it is, and with uneven light and sensor noise."""
    flat = np.broadcast_to(np.array(BLANKS)[:, None, None], (len(BLANKS), size, size, 3))
    lit = flat * np.linspace(0.8, 1, size)[:, None] + np.random.default_rng(0).normal(0, 3, flat.shape)
    return np.concatenate([flat, lit]).clip(0, 255).astype(np.uint8)


def thumbnails(pixels: np.ndarray) -> np.ndarray:
    """What the rules on pixels look at, made once for all draws."""
    return np.array([Image.fromarray(image).resize((16, 16), Image.Resampling.BOX) for image in pixels])


def few_shot_trials(subject: FewShotSubject, most: int, draws: int) -> Iterator[tuple[str, list[tuple]]]:
    """Support sets of two tail classes, with queries from those classes' other groups."""
    dataset, rows, rng = subject.dataset, subject.episodes.folds[0].test, np.random.default_rng(0)
    rows = reference_rows(dataset, rows, most)
    embeddings = dataset_embeddings(subject.model.encoder, dataset, rows)
    pixels = thumbnails(dataset.pixels(subject.method.backbone.size, rows)[:])
    table = dataset.table.iloc[rows].reset_index(drop=True)
    for shots in SHOTS:
        trials = []
        for _ in range(draws):
            shuffled = table.iloc[rng.permutation(len(table))].drop_duplicates("group")
            pools = [
                pool for pool in shuffled.groupby("label").groups.values() if len(pool) >= shots + QUERIES
            ]
            if len(pools) < 2:
                return
            pair = [rng.permutation(pools[way]) for way in rng.choice(len(pools), 2, replace=False)]
            support, query = (
                np.concatenate([pool[part] for pool in pair])
                for part in (slice(shots), slice(-QUERIES, None))
            )
            reference = Reference(embeddings[support], support, plain_shares(pixels[support]))
            trials.append((reference, pixels[query], embeddings[query]))
        yield f"2-way {shots}-shot", trials


def whole_trials(subject: WholeSubject) -> Iterator[tuple[str, list[tuple]]]:
    """The first fold's model on its held-out images: all of them, and each class with the same weight."""
    classifier, rows = subject.model, subject.test_rows
    reference = Reference(classifier.reference, classifier.reference_groups.numpy(), classifier.info.plain)
    embeddings = dataset_embeddings(classifier.encoder, subject.dataset, rows)
    pixels = thumbnails(subject.dataset.pixels(classifier.size, rows)[:])
    labels = subject.dataset.table["label"].to_numpy()[rows]
    yield f"{len(rows):,} held-out images", [(reference, pixels, embeddings)]
    yield (
        "mean over classes",
        [(reference, pixels[labels == label], embeddings[labels == label]) for label in set(labels)],
    )


def flags(
    subject: FewShotSubject | WholeSubject, file: str, count: int, most: int, draws: int
) -> list[list[str]]:
    few_shot = isinstance(subject, FewShotSubject)
    encoder = subject.model.encoder
    strangers = [x_rays(file, "test", count, encoder.backbone.size), blanks(encoder.backbone.size)]
    strangers = [(thumbnails(pixels), pixel_features(encoder, pixels)["embeddings"]) for pixels in strangers]
    lines = [
        ["", "false alarms", f"{count} X-rays", "by distance alone", "blank frames", "by distance alone"]
    ]
    for title, trials in few_shot_trials(subject, most, draws) if few_shot else whole_trials(subject):
        rates = []
        for reference, *queries in trials:
            threshold = reference.threshold
            judged = [reference.judge(*images, threshold) for images in (queries, *strangers)]
            pairs = [
                ((reasons != "").mean(), (distances > threshold).mean()) for distances, reasons in judged
            ]
            rates.append([pairs[0][0], *pairs[1], *pairs[2]])
        lines.append([title, *(f"{100 * rate:.1f}" for rate in np.mean(rates, 0))])
    return lines


def threshold(subject: FewShotSubject, file: str, count: int) -> list[list[str]]:
    encoder, rows = (
        subject.model.encoder,
        reference_rows(subject.dataset, subject.episodes.folds[0].train, 120),
    )
    head = dataset_embeddings(encoder, subject.dataset, rows)
    strangers = pixel_features(encoder, x_rays(file, "train", count, encoder.backbone.size))["embeddings"]
    return [["the nearest X-ray to a head image", f"{nearest_distances(strangers, head).min():.3f}"]]


def speed(subject: FewShotSubject | WholeSubject) -> list[list[str]]:
    """The background's values do not change the work, so random ones stand for them."""
    case = make_case(subject, (), None, 10, 10, 0)
    image = as_images(case.inliers.pixels(case.model.size)[:1], subject.compute.device)
    layers = Probe(case.model, case.known).clean(image).layers.values()
    known = [
        Background(torch.randn(OodSettings.background, layer.shape[1]) * layer.std()) for layer in layers
    ]

    def scan() -> None:
        for background, values in zip(known, layers, strict=True):
            scan_images(background.p_values(values, sides=2))

    with torch.no_grad():
        times = [
            min(timeit.repeat(work, number=3, repeat=10)) / 3
            for work in (lambda: case.model(image).cpu(), scan)
        ]
    return [
        [name, f"{1000 * seconds:.2f} ms"]
        for name, seconds in zip(("forward pass", "scan"), times, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["flags", "threshold", "speed"])
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--x-rays", type=int, default=40)
    parser.add_argument("--tail-images", type=int, default=1000, help="at most, for a few-shot run")
    parser.add_argument("--draws", type=int, default=200, help="of a support set")
    arguments = parser.parse_args()
    job = {"flags": flags, "threshold": threshold, "speed": speed}[arguments.job]
    extras = () if job is speed else (arguments.paths.pop(0), arguments.x_rays)
    extras += (arguments.tail_images, arguments.draws) * (job is flags)
    for model in arguments.paths:
        subject = open_subject(model)
        print(f"{subject.title}\n{aligned(job(subject, *extras))}\n", flush=True)


if __name__ == "__main__":
    main()
