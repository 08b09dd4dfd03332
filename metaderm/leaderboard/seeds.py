"""Studies that differ only in their seed, as one."""

import json
import re
from collections.abc import Sequence
from statistics import fmean, stdev

from metaderm.leaderboard.collect import grouped
from metaderm.results.exhibits import Cell, Table, Value
from metaderm.results.study import Study


def repeats(studies: Sequence[Study]) -> list[list[Study]]:
    """The studies in groups, each by its seeds."""

    def subject(study: Study) -> tuple[object, ...]:
        command = re.sub(r" --seed \d+", "", study.command)
        return study.kind, study.title, study.made_with, command, json.dumps(study.settings, sort_keys=True)

    found = []
    for members in grouped(studies, subject).values():
        distinct = len({study.seed for study in members}) == len(
            members
        )  # or they differ in something unseen
        found += (
            [sorted(members, key=lambda study: study.seed)] if distinct else [[study] for study in members]
        )
    return found


def _outline(table: Table) -> tuple[object, ...]:
    """All but the figures."""
    rows = [
        row if isinstance(row, str) else tuple(Value if isinstance(cell, Value) else cell for cell in row)
        for row in table.rows
    ]
    return table.title, *table.columns, *rows


def _mean(cells: Sequence[Cell]) -> Cell:
    """The seeds share their images, so an interval does not shrink: its ends are averaged too."""
    figures = [cell for cell in cells if isinstance(cell, Value)]
    if not figures:
        return cells[0]
    ends = {name: [getattr(figure, name) for figure in figures] for name in ("value", "low", "high")}
    means = {name: None if None in numbers else fmean(numbers) for name, numbers in ends.items()}
    mark = figures[0].mark * all(figure.mark == figures[0].mark for figure in figures)
    return figures[0].model_copy(update=means | {"spread": stdev(ends["value"]), "mark": mark})


def mean_tables(studies: Sequence[Study]) -> list[Table]:
    """The tables that have the same rows under every seed, with the means of their figures."""
    tables = [exhibit for study in studies for exhibit in study.exhibits if isinstance(exhibit, Table)]
    merged = []
    for members in grouped(tables, _outline).values():
        if len(members) == len(studies):
            rows = [
                versions[0] if isinstance(versions[0], str) else [*map(_mean, zip(*versions, strict=True))]
                for versions in zip(*(table.rows for table in members), strict=True)
            ]
            notes = [note for note in members[0].notes if all(note in table.notes for table in members)]
            merged.append(members[0].model_copy(update={"rows": rows, "notes": notes}))
    return merged
