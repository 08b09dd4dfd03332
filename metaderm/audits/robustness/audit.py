"""`metaderm audit robustness` (Chuah et al., 2024): accuracy as more of the images are perturbed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from metaderm.audits.robustness.grids import SHARES, Grid, Weights, few_shot_grid, whole_grid
from metaderm.audits.robustness.perturbations import PERTURBATIONS, Severities, perturbed
from metaderm.audits.subject import FewShotSubject, ModelChoice, open_subject
from metaderm.config.bounds import EpisodeCount
from metaderm.config.settings import Settings
from metaderm.data.dataset import Dataset
from metaderm.data.images.pictures import Pictures
from metaderm.errors import MetadermError, unknown
from metaderm.progress import note
from metaderm.results.exhibits import Chart, HeatMap, Series, Table
from metaderm.results.study import Study
from metaderm.results.trial import rows_key
from metaderm.scoring.value import Value
from metaderm.studies.draft import Draft
from metaderm.text import comma_list

REVISION = 2
MAX_BYTES = 8 << 30  # of one perturbation's images
Images = Annotated[int, Field(ge=10, le=1_000_000)]


@dataclass(frozen=True)
class Robustness:
    severities: Severities = field(default_factory=Severities)
    episodes: EpisodeCount = 100  # the first so many of a few-shot run's
    # For a whole-dataset classifier, at most; classes take turns.
    train_images: Images = 1000
    test_images: Images = 500


def _cell(training: int, perturbed_test: int) -> Weights:
    weights = np.zeros((len(SHARES), 2))
    weights[training, perturbed_test] = 1
    return weights


SUMMARY = {
    "clean": _cell(0, 0),
    "all test images perturbed": _cell(0, 1),
    "change": _cell(0, 1) - _cell(0, 0),
    "20% perturbed training, clean test": _cell(1, 0) - _cell(0, 0),
    "20% perturbed training, perturbed test": _cell(1, 1) - _cell(0, 1),
    "mean of the grid": np.full((len(SHARES), 2), 1 / (2 * len(SHARES))),
}


def audit_robustness(
    model: ModelChoice,
    dataset: str | Dataset | None = None,
    data: str | Path | None = None,
    *,
    learner: str | None = None,
    backbone: str | None = None,
    perturbation: str | Sequence[str] = tuple(PERTURBATIONS),
    meta_training: bool = False,
    settings: Settings | None = None,
    seed: int = 0,
    device: str = "auto",
    out: str | Path = "runs",
    **options: Any,
) -> Study:
    """The grid of the share of perturbed training images against that of perturbed test images.

    Args:
        model: The `--out` folder of `bench` or `train`, or a record or study in it.
        dataset: A name, or a `Dataset`. By default the model's own.
        data: The dataset's folder or table.
        learner, backbone: Choose among the runs in `model`, or name your own code.
        perturbation: Which to try: noise, blur, contrast, rotation or tilt.
        meta_training: For a few-shot run, perturb the head too and train again.
        settings: Changes to the settings in the docs.
        seed: Seeds the random draws.
        device: auto, cpu, cuda, cuda:N or mps.
        out: The folder for the study.
        options: Fields of `DataOptions`.
    """
    draft = Draft("audit robustness", out, settings, seed)
    chosen, kinds = draft.configured(Robustness()), list(dict.fromkeys(comma_list(perturbation)))
    for kind in set(kinds or [""]) - PERTURBATIONS.keys():
        raise unknown("perturbation", kind, PERTURBATIONS)
    subject = open_subject(model, dataset, data, options, learner, backbone, device, draft)
    if isinstance(subject, FewShotSubject):
        subject.method.backbone.check_reads_pixels()
        grid = partial(few_shot_grid, subject, count=chosen.episodes, meta_training=meta_training)
    elif meta_training:
        raise MetadermError(
            "--meta-training is for few-shot runs. A whole-dataset classifier is always retrained."
        )
    else:
        grid = partial(whole_grid, subject, train_images=chosen.train_images, test_images=chosen.test_images)

    def perturb(kind: str, rows: np.ndarray, size: int) -> Pictures:
        note(f"Perturbing with {kind}")
        if 3 * size**2 * (count := len(rows)) > MAX_BYTES:
            raise MetadermError(f"{count:,} images of {size} px are over the limit of {MAX_BYTES >> 30} GB.")
        return perturbed(subject.dataset, rows, size, kind, getattr(chosen.severities, kind), seed)

    grids = {kind: grid(perturb=partial(perturb, kind), seed=seed) for kind in kinds}
    summaries = {kind: _summary(found) for kind, found in grids.items()}
    accuracies = np.array([found.accuracy for found in grids.values()])
    table = Table(
        title="Summary",
        columns=["perturbation", *SUMMARY],
        rows=[[kind, *summary.values()] for kind, summary in summaries.items()],
        notes=["The change is from perturbing every test image. The 20% columns are against clean training."],
    )
    draft.add(
        {f"{kind}: {name}": summaries[kind][name] for kind in kinds for name in SUMMARY},
        [table, _summary_chart(summaries), *(_heat_map(kind, grids[kind], accuracies) for kind in kinds)],
        f"{grids[kinds[0]].sample} Percent, with 95% intervals over lesions; changes are paired.",
    )
    named = {"perturbation": ",".join(kinds), "meta_training": meta_training}
    data_key, place = rows_key(subject.dataset, np.arange(len(subject.dataset))), subject.compute.kind
    key = REVISION, subject.result.key, place, data_key, chosen, named | {"seed": seed}
    return draft.save(f"Robustness of {subject.title}", key, named, device=place)


def _summary(grid: Grid) -> dict[str, Value]:
    values = grid.estimate(SUMMARY)
    changes = [name for name, weights in SUMMARY.items() if not weights.sum()]
    return values | {name: values[name].model_copy(update={"unit": "points"}) for name in changes}


def _summary_chart(summaries: dict[str, dict[str, Value]]) -> Chart:
    names = {
        "change": "perturbing the test images",
        "20% perturbed training, perturbed test": "then 20% of training",
    }
    series = [Series.of(names[name], {kind: summaries[kind][name] for kind in summaries}) for name in names]
    return Chart(
        title="Changes in accuracy",
        style="intervals",
        x_label="",
        y_label="accuracy (points)",
        series=series,
        baseline=0,
    )


def _heat_map(kind: str, grid: Grid, accuracies: np.ndarray) -> HeatMap:
    """Its colours span the `accuracies` of all perturbations."""
    shares = [f"{share:.0%}" for share in SHARES]
    return HeatMap(
        title=f"Accuracy under {kind}",
        row_label="training perturbed",
        column_label="test perturbed",
        rows=shares,
        columns=shares,
        values=(grid.accuracy @ np.stack([1 - SHARES, SHARES])).round(4).tolist(),
        limits=(accuracies.min(), accuracies.max()),
    )
