"""The ablation behind the learners `best` and `portable`, on validation classes alone.

    python benchmarks/accuracy/ablate_best.py DATA/isic2018 DATA/fitzpatrick17k

It takes a sample of each dataset's head, one image a group, embeds it once, and runs each variant as a
table of embeddings under `--split validation`. No tail image is read by a network.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

import metaderm
from metaderm.backbones.embed import embed_dataset
from metaderm.backbones.resolve import resolve_backbone
from metaderm.learners.best import Best
from metaderm.reports.tables import aligned

PER_CLASS = {"isic2018": 80, "fitzpatrick17k": 28}
# Parts of the `unit-layers` embedding: colour, three maps of each network, then their outputs.
CONVNEXT, DINOV2, OUTPUTS = (0, 1, 2, 3, 7), (0, 4, 5, 6, 8), (7, 8)
EVERYTHING = range(9)
# Learner, views, parts of the embedding, settings.
VARIANTS = {
    "best": ("best", 4, EVERYTHING, {}),
    "  two views": ("best", 2, EVERYTHING, {}),
    "  one view": ("best", 1, EVERYTHING, {}),
    "  ConvNeXt alone": ("best", 4, CONVNEXT, {}),
    "  DINOv2 alone": ("best", 4, DINOV2, {}),
    "  the networks' outputs alone": ("best", 4, OUTPUTS, {}),
    "  centred, not whitened": ("best", 4, EVERYTHING, {"features": "centered"}),
    "  class means not shrunk": ("best", 4, EVERYTHING, {"prior_shots": 0, "sharpness": 10}),
    "  logistic regression": ("logistic", 4, EVERYTHING, {}),
    "  shrinkage LDA": ("lda", 4, EVERYTHING, {}),
    "portable": ("portable", 2, DINOV2, {}),
    "  ConvNeXt instead": ("portable", 2, CONVNEXT, {}),
    "  DINOv2's output alone": ("portable", 2, (8,), {}),
}


def head_sample(name: str, folder: str) -> metaderm.Dataset:
    dataset = metaderm.load_dataset(name, folder)
    head = dataset.table[dataset.table["label"].isin(dataset.head)].sample(frac=1, random_state=0)
    rows = np.sort(head.drop_duplicates("group").groupby("label").head(PER_CLASS[name]).index)
    return dataset.take(rows)


def part_edges(size: int) -> np.ndarray:
    """Where each part's columns begin. A network's output is as wide as its deepest map."""
    encoder = resolve_backbone(Best.backbone, [Best.defaults["timm"], {"size": size}]).encoder()
    widths = [maps.shape[1] for maps in encoder.layers(torch.zeros(1, 3, size, size))[:-1]]
    return np.cumsum([0, 3, *widths, widths[2], widths[5]])


def ablate(dataset: metaderm.Dataset, scratch: Path, size: int, episodes: int) -> list[list[metaderm.Record]]:
    results, edges = [], part_edges(size)
    for learner, views, parts, settings in VARIANTS.values():
        embeddings = embed_dataset(
            dataset, Best.backbone, **{**Best.defaults["timm"], "views": views, "size": size}
        )
        columns = np.concatenate([np.arange(edges[part], edges[part + 1]) for part in parts])
        file = scratch / f"{len(results)}.npz"
        np.savez(file, image=dataset.table["image"].to_numpy(str), embedding=embeddings[:, columns])
        records = metaderm.bench(
            dataset, learner=learner, backbone=f"table:{file}", split="validation", episodes=episodes,
            settings=settings, out=scratch,
        )  # fmt: skip
        results.append(records[:3])
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs=2, metavar="FOLDER")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--episodes", type=int, default=1200)
    arguments, columns = parser.parse_args(), []
    for name, folder in zip(PER_CLASS, arguments.folders, strict=True):
        with tempfile.TemporaryDirectory() as scratch:
            columns.append(
                ablate(head_sample(name, folder), Path(scratch), arguments.size, arguments.episodes)
            )
    rows = [["2-way, 1, 3 and 5 shots", *PER_CLASS, "mean", "worst calibration error"]]
    for name, *by_dataset in zip(VARIANTS, *columns, strict=True):
        records = [record for own in by_dataset for record in own]
        cells = [" ".join(f"{100 * record.accuracy:.1f}" for record in own) for own in by_dataset]
        mean, worst = np.mean([r.accuracy for r in records]), max(r.calibration_error for r in records)
        rows.append([name, *cells, f"{100 * mean:.1f}", f"{worst:.3f}"])
    print(aligned(rows))


if __name__ == "__main__":
    main()
