"""`metaderm audit breakdown`: accuracy by sex, age, site or any attribute. It measures no pixels."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from metaderm.audits.attributes import ITA, Binning, attribute_bins, attribute_named
from metaderm.audits.breakdown.outcomes import outcomes_from
from metaderm.audits.breakdown.scores import break_down, reading_note
from metaderm.audits.skin_types import type_columns
from metaderm.audits.subject import ModelChoice, open_subject
from metaderm.config.settings import Settings
from metaderm.data.dataset import Dataset
from metaderm.errors import MetadermError
from metaderm.results.study import Study
from metaderm.studies.draft import Draft
from metaderm.text import and_list, comma_list, name_words, some

REVISION = 1
USUAL = re.compile(r"\b(sex|gender|age|site|locali[sz]ation|location|region|source)\b")


def _attributes(dataset: Dataset, by: str | Sequence[str] | None) -> list[str]:
    names = comma_list(by or "") or [
        *type_columns(dataset)[:1],
        *(name for name in dataset.attributes if USUAL.search(name_words(name))),
    ]
    if not names:
        raise MetadermError(
            f"Give --by. The attributes of {dataset.name}: {some(dataset.attributes, 40) or 'none'}."
        )
    if ITA in (found := list(dict.fromkeys(attribute_named(dataset, name) for name in names))):
        raise MetadermError("An estimated tone is measured from the pixels. Use `metaderm audit skin-tone`.")
    return found


def audit_breakdown(
    model: ModelChoice,
    dataset: str | Dataset | None = None,
    data: str | Path | None = None,
    *,
    by: str | Sequence[str] | None = None,
    learner: str | None = None,
    backbone: str | None = None,
    settings: Settings | None = None,
    out: str | Path = "runs",
    **options: Any,
) -> Study:
    """A model's accuracy and AUC for each value of some attributes, from its saved predictions.

    Args:
        model: The `--out` folder of `bench` or `train`, or a record or study in it.
        dataset: A name, or a `Dataset`. By default the model's own.
        data: The dataset's folder or table.
        by: The attributes. By default the recorded skin type, sex, age, site and source, where there are any.
        learner, backbone: Choose among the runs in `model`.
        settings: Changes to `min_groups` and `ranges`.
        out: The folder for the study.
        options: Fields of `DataOptions`.
    """
    draft = Draft("audit breakdown", out, settings)
    binning = draft.configured(Binning())
    subject = open_subject(model, dataset, data, options, learner, backbone, "cpu", draft)
    names, outcomes = _attributes(subject.dataset, by), outcomes_from(subject.dataset, subject.predictions)
    for name in names:
        bins = attribute_bins(subject.dataset, outcomes.rows, name, binning.ranges, binning.min_groups)
        draft.add(*break_down(outcomes, bins, binning.min_groups))
    draft.notes.append(reading_note(outcomes, binning.min_groups))
    key = REVISION, subject.result.key, binning, [exhibit.model_dump() for exhibit in draft.exhibits]
    title = f"Accuracy by {and_list(names)}: {subject.title}"
    return draft.save(title, key, subject.chosen_by | {"by": ",".join(names)})
