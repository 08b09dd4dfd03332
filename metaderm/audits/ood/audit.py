"""`metaderm audit ood`: can a model tell the images that it should not judge? (Kim et al., 2021)"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from metaderm.audits.ood.cases import MIN_GROUPS, Case, make_case
from metaderm.audits.ood.detectors import Detectors, choose_scan
from metaderm.audits.ood.exhibits import Results, Scores, control_table, group_table
from metaderm.audits.ood.formats import QUALITY, alike, common_side, in_formats_of, reduced_side
from metaderm.audits.ood.odin import Probe, Reading
from metaderm.audits.rare_values import RARE, group_counts, unnamable
from metaderm.audits.skin_tone.tones import skin_tones
from metaderm.audits.skin_types import TONES, tone_order
from metaderm.audits.subject import ModelChoice, open_subject
from metaderm.config.bounds import Positive, Share, Side
from metaderm.config.settings import Settings, shareable
from metaderm.data.dataset import Dataset
from metaderm.errors import MetadermError
from metaderm.results.exhibits import Table
from metaderm.results.request import open_dataset
from metaderm.results.study import Study
from metaderm.studies.draft import Draft
from metaderm.text import comma_list, comma_text, some

REVISION = 2
MAX_ACTIVATION_BYTES = 256 << 20  # of the background, and of each reading of the test images
STEP_IMAGES = 16  # of the background, on which ODIN's step is chosen

Images = Annotated[int, Field(ge=MIN_GROUPS, le=5000)]


@dataclass(frozen=True)
class OodSettings:
    background: Images = 500
    images: Images = 200  # inliers, and as many anomalies
    temperature: Positive = 1000
    epsilon: Share | None = None  # ODIN's step, for pixels in 0..1; by default chosen on the background
    grid: Annotated[int, Field(ge=1, le=1024)] = 1  # a channel gives grid x grid nodes
    group_size: Annotated[int, Field(ge=2, le=100)] = 10
    group_draws: Annotated[int, Field(ge=2, le=200)] = 10
    match: bool = True  # make two datasets' resolution and compression alike
    common_size: Side = 144
    controls: Images = 40  # of each side, whose formats are swapped


def audit_ood(
    model: ModelChoice,
    dataset: str | Dataset | None = None,
    data: str | Path | None = None,
    *,
    unknown: str | Sequence[str] | None = None,
    against: str | Dataset | None = None,
    against_data: str | Path | None = None,
    learner: str | None = None,
    backbone: str | None = None,
    settings: Settings | None = None,
    seed: int = 0,
    device: str = "auto",
    out: str | Path = "runs",
    **options: Any,
) -> Study:
    """Compare detectors on unknown diseases, or with `against` on another dataset's images.

    Args:
        model: The `--out` folder of `bench` or `train`, or a record or study in it.
        dataset: A name, or a `Dataset`. By default the model's own.
        data: The dataset's folder or table.
        learner, backbone: Choose among the runs in `model`, or name your own code.
        unknown: The classes that the model should not know. By default the tail.
        against, against_data: A dataset from another setting, whose images are the anomalies instead.
        settings: Changes to the settings in the docs.
        seed: Seeds the random draws.
        device: auto, cpu, cuda, cuda:N or mps.
        out: The folder for the study.
        options: Fields of `DataOptions`.
    """
    draft = Draft("audit ood", out, settings, seed)
    chosen = draft.configured(OodSettings())
    if against is None and against_data:
        raise MetadermError("--against-data needs --against, such as --against custom.")
    if against is not None and unknown:
        raise MetadermError("--unknown and --against are two audits. Give one at a time.")
    held_out = comma_list(unknown or ())
    subject = open_subject(model, dataset, data, options, learner, backbone, device, draft)
    other = None if against is None else open_dataset(against, against_data, {})[0]
    case = make_case(subject, held_out, other, chosen.background, chosen.images, seed)
    _measure(draft, case, chosen, other is not None, np.random.default_rng(seed))
    draft.notes += [*case.notes, "95% intervals come from resampling groups, for this model and background."]
    named = {"unknown": comma_text(held_out) or None, "against": other and other.name}
    anomalies = other.title if other else some(case.anomalies.classes, 10)
    rows = [images.hashes.tolist() for images in (case.background, case.inliers, case.anomalies)]
    theirs = [f"{other.name}: {caveat}" for caveat in other.caveats] if other else []
    return draft.save(
        f"{'Another setting' if other else 'Unknown diseases'}, {anomalies}, for {subject.title}",
        (REVISION, subject.result.key, shareable(chosen), rows, seed, subject.compute.kind),
        named | {"against_data": against_data and Path(against_data)},
        caveats=(*subject.dataset.caveats, *theirs),
        device=subject.compute.kind,
    )


def _measure(
    draft: Draft, case: Case, chosen: OodSettings, two_datasets: bool, rng: np.random.Generator
) -> None:
    size, sides = case.model.size, (case.inliers, case.anomalies)
    probe = Probe(case.model, case.known, chosen.grid)
    sizes = _check_memory(probe, max(len(case.background), sum(map(len, sides))), len(case.background))
    matched = two_datasets and chosen.match
    side = common_side([images.pictures for images in sides], chosen.common_size) if matched else size

    def prepared(pixels: np.ndarray) -> np.ndarray:
        return alike(pixels, size) if matched else pixels

    known = prepared(case.background.pixels(side)[:])
    background = probe.read(known, "Reading the background")
    scan = choose_scan(background, case.background.table["label"].to_numpy(str))
    detectors = Detectors(background, scan, chosen.temperature, probe.space is not None)
    epsilon = chosen.epsilon
    if epsilon is None:
        epsilon = probe.best_epsilon(known[rng.permutation(len(known))[:STEP_IMAGES]], chosen.temperature)

    def read(pixels: np.ndarray, title: str) -> list[Reading]:
        return probe.perturbed(prepared(pixels), title, chosen.temperature, [epsilon])

    tested = np.concatenate([images.pixels(side)[:] for images in sides])
    clean, perturbed = read(tested, "Perturbing test images")
    anomalous = np.arange(len(clean.logits)) >= len(case.inliers)
    labels = np.concatenate([images.table["label"].to_numpy(str) for images in sides])
    results = Results(detectors.scores(clean, perturbed), anomalous, list(background.layers))
    score_group = partial(detectors.group_scores, detectors.p_values(perturbed), rng=rng)
    in_groups = group_table(score_group, anomalous, chosen.group_size, chosen.group_draws, rng)
    draft.add(results.values, [*results.overview(), in_groups, *_by_tone(results, case)])

    def control(images: Dataset, donors: Dataset, start: int) -> tuple[Scores, Scores]:
        """The scores of some of the images, which begin at `start`, in their own format and the donors'."""
        rows = rng.permutation(len(images))[: chosen.controls]
        swapped = read(in_formats_of(images.pictures.take(rows), donors.pictures, side), "Swapping formats")
        before = {name: scores[start + rows] for name, scores in results.scores.items()}
        return before, detectors.scores(*swapped)

    if two_datasets:
        pairs = {"inliers": control(*sides, 0), "anomalies": control(*sides[::-1], len(case.inliers))}
        draft.exhibits.append(control_table(pairs, results.detectors))
    else:
        draft.exhibits.append(results.breakdown("class", labels, lambda names: sorted(set(names)), [])[0])
    draft.notes += [
        f"{len(case.inliers):,} inliers and {len(case.anomalies):,} anomalies, against {len(known):,} "
        f"background images of {some(case.background.classes, 10)} ({sizes}).",
        f"Set without any anomaly: ODIN's temperature {chosen.temperature:g} and step {epsilon:g}; "
        f"{scan.sides}-sided p-values; the combined scan adds {', '.join(scan.layers)}.",
    ]
    if matched:
        draft.notes.append(
            f"Every image was reduced to {reduced_side(side)} px and saved as JPEG at quality {QUALITY}."
        )


