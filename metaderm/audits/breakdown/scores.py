"""A model's accuracy and AUC in each bin of an attribute, and the test of the gap between the bins."""

from collections.abc import Mapping

import numpy as np
from scipy.special import stdtrit

from metaderm.audits.attributes import TOO_FEW, Bins
from metaderm.audits.breakdown.gap import gap_p_value
from metaderm.audits.breakdown.outcomes import Outcomes
from metaderm.audits.rare_values import RARE
from metaderm.results.exhibits import Cell, Chart, Exhibit, Series, Table
from metaderm.scoring.bootstrap import bootstrapped
from metaderm.scoring.paired import LEVEL
from metaderm.scoring.value import Value
from metaderm.text import and_list, counted

FIGURES = {"accuracy": "accuracy", "expected": "expected from its classes", "gap": "gap", "auc": "AUC"}


def accuracy_interval(right: np.ndarray, times: np.ndarray, groups: np.ndarray) -> Value:
    """Wilson's interval, for as many independent trials as would vary like these groups.

    A bootstrap is too narrow near 100%, where a small bin may show no error at all.
    """
    share, count = right.sum() / times.sum(), len(np.unique(groups))
    weights, residuals = (np.bincount(groups, part) / times.sum() for part in (times, right - share * times))
    variance = residuals @ residuals * count / (count - 1)
    trials = share * (1 - share) / variance if variance > 1e-12 else 1 / (weights @ weights)
    spread = stdtrit(count - 1, 1 - LEVEL / 2) ** 2 / trials
    centre, half = share + spread / 2, np.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = np.clip([(centre - half) / (1 + spread), (centre + half) / (1 + spread)], 0, 1)
    return Value(value=share, low=min(low, share), high=max(high, share))


def _auc(outcomes: Outcomes, chosen: np.ndarray, min_groups: int) -> Value | None:
    """None unless half a bin's least size lies outside its commonest class: the AUC rests on those."""
    places, labels, groups = np.flatnonzero(chosen), outcomes.labels[chosen], outcomes.groups[chosen]
    if len(np.unique(groups[labels != np.bincount(labels).argmax()])) < min_groups / 2:
        return None
    auc = outcomes.auc_of(chosen)
    found = bootstrapped(lambda rows: {"auc": auc(np.bincount(places[rows], minlength=len(chosen)))}, groups)
    value = found.get("auc")
    return Value(value=value.value) if value and value.low == value.high else value


def _figures(outcomes: Outcomes, chosen: np.ndarray, typical: np.ndarray, least: int) -> dict[str, Value]:
    times = outcomes.times[chosen]
    accuracy = accuracy_interval(outcomes.right[chosen], times, outcomes.groups[chosen])
    expected = float(np.average(typical[chosen], weights=times))
    shifted = {name: getattr(accuracy, name) - expected for name in ("value", "low", "high")}
    figures = {
        "accuracy": accuracy,
        "expected": Value(value=expected),
        "gap": Value(**shifted, unit="points"),
    }
    return figures | ({"auc": auc} if (auc := _auc(outcomes, chosen, least)) else {})


def verdict(p_value: float | None, by_bin: Mapping[str, Mapping[str, Value]], least: int) -> str:
    """For whom accuracy is lowest, which gaps stand out, and what the test over all the bins says."""
    if len(by_bin) < 2:
        return f"No test of the gap: it needs two bins of at least {least} groups."
    accuracies = {name: figures["accuracy"].value for name, figures in by_bin.items()}
    worst, best = (pick(accuracies, key=accuracies.__getitem__) for pick in (min, max))
    found = (
        f"Accuracy is lowest for {worst}, at {accuracies[worst]:.1%}, "
        f"and highest for {best}, at {accuracies[best]:.1%}."
    )
    if accuracies[worst] == accuracies[best]:
        found = f"Accuracy is {accuracies[best]:.1%} in every bin."
    if p_value is None:
        return (
            f"{found} No test of the gap: no class occurs in two bins, so bins cannot be told from classes."
        )
    gaps = {name: figures["gap"] for name, figures in by_bin.items()}
    apart = [
        f"{name} ({100 * gap.value:+.1f} points)"
        for name, gap in gaps.items()
        if (gap.low or 0) * (gap.high or 0) > 0
    ]
    if apart:
        found += f" The gap's interval excludes zero for {and_list(apart)}."
    if p_value <= LEVEL:
        meaning = "Accuracy differs between the bins by more than their classes explain."
    elif apart:
        meaning = "Among so many bins that could be chance, but it may be real. More images would tell."
    else:
        meaning = "So the differences may be chance. The intervals say how large a real one could be."
    return f"{found} Test of the gap over {len(by_bin)} bins, within classes: p = {p_value:.3g}. {meaning}"


def reading_note(outcomes: Outcomes, min_groups: int) -> str:
    return (
        f"In percent, from {outcomes.times.sum():,} saved predictions of {len(outcomes.rows):,} "
        "images, with 95% intervals that count groups. A bin's gap is its accuracy minus what its mix of "
        f'classes would score over all bins. "{TOO_FEW}" means under {min_groups} groups, or for '
        "the AUC under half as many outside the bin's commonest class (--set min_groups)."
    )


def _chart(title: str, by_bin: dict[str, dict[str, Value]]) -> Chart:
    drawn = [
        Series.of(FIGURES[figure], points)
        for figure in ("accuracy", "expected", "auc")
        if (points := {name: figures[figure] for name, figures in by_bin.items() if figure in figures})
    ]
    return Chart(title=f"Scores by {title}", style="intervals", x_label=title, y_label="score", series=drawn)


def break_down(outcomes: Outcomes, bins: Bins, min_groups: int) -> tuple[dict[str, Value], list[Exhibit]]:
    """`bins` names one for each of the outcomes' images. Values are named `FIGURE/ATTRIBUTE/BIN`."""
    known, labels = bins.names != "", outcomes.labels
    right, times = (np.bincount(labels, counts * known) for counts in (outcomes.right, outcomes.times))
    typical = (right / times.clip(1))[labels]  # the accuracy of each image's class, over all bins
    rows: list[list[Cell] | str] = []
    by_bin, values = {}, dict[str, Value]()
    for name in bins.order + [""] * (not known.all()):
        chosen = bins.names == name
        groups, pooled = len(np.unique(outcomes.groups[chosen])), bins.unnamed and name == RARE
        cells: list[Cell] = [TOO_FEW if name else None] * len(FIGURES)
        if name and groups >= min_groups and not pooled:
            by_bin[name] = _figures(outcomes, chosen, typical, min_groups)
            values |= {f"{figure}/{bins.attribute}/{name}": value for figure, value in by_bin[name].items()}
            cells = [by_bin[name].get(figure, TOO_FEW) for figure in FIGURES]
        shown = counted(bins.unnamed, "rare value") if pooled else name or "none"
        rows.append([shown, groups, int(chosen.sum()), *cells])
    tested = np.isin(bins.names, list(by_bin))
    arrays = outcomes.right, outcomes.times, bins.names, labels, outcomes.groups
    p_value = gap_p_value(*(array[tested] for array in arrays)) if len(by_bin) > 1 else None  # type: ignore[arg-type]
    table = Table(
        title=f"Accuracy and AUC by {bins.title}",
        columns=[bins.title, "groups", "images", *FIGURES.values()],
        rows=rows,
        notes=[verdict(p_value, by_bin, min_groups)],
    )
    if p_value is not None:
        values[f"gap_p/{bins.attribute}"] = Value(value=p_value, unit="number", digits=4)
    return values, [table, _chart(bins.title, by_bin)] if by_bin else [table]
