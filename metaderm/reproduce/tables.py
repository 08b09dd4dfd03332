"""A reproduction's tables."""

from itertools import product

import numpy as np

from metaderm.leaderboard.collect import grouped
from metaderm.leaderboard.labels import method_notes
from metaderm.leaderboard.published import Published, read_published
from metaderm.learners.catalog import UNTRAINED
from metaderm.reproduce.claims import Verdict, over_seeds
from metaderm.reproduce.grid import BACKBONES, LEARNERS, VERSIONS, Grid
from metaderm.results.exhibits import Cell, Table
from metaderm.results.record import Record
from metaderm.runs.select import Winners
from metaderm.scoring.paired import combined
from metaderm.scoring.value import Value


def _accuracy(seeds: list[Record]) -> Value:
    mean, spread = over_seeds([combined([(1, record)]) for record in seeds])
    deviation = np.std([record.accuracy for record in seeds], ddof=1) if len(seeds) > 1 else None
    return Value.within(mean, spread.half_width, spread=deviation)


def _cells(versions: list[list[Record]], figure: Published | None) -> dict[str, Cell]:
    """From each version's records, one for each seed."""
    cells: dict[str, Cell] = {}
    if figure:
        cells["published"] = Value(value=figure.accuracy)
    for version, seeds in zip(VERSIONS, versions, strict=True):
        cells[version] = accuracy = _accuracy(seeds)
        cells[f"AUC {version}"] = Value(value=float(np.mean([record.auc for record in seeds])))
        if figure:
            cells[f"{version} - published"] = Value(value=accuracy.value - figure.accuracy, unit="points")
    if figure and figure.auc is not None:
        cells["AUC published"] = Value(value=figure.auc)
    return cells


def _floors(records: list[Record], method: list[Record]) -> list[Record]:
    """The untrained network of each of a method's seeds."""
    settings, suites = method[0].settings, {record.suite for record in method}
    return [
        record
        for record in records
        if (record.learner, record.backbone) == (UNTRAINED, method[0].backbone)
        and record.suite in suites
        and all(settings[name] == value for name, value in record.settings.items() if name != "sharpness")
    ]


def comparison_table(citation: str, grid: Grid, ways: int, records: list[Record]) -> Table:
    figures = {
        (figure.method, figure.shots): figure
        for figure in read_published()
        if (figure.citation, figure.dataset, figure.ways) == (citation, grid.dataset.name, ways)
    }
    records = [record for record in records if (record.dataset, record.ways) == (grid.dataset.name, ways)]
    seeds = grouped(records, lambda r: (r.backbone, r.learner, r.shots))
    rows: list[dict[str, Cell]] = []
    for backbone, learner, shots in product(BACKBONES, [*LEARNERS, UNTRAINED], grid.questions[ways]):
        run_as = [names.get(learner, names["protonet"]) for names in VERSIONS.values()]
        versions = [seeds[backbone, name, shots] for name in run_as]
        if learner == UNTRAINED:
            versions = [_floors(records, method) for method in versions]
        name = LEARNERS.get(learner, learner)
        figure = figures.get((f"{name}, {BACKBONES[backbone]}", shots), figures.get((name, shots)))
        rows.append({"conv": backbone, "learner": learner, "shots": shots, **_cells(versions, figure)})
    sides = ["published", *VERSIONS]
    order = ["conv", "learner", "shots", *sides, *(f"{version} - published" for version in VERSIONS)]
    columns = [name for name in [*order, *(f"AUC {side}" for side in sides)] if name in rows[0]]
    majority = 100 * np.mean([record.majority_rate for record in records])
    guess = f"Always guessing an episode's largest class scores {majority:.1f}."
    notes = [guess] * (records[0].protocol != "strict")
    notes += ["The paper does not say which convolutions gave its 4-way figures."] * (ways == 4)
    return Table(
        title=f"{grid.dataset.title}, {records[0].protocol}, {ways}-way: accuracy",
        columns=columns,
        rows=[[row.get(name) for name in columns] for row in rows],
        notes=notes + method_notes(records),
    )


def search_table(winners: Winners) -> Table:
    columns = ["conv", "learner", "a third of the preset's rate", "its rate", "three times it", "chosen"]
    table = Table(title="The search: accuracy on validation classes", columns=columns)
    for (dataset, learner, backbone), winner in winners.items():
        if dataset.name not in table.rows:
            table.rows.append(dataset.name)
        tried = [Value(value=score) for score in winner["selection"].scores.values()]
        table.rows.append([backbone, learner, *tried, winner["variant"]])
    return table


def claims_table(verdicts: list[Verdict]) -> Table:
    return Table(
        title="Claims",
        columns=["dataset", "methods", "claim", "difference in accuracy", "p", "verdict"],
        rows=[[v.dataset, v.version, v.claim, v.difference, v.p, v.verdict] for v in verdicts],
        notes=[
            "Paired differences, averaged over the 2-way cells. p has Holm's correction for the four claims."
        ],
    )