def _check_memory(probe: Probe, most_images: int, background: int) -> str:
    """Refuse before the work starts. Gives the background's size in words."""
    reading = probe.read(np.zeros((1, probe.model.size, probe.model.size, 3), np.uint8), "Counting nodes")
    nodes = sum(layer.numel() for layer in reading.layers.values())
    if (needed := 4 * nodes * most_images) > MAX_ACTIVATION_BYTES:
        raise MetadermError(
            f"{nodes:,} activations of {most_images:,} images take {needed >> 20:,} MiB, over the limit of "
            f"{MAX_ACTIVATION_BYTES >> 20}. Lower grid, background or images with --set."
        )
    return f"{nodes:,} nodes, {4 * nodes * background / 2**20:.1f} MiB"


def _by_tone(results: Results, case: Case) -> list[Table]:
    tones, notes = [], []
    for title, images in (("Inliers", case.inliers), ("Anomalies", case.anomalies)):
        found, source = skin_tones(images, np.arange(len(images)))
        sizes = group_counts(pd.Series(found), images.table["group"].reset_index(drop=True))
        tones.append(np.where(np.isin(found, unnamable(sizes, MIN_GROUPS).difference(TONES)), RARE, found))
        notes.append(f"{title}: {source}; {(found == '').sum():,} have none.")
    return results.breakdown("skin tone", np.concatenate(tones), tone_order, notes)
