"""`metaderm audit skin-tone`: which skin a dataset shows, and for whom a model fails."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from metaderm.audits.attributes import ITA, MAX_EXACT_NUMBERS, Bins, attribute_bins, attribute_named
from metaderm.audits.skin_tone.breakdown import break_down
from metaderm.audits.skin_tone.colour import MASKS, methods_used, skin_colours
from metaderm.audits.skin_tone.distribution import Findings, agreement, overall, recorded_tones, spread_over
from metaderm.audits.skin_tone.outcomes import Outcomes, saved_outcomes
from metaderm.audits.skin_tone.tones import MIN_GROUPS, TOO_FEW, column_types, outliner_for, type_columns
from metaderm.config.settings import Settings, configured, shareable
from metaderm.data.dataset import Dataset
from metaderm.data.tables.files import write_table
from metaderm.errors import MetadermError
from metaderm.progress import note
from metaderm.results.study import Study, write_study
from metaderm.runs.request import open_dataset, out_folder, recorded_command
from metaderm.store.keys import content_key
from metaderm.text import comma_list, counted

if TYPE_CHECKING:
    from metaderm.audits.subject import Subject

KIND, REVISION = "skin-tone", 2
TABLE, COLUMNS = "skin_tone.csv", ["image", "l_star", "b_star", "ita", "tone"]


@dataclass(frozen=True)
class ToneAudit:
    min_groups: Annotated[int, Field(ge=5, le=10_000)] = MIN_GROUPS  # of a bin that gets figures
    ranges: Annotated[int, Field(ge=2, le=MAX_EXACT_NUMBERS)] = 4  # into which a number such as age is cut
    masks: bool = True  # whether to use the dataset's own


def _bins(dataset: Dataset, colours: pd.DataFrame, rows: np.ndarray, name: str, audit: ToneAudit) -> Bins:
    if name == ITA:
        return Bins(ITA, np.array(colours["tone"], str)[rows])
    return attribute_bins(dataset, rows, name, audit.ranges, audit.min_groups)


def _of_dataset(dataset: Dataset, colours: pd.DataFrame, by: list[str], audit: ToneAudit) -> list[Findings]:
    rows, classes = np.arange(len(dataset)), Bins("class", np.array(dataset.table["label"], str))
    recorded = [_bins(dataset, colours, rows, name, audit) for name in type_columns(dataset)[:1]]
    findings = [recorded_tones(types, colours["group"].to_numpy(), classes.names) for types in recorded]
    findings += [overall(colours), ({}, spread_over(colours, classes))]
    for name in dict.fromkeys([*by, *(types.attribute for types in recorded)]):
        if name != ITA:
            findings.append(({}, spread_over(colours, _bins(dataset, colours, rows, name, audit))))
    return findings + [agreement(colours, types, audit.min_groups) for types in recorded]


def _notes(colours: pd.DataFrame, outcomes: Outcomes | None, audit: ToneAudit) -> list[str]:
    toneless = int((colours["tone"] == "").sum())
    notes = [
        f"Healthy skin is what lies outside the lesion, found by {methods_used(colours)}. "
        f"No estimated tone, since the skin cannot be measured: {counted(toneless, 'image')}.",
        "ITA is in true CIELAB. It follows the lighting and the camera as well as the skin, so an estimated "
        "tone is not a skin type. Under a dermatoscope it says almost nothing of the skin.",
    ]
    if outcomes:
        notes.append(
            f"In percent, from {outcomes.times.sum():,} saved predictions of {len(outcomes.rows):,} "
            "images, with 95% intervals that count groups. A bin's gap is its accuracy minus what its mix of "
            f'classes would score over all bins. "{TOO_FEW}" means under {audit.min_groups} groups, or for '
            "the AUC under half as many outside the bin's commonest class (--set min_groups)."
        )
    return notes


def audit_skin_tone(
    dataset: str | Dataset | None = None,
    data: str | Path | None = None,
    *,
    model: str | Path | None = None,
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

    The arguments are those of `metaderm audit skin-tone`. `options` are the fields of `DataOptions`.
    """
    started, audit = time.monotonic(), configured(ToneAudit(), "audit skin-tone", settings)
    subject: Subject | None = None
    if model is not None:
        from metaderm.audits.subject import open_subject  # it imports torch

        subject = open_subject(model, dataset, data, options, learner, backbone, device)
        loaded, words = subject.dataset, subject.words
    elif dataset is None or learner or backbone:
        raise MetadermError("Give --dataset, or a run as --model. --learner and --backbone need --model.")
    else:
        loaded, words = open_dataset(dataset, data, options)
    asked = list(dict.fromkeys(attribute_named(loaded, name) for name in comma_list(by or "")))
    folder, outliner = out_folder(out), outliner_for(segmenter, device)
    outcomes = saved_outcomes(subject) if subject else None

    colours = skin_colours(loaded, np.arange(len(loaded)), outliner, audit.masks)
    colours = colours.join(loaded.table[["image", "group"]])
    if segmenter and (colours["method"] == MASKS).all():
        note("Every image has a mask, so the segmenter is not used. To use it, add --set masks=false.")
    findings = _of_dataset(loaded, colours, [] if outcomes else asked, audit)
    if outcomes:
        for name in asked or [*type_columns(loaded)[:1], ITA]:
            bins = _bins(loaded, colours, outcomes.rows, name, audit)
            findings.append(break_down(outcomes, bins, audit.min_groups))

    exhibits = [exhibit for _, own in findings for exhibit in own]
    named = {"learner": learner and Path(learner).name, "backbone": backbone and Path(backbone).name}
    named |= {"by": ",".join(asked) or None, "segmenter": segmenter and "SEGMENTER"}  # type: ignore[dict-item]
    notes = _notes(colours, outcomes, audit)
    study = Study(
        title=f"Skin tone: {subject.title if subject else loaded.title}",
        exhibits=exhibits,
        notes=notes,
        kind=KIND,
        # The tables stand for all the attributes and groups that went into them.
        key=content_key(
            REVISION, subject and subject.key, audit, loaded.caveats, colours["ita"].to_numpy(), notes,
            [exhibit.model_dump() for exhibit in exhibits],
        ),
        command=recorded_command("audit skin-tone", words, settings, **named),
        made_with=subject.command if subject else "",
        dataset=loaded.name,
        caveats=loaded.caveats,
        settings=shareable(audit),
        seconds=round(time.monotonic() - started, 1),
        values={name: value for own, _ in findings for name, value in own.items()},
    )  # fmt: skip
    table = colours[COLUMNS]
    for name in type_columns(loaded)[:1]:
        table = table.assign(recorded_tone=column_types(loaded, name))
    write_table(table, folder / TABLE, or_beside=True)
    return write_study(study, folder)
