"""The robustness study of Chuah et al. (2024), with ten small networks on PneumoniaMNIST.

    python benchmarks/accuracy/pneumonia.py FILE.npz [--steps 200]

Each network is trained on the file's train part, without augmentation, once clean and once for each
perturbation and share, and tested on its test part.
"""

import argparse
from types import SimpleNamespace

import numpy as np

import metaderm
from metaderm.audits.robustness.audit import SUMMARY
from metaderm.audits.robustness.grids import whole_grid
from metaderm.audits.robustness.perturbations import Severities, perturbed
from metaderm.backbones.resolve import resolve_backbone
from metaderm.compute import local_compute
from metaderm.config.settings import configure
from metaderm.models.taxonomy.model import TaxonomyModel
from metaderm.models.taxonomy.recipe import PLAIN_NETWORKS, WHOLE_NETWORK, TaxonomyTraining
from metaderm.models.taxonomy.tree import taxonomy_for
from metaderm.progress import note
from metaderm.reports.tables import as_text
from metaderm.results.exhibits import Table
from metaderm.scoring.intervals import uncertainty
from metaderm.scoring.value import Value

NETWORKS = [
    ("plain", [8, 16]),
    ("plain", [8, 16, 32]),
    ("plain", [8, 16, 32, 64]),
    ("p4", [2, 8]),
    ("p4", [2, 4, 8]),
    ("p4m", [1, 2, 8]),
    ("conv4", [8, 16, 32]),
    ("conv4", [16, 16, 16, 16]),
    ("conv4", [8, 32, 64, 64]),
    ("resnet12", [4, 8, 16]),
]
UNAUGMENTED = {"rotation": 0, "scale": 0, "shift": 0, "flip": False, "jitter": 0}
CASES = {kind: (kind, severity) for kind, severity in vars(Severities()).items()}
CASES["blur, three times"] = "blur", 3 * Severities().blur  # the paper's severities are not known


def grids(dataset, backbone, filters, steps):
    settings = (
        WHOLE_NETWORK | UNAUGMENTED | {"size": 28, "filters": filters, "steps": steps, "tasks": 1, "lr": 0.01}
    )
    body, recipe = (
        resolve_backbone(backbone, [PLAIN_NETWORKS, settings]),
        configure(TaxonomyTraining(), settings),
    )
    design = TaxonomyModel.design(body, recipe, taxonomy_for(dataset), dataset, 0).to(local_compute().device)
    train, test = (np.flatnonzero(dataset.table["part"] == part) for part in ("train", "test"))
    subject = SimpleNamespace(
        dataset=dataset, model=design.refit(dataset, train), train_rows=train, test_rows=test
    )
    for name, (kind, severity) in CASES.items():
        note(f"{backbone} {filters}: {name}")

        def perturb(rows, size, kind=kind, severity=severity):
            return perturbed(dataset, rows, size, kind, severity, seed=0)

        yield whole_grid(subject, perturb, len(train), len(test), seed=0).accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--networks", type=int, default=len(NETWORKS), help="the first so many")
    arguments = parser.parse_args()
    dataset = metaderm.load_dataset("medmnist", arguments.file)
    networks = NETWORKS[: arguments.networks]
    accuracy = np.array([list(grids(dataset, *network, arguments.steps)) for network in networks])
    rows = []
    for place, name in enumerate(CASES):
        row = [name]
        for weights in SUMMARY.values():
            sums = (accuracy[:, place] * weights).sum((1, 2))
            row.append(
                Value.within(
                    sums.mean(), uncertainty(sums).half_width, unit="percent" if weights.sum() else "points"
                )
            )
        rows.append([*row, int((accuracy[:, place, 1, 1] > accuracy[:, place, 0, 1]).sum())])
    title = f"{dataset.title}: balanced accuracy; ± is the 95% interval over {len(networks)} networks"
    print(
        as_text(Table(title=title, columns=["perturbation", *SUMMARY, "networks helped by 20%"], rows=rows))
    )


if __name__ == "__main__":
    main()
