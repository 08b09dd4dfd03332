"""The held-out scores of a checklist classifier: for each column, by the 7-point rule, and its gates."""

from collections.abc import Sequence

import numpy as np

from metaderm.models.checklist.columns import LabelColumn
from metaderm.models.checklist.seven_point import CRITERIA, THRESHOLDS, seven_point_score
from metaderm.results.exhibits import Cell, HeatMap, Table
from metaderm.scoring.bootstrap import bootstrapped, class_scores, confusion
from metaderm.scoring.value import Value
from metaderm.text import counted, some

Labels = dict[str, np.ndarray]  # [N] class numbers for each column; a missing one is -1
MEASURES = ("accuracy", "recall", "precision")
RULE_MEASURES = ("accuracy", "sensitivity", "specificity", "precision")
CRITERIA_MEAN = "mean of the criteria"
CITATION = (
    "Published: Coppola, Lee and Guan, 'Interpreting mechanisms of prediction for skin cancer diagnosis "
    "using multi-task learning', CVPR Workshops 2020, on Derm7pt's official test part at 256 px."
)
# The measures, in percent, of the diagnosis and of the criteria's mean.
PUBLISHED = {
    "standard": ((45.8, 45.5, 40.3), (61.3, 57.7, 55.2)),
    "gates-off": ((44.3, 38.5, 35.3), (51.4, 55.6, 51.7)),
    "binary": ((77.2, 71.0, 70.3), (61.3, 58.3, 55.6)),
}
KAWAHARA = ((74.2, 60.4, 69.6), (73.6, 64.7, 65.4))


def column_scores(
    columns: Sequence[LabelColumn], true: Labels, predicted: Labels, groups: np.ndarray
) -> tuple[dict[str, Value], list[Table]]:
    criteria = [column.name for column in columns if column.role == "criterion"]
    averaged = [CRITERIA_MEAN] * (len(criteria) == len(CRITERIA))

    def counts(column: LabelColumn, rows: np.ndarray) -> np.ndarray:
        rows = rows[true[column.name][rows] >= 0]
        return confusion(true[column.name][rows], predicted[column.name][rows], len(column.classes))

    def statistics(rows: np.ndarray) -> dict[str, float]:
        found = {column.name: class_scores(counts(column, rows)) for column in columns}
        for name in averaged:
            found[name] = {key: float(np.mean([found[one][key] for one in criteria])) for key in MEASURES}
        return {f"{name} {measure}": found[name][measure] for name in found for measure in MEASURES}

    values = bootstrapped(statistics, groups)
    table = Table(
        title="Each task",
        columns=["task", "classes", "images", *MEASURES, "chance recall", "commonest class"],
        notes=["Recall and precision are means over the classes that occur. Images are those with a label."],
    )
    for column in columns:
        sizes = counts(column, np.arange(len(groups))).sum(1)
        shares = [1 / np.count_nonzero(sizes), sizes.max() / sizes.sum()] if sizes.any() else []
        floors: list[Cell] = [*(Value(value=share) for share in shares), None, None]
        measured = _measured(values, column.name)
        table.rows.append([column.name, len(column.classes), int(sizes.sum()), *measured, *floors[:2]])
    for name in averaged:
        table.rows.append([name, None, None, *_measured(values, name), None, None])
    return values, [table]


def _measured(values: dict[str, Value], name: str) -> list[Cell]:
    return [values.get(f"{name} {measure}") for measure in MEASURES]


def beside_published(values: dict[str, Value], variant: str) -> Table:
    table = Table(title="Beside the published means", columns=["source", *MEASURES], notes=[CITATION])
    for place, name in enumerate(("diagnosis", CRITERIA_MEAN)):
        others = {f"Coppola et al., {variant}": PUBLISHED[variant][place]}
        if variant != "binary" or place:  # their diagnosis has five classes
            others["Kawahara et al. (ImageNet weights, more inputs)"] = KAWAHARA[place]
        table.rows.extend([name, ["this run", *_measured(values, name)]])
        for source, percents in others.items():
            table.rows.append([source, *(Value(value=round(percent / 100, 3)) for percent in percents)])
    return table


def rule_scores(
    diagnosis: LabelColumn, true: Labels, predicted: Labels, groups: np.ndarray
) -> tuple[dict[str, Value], list[Table]]:
    """Melanoma against the rest, as the network says it and as the rule infers it, on the same images."""
    is_melanoma = np.isin(diagnosis.classes, diagnosis.melanoma)
    scores = {"predicted": seven_point_score(predicted), "true": seven_point_score(true)}
    if not (complete := scores["true"] >= 0).any():
        del scores["true"]
    rows = np.flatnonzero(complete if complete.any() else ~complete)
    calls = {"direct diagnosis": is_melanoma[predicted[diagnosis.name]]} | {
        f"{source} criteria, score >= {least}": score >= least
        for source, score in scores.items()
        for least in THRESHOLDS
    }
    actual = is_melanoma[true[diagnosis.name]]

    def statistics(drawn: np.ndarray) -> dict[str, float]:
        chosen = rows[drawn]
        found = {name: _detection(actual[chosen], called[chosen]) for name, called in calls.items()}
        return {f"{name}: {measure}": found[name][measure] for name in found for measure in RULE_MEASURES}

    values = bootstrapped(statistics, groups[rows])
    note = f"On {counted(len(rows), 'image')}. Melanoma is: {some(diagnosis.melanoma, 10)}."
    if not complete.any():
        note += " No held-out image has all seven true criteria."
    elif not complete.all():
        note += f" Left out for a missing criterion: {(~complete).sum():,}."
    table = Table(
        title="Melanoma by the 7-point rule",
        columns=["from", *RULE_MEASURES],
        rows=[[name, *(values.get(f"{name}: {measure}") for measure in RULE_MEASURES)] for name in calls],
        notes=[note],
    )
    return values, [table]


def _detection(actual: np.ndarray, called: np.ndarray) -> dict[str, float]:
    right = actual == called
    parts = right, right[actual], right[~actual], right[called]
    return {
        name: part.mean() if len(part) else np.nan for name, part in zip(RULE_MEASURES, parts, strict=True)
    }


def sharing_maps(columns: Sequence[LabelColumn], fractions: np.ndarray) -> list[HeatMap]:
    """From the mean gates [block, reader, source]."""
    names = [column.name for column in columns]
    return [
        HeatMap(
            title=f"Sharing after block {block}, the mean gate in %",
            row_label="reader",
            column_label="source",
            rows=names,
            columns=names,
            values=gates.astype(float).round(4).tolist(),
        )
        for block, gates in enumerate(fractions, 1)
    ]
