"""The ablation behind `best` and `clap`, on validation classes alone.

    python benchmarks/accuracy/ablate_best.py DATA/milk10k DATA/fitzpatrick17k

MILK10k has six validation classes. Of Fitzpatrick17k it takes 1,000 head images, one a group, and holds out
their classes in turn. No tail image is read by a network, and the rows share their embeddings.
"""

import argparse
from pathlib import Path

import numpy as np

import metaderm
from metaderm.config.settings import in_scope, single
from metaderm.episodes.balanced import reference_rows
from metaderm.episodes.split import make_folds
from metaderm.learners.best import Best
from metaderm.reports.tables import aligned

SHOTS = (0, 1, 3, 5)
NETWORKS = in_scope([Best.defaults], ["timm", Best.backbone])
ALONE = {"network_sizes": []}
# The learner, its networks, and changes to its settings.
VARIANTS = {
    "best": ("best", Best.backbone, {}),
    "  in 8 bits": ("best", Best.backbone, {"int8": True}),
    "  SigLIP at 160 px": ("best", Best.backbone, {"size": 160}),
    "  without SigLIP": ("best", "convnext+dinov2", {"network_sizes": [160, 160]}),
    "  SigLIP alone": ("best", "siglip", ALONE),
    "  whitened as a whole": ("best", Best.backbone, {"features": "whitened"}),
    "  centred, not whitened": ("best", Best.backbone, {"features": "centered"}),
    "clap": ("clap", Best.backbone, {}),
    "  without a head, as in predict": ("clap", Best.backbone, {"features": "raw"}),
    "zeroshot": ("zeroshot", "siglip", ALONE),
    "  centred on the head": ("zeroshot", "siglip", ALONE | {"features": "centered"}),
}


def validation_data(folder: Path) -> metaderm.Dataset:
    dataset = metaderm.load_dataset(folder.name, folder)
    if dataset.validation:
        return dataset
    head = make_folds(dataset, "test", 2)[0].train
    return dataset.take(reference_rows(dataset, head, Best.reference_images))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", metavar="FOLDER", help="each is named for its dataset")
    parser.add_argument("--out", default="runs/ablation")
    parser.add_argument("--set", action="append", default=["episodes=1000"], metavar="NAME=VALUE")
    arguments = parser.parse_args()
    datasets = [validation_data(Path(folder)) for folder in arguments.folders]
    common = NETWORKS | {"reference_images": Best.reference_images} | single(arguments.set)
    rows = [
        [
            "2-way; 0, 1, 3 and 5 shots",
            *(dataset.name for dataset in datasets),
            "mean",
            "worst calibration error",
        ]
    ]
    for name, (learner, backbone, changes) in VARIANTS.items():
        records = metaderm.bench(
            datasets, learner=learner, backbone=backbone, split="validation", settings=common | changes,
            shots=0 if learner == "zeroshot" else SHOTS, out=arguments.out,
        )  # fmt: skip
        records = [record for record in records if not record.is_floor]
        cells = [
            " ".join(f"{100 * record.accuracy:.1f}" for record in records if record.dataset == dataset.name)
            for dataset in datasets
        ]
        mean = np.mean([record.accuracy for record in records if record.shots or learner == "zeroshot"])
        rows.append([name, *cells, f"{100 * mean:.1f}", f"{max(r.calibration_error for r in records):.3f}"])
    print(aligned(rows))


if __name__ == "__main__":
    main()
