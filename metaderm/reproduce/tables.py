"""A reproduction's tables."""

import numpy as np

from metaderm.exhibits import Cell, Table, Value
from metaderm.leaderboard.collect import grouped
from metaderm.leaderboard.published import read_published
from metaderm.reproduce.claims import over_seeds
from metaderm.reproduce.grid import BACKBONES, LEARNERS, SEARCHED, Grid, best_rates
from metaderm.runs.record import Record
from metaderm.scoring.paired import combined


def comparison_table(citation: str, grid: Grid, ways: int, records: list[Record]) -> Table:
    figures = {
        (own.method, own.shots): own
        for own in read_published()
        if (own.citation, own.dataset, own.ways) == (citation, grid.dataset.name, ways)
    }
    own_records = [record for record in records if (record.dataset, record.ways) == (grid.dataset.name, ways)]
    cells, rows = grouped(own_records, lambda r: (r.backbone, r.learner, r.shots)), []
    for (backbone, learner, shots), seeds in cells.items():
        figure = (
            figures.get((f"{LEARNERS[learner]}, {BACKBONES[backbone]}", shots))
            or figures[LEARNERS[learner], shots]
        )
        mean, spread = over_seeds([combined([(1, own)]) for own in seeds])
        deviation = np.std([own.accuracy for own in seeds], ddof=1) if len(seeds) > 1 else None
        auc = float(np.mean([own.auc for own in seeds]))
        row: list[Cell] = [backbone, learner, shots, Value(value=figure.accuracy)]
        row += [
            Value.within(mean, spread.half_width, spread=deviation),
            Value(value=mean - figure.accuracy, unit="points"),
        ]
        if figure.auc is not None:
            row += [Value(value=figure.auc), Value(value=auc), Value(value=auc - figure.auc, unit="points")]
        rows.append(row)
    columns = [
        "conv",
        "learner",
        "shots",
        "published accuracy",
        "ours",
        "difference",
        "published AUC",
        "our AUC",
        "AUC difference",
    ]
    majority = 100 * np.mean([record.majority_rate for record in own_records])
    notes = [f"Always guessing an episode's largest class scores {majority:.1f}."]
    notes += ["The paper does not say which convolutions gave its 4-way figures."] * (ways == 4)
    return Table(
        title=f"{grid.dataset.title}, {ways}-way", columns=columns[: len(rows[0])], rows=[*rows], notes=notes
    )


def search_table(scores: dict[str, dict[tuple[str, str], dict[float, float]]]) -> Table:
    rows: list[list[Cell] | str] = []
    for name, methods in scores.items():
        rows.append(name)
        for (learner, backbone), rate in best_rates(methods).items():
            tried = [Value(value=score) for _, score in sorted(methods[learner, backbone].items())]
            rows.append([backbone, learner, *tried, f"{SEARCHED[learner]}={rate}"])
    columns = ["conv", "learner", "a third of the preset's rate", "its rate", "three times it", "chosen"]
    return Table(title="The search: accuracy on validation classes", columns=columns, rows=rows)
