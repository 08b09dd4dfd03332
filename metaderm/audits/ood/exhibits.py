"""The tables and charts of `audit ood`, from each image's scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats

from metaderm.audits.attributes import MIN_GROUPS, TOO_FEW
from metaderm.audits.ood.detectors import ODIN_SCAN, SCAN
from metaderm.results.exhibits import Cell, Chart, Exhibit, Series, Table
from metaderm.scoring.bootstrap import area_under_curve, bootstrapped
from metaderm.scoring.value import Value

DETECTION = 0.95
AUROC, FPR = "AUROC", "FPR at 95% detection"
GROUP_PARTS = 5
GROUP_SHARES = (0.1, 0.2, 0.5)  # of anomalies in a group

Scores = Mapping[str, np.ndarray]


def false_positive_rate(scores: np.ndarray, anomalous: np.ndarray) -> float:
    """The share of inliers that the highest threshold flags which still finds 95% of the anomalies."""
    if anomalous.all() or not anomalous.any():
        return np.nan
    found = np.sort(scores[anomalous])[::-1]
    return float((scores[~anomalous] >= found[int(np.ceil(DETECTION * len(found) - 1e-9)) - 1]).mean())


@dataclass(frozen=True)
class Results:
    """N images of different groups: the inliers, then the anomalies."""

    scores: Scores  # [N] for each detector, and for each layer of the scans
    anomalous: np.ndarray  # [N]
    layers: Sequence[str]

    @property
    def detectors(self) -> list[str]:
        return list(self.scores)[: -2 * len(self.layers)]

    def measured(self, names: Sequence[str], rows: np.ndarray) -> dict[str, Value]:
        """Both figures of these detectors on these images, as "FIGURE, DETECTOR"."""

        def statistics(drawn: np.ndarray) -> dict[str, float]:
            chosen = rows[drawn]
            return {
                f"{figure}, {name}": measure(self.scores[name][chosen], self.anomalous[chosen])
                for name in names
                for figure, measure in ((AUROC, area_under_curve), (FPR, false_positive_rate))
            }

        values = bootstrapped(statistics, rows)
        return values | {name: values[name].as_number(3) for name in values if name.startswith(AUROC)}

    @cached_property
    def values(self) -> dict[str, Value]:
        return self.measured(list(self.scores), np.arange(len(self.anomalous)))

    def overview(self) -> list[Exhibit]:
        def cells(*names: str) -> list[Cell]:
            return [self.values[f"{figure}, {name}"] for name in names for figure in (AUROC, FPR)]

        def by_layer(scan: str) -> Series:
            return Series.of(scan, {layer: self.values[f"{AUROC}, {scan}, {layer}"] for layer in self.layers})

        by_scan = [f"{scan}: {figure}" for scan in (ODIN_SCAN, SCAN) for figure in (AUROC, "FPR")]
        return [
            Table(
                title="Single images",
                columns=["detector", AUROC, FPR],
                rows=[[name, *cells(name)] for name in self.detectors],
            ),
            Chart(
                title="Anomalies found against false positives",
                style="curves",
                x_label="inliers flagged (%)",
                y_label="anomalies found",
                series=[self._curve(name) for name in self.detectors],
            ),
            Table(
                title="By layer",
                columns=["layer", *by_scan],
                rows=[[name, *cells(f"{ODIN_SCAN}, {name}", f"{SCAN}, {name}")] for name in self.layers],
            ),
            Chart(
                title="AUROC by layer",
                style="intervals",
                x_label="layer",
                y_label=AUROC,
                series=[by_layer(ODIN_SCAN), by_layer(SCAN)],
                percent=False,
                baseline=0.5,
            ),
        ]

    def _curve(self, name: str) -> Series:
        inliers, found = self.scores[name][~self.anomalous], self.scores[name][self.anomalous]
        thresholds = np.quantile(inliers, np.linspace(1, 0, 41), method="nearest")[:, None]
        x, y = 100 * (inliers > thresholds).mean(1), (found > thresholds).mean(1)
        return Series(name=name, x=[0, *x.round(2), 100], y=[0, *y.round(4), 1])

    def breakdown(
        self, by: str, bins: np.ndarray, order: Callable[[np.ndarray], list[str]], notes: list[str]
    ) -> list[Table]:
        """A table of each figure. A bin's inliers meet all anomalies, and its anomalies all inliers."""
        sides = {"inliers": ~self.anomalous, "anomalies": self.anomalous}
        notes = [
            *notes,
            f"Each row is set against all images of the other side. A figure needs {MIN_GROUPS}.",
        ]
        if not any(pd.Series(bins[side]).value_counts().max() >= MIN_GROUPS for side in sides.values()):
            return [Table(title=f"By {by}", columns=[AUROC], rows=[[TOO_FEW]], notes=notes)]
        columns = [by, "groups", *self.detectors]
        tables = {name: Table(title=f"{name} by {by}", columns=columns, notes=notes) for name in (AUROC, FPR)}
        for title, side in sides.items():
            for table in tables.values():
                table.rows.append(title)
            for name in order(bins[side]):
                members = side & (bins == name)
                enough = members.sum() >= MIN_GROUPS
                values = self.measured(self.detectors, np.flatnonzero(members | ~side)) if enough else {}
                for figure, table in tables.items():
                    cells = (values.get(f"{figure}, {detector}", TOO_FEW) for detector in self.detectors)
                    table.rows.append([name, int(members.sum()), *cells])
        return list(tables.values())


