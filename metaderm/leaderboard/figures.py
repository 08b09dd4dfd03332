"""The report's charts, for boards that differ only in their shots."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from metaderm.leaderboard.boards import Board, Entry
from metaderm.leaderboard.collect import grouped
from metaderm.leaderboard.exhibits import NotedChart, NotedHeatMap
from metaderm.leaderboard.styles import Styles
from metaderm.results.exhibits import Cell, Chart, Exhibit, Series, Table, Value
from metaderm.text import some

MAX_METHODS = 12  # in one chart
MAX_PAIR_CLASSES = 14
UNDECIDED = "A 95% interval that crosses the dotted line leaves open which is better."
NEVER_MET = "An empty cell is a pair of classes that never met in an episode."


def _shown(boards: Sequence[Board]) -> list[Entry]:
    """The floors, and the best of each division in turn."""
    entries = {entry.label: entry for board in boards for entry in board.entries}.values()
    divisions = grouped(sorted(entries, key=lambda entry: -entry.accuracy.value), lambda e: e.first.division)
    places = {entry.label: place for members in divisions.values() for place, entry in enumerate(members)}
    kept = set(sorted(places, key=places.__getitem__)[:MAX_METHODS])
    return [entry for members in divisions.values() for entry in members if entry.label in kept]


def _best_only(boards: Sequence[Board]) -> list[str]:
    count = len({entry.label for board in boards for entry in board.entries})
    return [f"Of {count} methods, the best {MAX_METHODS} of the divisions are drawn."] * (count > MAX_METHODS)


def shots_chart(boards: Sequence[Board], styles: Styles) -> NotedChart:
    lines: list[Series] = [
        styles.series(
            shown, {float(b.first.shots): entry.accuracy for b in boards if (entry := b.find(shown.label))}
        )
        for shown in _shown(boards)
    ]
    dropped = {
        after.shots: gone
        for before, after in pairwise(board.first for board in boards)
        if (gone := [name for name in before.classes if name not in after.classes])
    }
    notes = [
        f"† At {shots} shots, classes that are too small drop out, so the task changes: {some(names, 8)}."
        for shots, names in dropped.items()
    ]
    ways = {board.first.ways for board in boards}
    chance = 1 / min(ways) if len(ways) == 1 else None
    return NotedChart(
        title="Accuracy against shots, with 95% intervals", style="lines", x_label="shots",
        y_label="accuracy", series=lines, baseline=chance, marks=list(dropped),
        notes=[*notes, *["The dotted line is chance."] * bool(chance), *_best_only(boards)],
    )  # fmt: skip


def _differences_chart(boards: Sequence[Board], baseline: str | None, styles: Styles) -> list[Chart]:
    board = boards[-1]
    ranked = [entry for entry in board.entries if entry.rank] or board.entries
    base = board.find(baseline) or max(ranked, key=lambda entry: entry.accuracy.value)
    others = [entry for entry in _shown([board]) if entry is not base]
    chart = NotedChart(
        title=f"Paired differences from {base.short}, {board.first.shots}-shot", style="intervals",
        x_label="", y_label="accuracy (points)", baseline=0,
        series=[styles.series(entry, {entry.short: entry.minus(base)[0]}) for entry in others],
        notes=[UNDECIDED, *_best_only([board])],
    )  # fmt: skip
    return [chart] * bool(others)


def _class_chart(board: Board) -> list[Chart]:
    sizes, series = board.first.class_sizes, []
    for side, names in (("head", board.first.head), ("tail", board.first.tail)):
        ranked = sorted((name for name in names if name in sizes), key=lambda name: -sizes[name])
        series += [Series(name=side, x=ranked, y=[sizes[name] for name in ranked])] * bool(ranked)
    chart = Chart(
        title="Images in each class", style="bars", x_label="", y_label="images", series=series,
        percent=False, log=True,
    )  # fmt: skip
    return [chart] * bool(series)


def _matrices(entry: Entry) -> list[NotedHeatMap]:
    record, names = entry.first, list(entry.first.per_class)
    if not record.confusion:
        return []
    counts, about = np.array(record.confusion), f"{entry.short}, {record.shots}-shot"
    met = np.isfinite(np.array(record.pair_accuracy, float)) | np.eye(len(names), dtype=bool)
    shares = np.ma.masked_array(counts / counts.sum(1, keepdims=True), ~met).tolist()
    unmet = [NEVER_MET] * (not met.all())
    confusion = NotedHeatMap(
        title=f"Confusion: {about}", row_label="true", column_label="predicted", rows=names, columns=names,
        values=shares, notes=["Each row is the share of one class's queries that got each answer.", *unmet],
    )  # fmt: skip
    pairs = NotedHeatMap(
        title=f"Accuracy by pair: {about}", row_label="", column_label="", rows=names, columns=names,
        values=record.pair_accuracy, limits=(0.5, 1), notes=["When only these two classes compete.", *unmet],
    )  # fmt: skip
    return [confusion, pairs] if 2 < len(names) <= MAX_PAIR_CLASSES else [confusion]


def _class_table(leaders: Sequence[Entry]) -> Table:
    measures = ("sensitivity", "specificity")
    rows: list[list[Cell] | str] = []
    for entry in leaders:
        rows.append(entry.short)
        for name, scores in entry.first.per_class.items():
            rows.append([name, *(Value(value=getattr(scores, measure)) for measure in measures)])
    return Table(title=f"By class, {leaders[0].first.shots}-shot", columns=["class", *measures], rows=rows)


def method_figures(boards: Sequence[Board], baseline: str | None, styles: Styles) -> list[Exhibit]:
    return [shots_chart(boards, styles), *_differences_chart(boards, baseline, styles)]


def class_figures(board: Board) -> list[Exhibit]:
    """Matrices are drawn for each division's leader, from its first seed."""
    divisions = grouped(board.entries, lambda entry: entry.first.division)
    leaders = [entries[0] for name, entries in divisions.items() if name != "floor" or len(divisions) == 1]
    return [
        *(matrix for entry in leaders for matrix in _matrices(entry)),
        *_class_chart(board),
        _class_table(leaders),
    ]
