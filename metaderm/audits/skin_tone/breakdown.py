"""A model's accuracy and AUC in each bin of an attribute, and the test of the gap between the bins."""

import numpy as np
from scipy.special import stdtrit

from metaderm.audits.attributes import Bins
from metaderm.audits.rare_values import RARE
from metaderm.audits.skin_tone.gap import gap_p_value
from metaderm.audits.skin_tone.outcomes import Outcomes
from metaderm.audits.skin_tone.tones import TOO_FEW
from metaderm.results.exhibits import Cell, Chart, Exhibit, Series, Table, Value
from metaderm.scoring.bootstrap import bootstrapped
from metaderm.scoring.paired import LEVEL
from metaderm.text import counted

FIGURES = {"accuracy": "accuracy", "expected": "expected from its classes", "gap": "gap", "auc": "AUC"}


def accuracy_interval(right: np.ndarray, times: np.ndarray, groups: np.ndarray) -> Value:
    """Wilson's interval, for as many independent trials as would vary like these groups.

    A bootstrap is too narrow near 100%, where a small bin may show no error at all.
    """
    share, count = right.sum() / times.sum(), len(np.unique(groups))
    weights, residuals = (np.bincount(groups, own) / times.sum() for own in (times, right - share * times))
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


def _verdict(p_value: float | None, bins: int, least: int) -> str:
    if bins < 2:
        return f"No test of the gap: it needs two bins of at least {least} groups."
    if p_value is None:
        return "No test of the gap: no class occurs in two bins, so the bins cannot be told from the classes."
    finding = (
        "Accuracy differs between the bins by more than their classes explain."
        if p_value <= LEVEL
        else "No gap is shown. The intervals say how large a one could be hidden."
    )
    return f"Test of the gap over {bins} bins, within classes: p = {p_value:.3g}. {finding}"


def _chart(title: str, by_bin: dict[str, dict[str, Value]]) -> Chart:
    def series(figure: str) -> Series:
        values = {name: own[figure] for name, own in by_bin.items() if figure in own}
        ends = [[getattr(own, end) for own in values.values()] for end in ("value", "low", "high")]
        return Series(name=FIGURES[figure], x=list(values), y=ends[0], low=ends[1], high=ends[2])

    drawn = [own for own in map(series, ("accuracy", "expected", "auc")) if own.x]
    return Chart(title=f"Scores by {title}", style="intervals", x_label=title, y_label="score", series=drawn)


def break_down(outcomes: Outcomes, bins: Bins, min_groups: int) -> tuple[dict[str, Value], list[Exhibit]]:
    """`bins` names one for each of the outcomes' images. Values are named `FIGURE/ATTRIBUTE/BIN`."""
    known, labels = bins.names != "", outcomes.labels
    right, times = (np.bincount(labels, own * known) for own in (outcomes.right, outcomes.times))
    typical = (right / times.clip(1))[labels]  # the accuracy of each image's class, over all bins
    rows: list[list[Cell] | str] = []
    by_bin = {}
    for name in bins.order + [""] * (not known.all()):
        chosen = bins.names == name
        groups, pooled = len(np.unique(outcomes.groups[chosen])), bins.unnamed and name == RARE
        cells: list[Cell] = [TOO_FEW if name else None] * len(FIGURES)
        if name and groups >= min_groups and not pooled:
            by_bin[name] = _figures(outcomes, chosen, typical, min_groups)
            cells = [by_bin[name].get(figure, TOO_FEW) for figure in FIGURES]
        shown = counted(bins.unnamed, "rare value") if pooled else name or "none"
        rows.append([shown, groups, int(chosen.sum()), *cells])
    tested = np.isin(bins.names, list(by_bin))
    arrays = outcomes.right, outcomes.times, bins.names, labels, outcomes.groups
    p_value = gap_p_value(*(own[tested] for own in arrays)) if len(by_bin) > 1 else None  # type: ignore[arg-type]
    table = Table(
        title=f"Accuracy and AUC by {bins.title}",
        columns=[bins.title, "groups", "images", *FIGURES.values()],
        rows=rows,
        notes=[_verdict(p_value, len(by_bin), min_groups)],
    )
    values = {
        f"{figure}/{bins.attribute}/{name}": value
        for name, own in by_bin.items()
        for figure, value in own.items()
    }
    if p_value is not None:
        values[f"gap_p/{bins.attribute}"] = Value(value=p_value, unit="number", digits=4)
    return values, [table, _chart(bins.title, by_bin)] if by_bin else [table]