def group_table(
    score: Callable[[np.ndarray], Mapping[str, float]],
    anomalous: np.ndarray,
    size: int,
    draws: int,
    rng: np.random.Generator,
) -> Table:
    """The AUROC between groups with some anomalies and groups without.

    Groups drawn from the same images are not independent, so the interval comes from separate parts.
    """
    title = f"Groups of {size} images"
    counts = sorted({max(1, round(share * size)) for share in GROUP_SHARES})
    rows = np.flatnonzero(~anomalous), np.flatnonzero(anomalous)
    sides = [np.array_split(rng.permutation(side), GROUP_PARTS) for side in rows]
    if len(sides[0][-1]) < 2 * size or len(sides[1][-1]) < counts[-1]:
        needs = f"It needs {2 * size * GROUP_PARTS} inliers and {counts[-1] * GROUP_PARTS} anomalies."
        return Table(title=title, columns=[AUROC], rows=[[TOO_FEW]], notes=[f"{needs} Lower group_size."])

    def drawn(inliers: np.ndarray, anomalies: np.ndarray, count: int) -> Mapping[str, float]:
        return score(np.append(rng.choice(inliers, size - count, False), rng.choice(anomalies, count, False)))

    areas: dict[str, list[float]] = {}
    for inliers, anomalies in zip(*sides, strict=True):
        clean, *mixed = ([drawn(inliers, anomalies, count) for _ in range(draws)] for count in (0, *counts))
        for groups, name in product(mixed, clean[0]):
            scores = np.array([group[name] for group in clean + groups])
            areas.setdefault(name, []).append(area_under_curve(scores, np.arange(2 * draws) >= draws))
    return Table(
        title=title,
        columns=["scan", *(f"{AUROC}, {count} anomalous" for count in counts)],
        rows=[[name, *map(_mean, np.reshape(found, (GROUP_PARTS, -1)).T)] for name, found in areas.items()],
        notes=[
            f"Means and t intervals over {GROUP_PARTS} parts that share no image, with {draws} groups a kind."
        ],
    )


def _mean(areas: np.ndarray) -> Value:
    mean, half = areas.mean(), stats.t.ppf(0.975, len(areas) - 1) * stats.sem(areas)
    return Value(value=mean, low=max(0, mean - half), high=min(1, mean + half)).as_number(3)


def control_table(pairs: Mapping[str, tuple[Scores, Scores]], detectors: Sequence[str]) -> Table:
    """For each side, the scores of some images as they are and in the other side's format."""

    def measured(plain: Scores, swapped: Scores) -> dict[str, Value]:
        def statistics(rows: np.ndarray) -> dict[str, float]:
            second = np.arange(2 * len(rows)) >= len(rows)
            scores = {name: np.append(plain[name][rows], swapped[name][rows]) for name in detectors}
            return {name: area_under_curve(both, second) for name, both in scores.items()}

        return bootstrapped(statistics, np.arange(len(plain[detectors[0]])))

    values = [measured(*pair) for pair in pairs.values()]
    return Table(
        title="What the format gives away",
        columns=["detector", *pairs],
        rows=[[name, *(side[name].as_number(3) for side in values)] for name in detectors],
        notes=[
            "AUROC between images and their copies with the other dataset's sizes and JPEG tables. "
            "At 0.5, resolution and compression give nothing away."
        ],
    )
