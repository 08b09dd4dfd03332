"""`metaderm audit skin-tone`: which skin a dataset shows, and for whom a model fails."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metaderm.audits.attributes import ITA, Binning, Bins, attribute_bins, attribute_named
from metaderm.audits.breakdown.outcomes import outcomes_from
from metaderm.audits.breakdown.scores import break_down, reading_note
from metaderm.audits.skin_tone.colour import MASKS, methods_used, skin_colours
from metaderm.audits.skin_tone.distribution import agreement, overall, recorded_tones, spread_over
from metaderm.audits.skin_tone.tones import outliner_for
from metaderm.audits.skin_types import column_types, type_columns
from metaderm.config.settings import Settings
from metaderm.data.dataset import Dataset
from metaderm.data.tables.files import write_table
from metaderm.errors import MetadermError
from metaderm.progress import note
from metaderm.results.record import Record
from metaderm.results.study import Study
from metaderm.studies.draft import Draft
from metaderm.text import comma_list, counted

REVISION = 2
TABLE, COLUMNS = "skin_tone.csv", ["image", "l_star", "b_star", "ita", "tone"]


@dataclass(frozen=True)
class ToneAudit(Binning):
    masks: bool = True  # whether to use the dataset's own


def _bins(dataset: Dataset, colours: pd.DataFrame, rows: np.ndarray, name: str, audit: ToneAudit) -> Bins:
    if name == ITA:
        return Bins(ITA, np.array(colours["tone"], str)[rows])
    return attribute_bins(dataset, rows, name, audit.ranges, audit.min_groups)


def _describe(draft: Draft, dataset: Dataset, colours: pd.DataFrame, by: list[str], audit: ToneAudit) -> None:
    rows, classes = np.arange(len(dataset)), Bins("class", np.array(dataset.table["label"], str))
    recorded = [_bins(dataset, colours, rows, name, audit) for name in type_columns(dataset)[:1]]
    for types in recorded:
        draft.add(*recorded_tones(types, colours["group"].to_numpy(), classes.names))
    draft.add(*overall(colours))
    names = [name for name in dict.fromkeys([*by, *(types.attribute for types in recorded)]) if name != ITA]
    for bins in (classes, *(_bins(dataset, colours, rows, name, audit) for name in names)):
        draft.exhibits += spread_over(colours, bins)
    for types in recorded:
        draft.add(*agreement(colours, types, audit.min_groups))
    toneless = int((colours["tone"] == "").sum())
    draft.notes += [
        f"Healthy skin is what lies outside the lesion, found by {methods_used(colours)}. "
        f"No estimated tone, since the skin cannot be measured: {counted(toneless, 'image')}.",
        "ITA is in true CIELAB. It follows the lighting and the camera as well as the skin, so an estimated "
        "tone is not a skin type. Under a dermatoscope it says almost nothing of the skin.",
    ]


def audit_skin_tone(
    dataset: str | Dataset | None = None,
    data: str | Path | None = None,
    *,
    model: str | Path | Record | Study | None = None,
    learner: str | None = None,
    backbone: str | None = None,
    by: str | Sequence[str] | None = None,
    segmenter: str | Path | None = None,
    settings: Settings | None = None,
    device: str = "auto",
    out: str | Path = "runs",
    **options: Any,
) -> Study:
    """Write each image's ITA to `out/skin_tone.csv`. With a `model`, break its saved predictions down.

    Args:
        model: The `--out` folder of `bench` or `train`, or a record or study in it. It may be left out.
        dataset: A name, or a `Dataset`. By default the model's own.
        data: The dataset's folder or table.
        learner, backbone: Choose among the runs in `model`, or name your own code.
        by: The attributes to break down by, or "ita" for the estimated tone.
        segmenter: The `--out` folder of `train segmenter`, for images without a mask.
        settings: Changes to the settings in the docs.
        device: auto, cpu, cuda, cuda:N or mps.
        out: The folder for the study.
        options: Fields of `DataOptions`.
    """
    draft = Draft("audit skin-tone", out, settings)
    audit, subject = draft.configured(ToneAudit()), None
    if model is not None:
        from metaderm.audits.subject import open_subject  # it imports torch

        subject = open_subject(model, dataset, data, options, learner, backbone, device, draft)
        loaded = subject.dataset
    elif dataset is None or learner or backbone:
        raise MetadermError("Give --dataset, or a run as --model. --learner and --backbone need --model.")
    else:
        loaded = draft.open(dataset, data, options)
    asked = list(dict.fromkeys(attribute_named(loaded, name) for name in comma_list(by or "")))
    outliner = outliner_for(segmenter, device)
    outcomes = outcomes_from(loaded, subject.predictions) if subject else None

    colours = skin_colours(loaded, np.arange(len(loaded)), outliner, audit.masks)
    colours = colours.join(loaded.table[["image", "group"]])
    if segmenter and (colours["method"] == MASKS).all():
        note("Every image has a mask, so the segmenter is not used. To use it, add --set masks=false.")
    _describe(draft, loaded, colours, [] if outcomes else asked, audit)
    if outcomes:
        for name in asked or [*type_columns(loaded)[:1], ITA]:
            bins = _bins(loaded, colours, outcomes.rows, name, audit)
            draft.add(*break_down(outcomes, bins, audit.min_groups))
        draft.notes.append(reading_note(outcomes, audit.min_groups))

    table = colours[COLUMNS]
    for name in type_columns(loaded)[:1]:
        table = table.assign(recorded_tone=column_types(loaded, name))
    write_table(table, draft.folder / TABLE, or_beside=True)
    # The tables stand for all the attributes and groups that went into them.
    measured = colours["ita"].to_numpy(), draft.notes, [exhibit.model_dump() for exhibit in draft.exhibits]
    key = REVISION, subject and subject.result.key, audit, loaded.caveats, *measured
    named = {**(subject.chosen_by if subject else {}), "by": ",".join(asked) or None}
    title = f"Skin tone: {(subject or loaded).title}"
    return draft.save(title, key, named | {"segmenter": segmenter and "SEGMENTER"})
