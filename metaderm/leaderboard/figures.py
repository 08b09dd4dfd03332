"""The report's charts, for boards that differ only in their shots."""

from collections.abc import Sequence

import numpy as np

from metaderm.leaderboard.boards import Board, Entry
from metaderm.leaderboard.collect import grouped
from metaderm.results.exhibits import Cell, Chart, Exhibit, HeatMap, Series, Table, Value

MAX_METHODS = 12  # in one chart
MAX_PAIR_CLASSES = 14


def _shown(boards: Sequence[Board]) -> list[str]:
    """Labels: the floors, and the best of each division in turn."""
    entries = list({own.label: own for board in boards for own in board.entries[::-1]}.values())
    divisions = grouped(sorted(entries, key=lambda own: -own.accuracy.value), lambda own: own.first.division)
    places = {own.label: place for members in divisions.values() for place, own in enumerate(members)}
    kept = set(sorted(places, key=places.__getitem__)[:MAX_METHODS])
    return [own.label for members in divisions.values() for own in members if own.label in kept]


def _best_only(shown: list[str], boards: Sequence[Board]) -> str:
    return f", for {len(shown)} of the methods" * any(len(board.entries) > len(shown) for board in boards)


def shots_chart(boards: Sequence[Board]) -> Chart:
    shown = _shown(boards)
    lines = [
        Series.of(
            label,
            {float(b.first.shots): own.accuracy for b in boards for own in b.entries if own.label == label},
        )
        for label in shown
    ]
    return Chart(
        title=f"Accuracy against shots, with 95% intervals{_best_only(shown, boards)}",
        style="lines",
        x_label="shots",
        y_label="accuracy",
        series=lines,
        baseline=1 / boards[0].first.ways,
    )


def _differences_chart(boards: Sequence[Board], baseline: str | None) -> list[Chart]:
    ranked = [own for own in boards[-1].entries if own.rank] or boards[-1].entries
    base = boards[-1].find(baseline) or max(ranked, key=lambda own: own.accuracy.value)
    shown, series = _shown(boards), []
    for board in boards:
        entries = {own.label: own for own in board.entries}
        if base.label in entries:
            others = [label for label in shown if label in entries and label != base.label]
            points = {label: entries[label].minus(entries[base.label])[0] for label in others}
            series += [Series.of(f"{board.first.shots}-shot", points)] * bool(points)
    title = f"Paired differences from {base.label}{_best_only(shown, boards)}"
    chart = Chart(
        title=title, style="intervals", x_label="", y_label="accuracy (points)", series=series, baseline=0
    )
    return [chart] * bool(series)


def _class_chart(board: Board) -> list[Chart]:
    own, series = board.first, []
    for side, names in (("head", own.head), ("tail", own.tail)):
        ranked = sorted(
            (name for name in names if name in own.class_sizes), key=lambda name: -own.class_sizes[name]
        )
        series += [Series(name=side, x=ranked, y=[own.class_sizes[name] for name in ranked])] * bool(ranked)
    chart = Chart(
        title="Images in each class",
        style="bars",
        x_label="",
        y_label="images",
        series=series,
        percent=False,
        log=True,
    )
    return [chart] * bool(series)


def _matrices(entry: Entry) -> list[HeatMap]:
    own, names = entry.first, list(entry.first.per_class)
    if not own.confusion:
        return []
    counts, about = np.array(own.confusion), f"{entry.label}, {own.shots}-shot"
    axes = {"rows": names, "columns": names}
    shares = (counts / counts.sum(1, keepdims=True)).tolist()
    confusion = {
        "title": f"Confusion: {about}",
        "row_label": "true",
        "column_label": "predicted",
        "values": shares,
    }
    pairs = {
        "title": f"Accuracy by pair: {about}",
        "row_label": "",
        "column_label": "",
        "values": own.pair_accuracy,
    }
    chosen = [confusion, pairs | {"limits": (0.5, 1)}] if 2 < len(names) <= MAX_PAIR_CLASSES else [confusion]
    return [HeatMap.model_validate(matrix | axes) for matrix in chosen]


def _class_table(leaders: Sequence[Entry]) -> Table:
    measures = ("sensitivity", "specificity")
    rows: list[list[Cell] | str] = []
    for entry in leaders:
        rows.append(entry.label)
        for name, scores in entry.first.per_class.items():
            rows.append([name, *(Value(value=getattr(scores, measure)) for measure in measures)])
    return Table(
        title=f"By class, {leaders[0].first.shots}-shot", columns=["class", *measures], rows=rows, folded=True
    )


def figures(boards: Sequence[Board], baseline: str | None) -> list[Exhibit]:
    """Matrices are drawn for each division's leader at the most shots, from its first seed."""
    divisions = grouped(boards[-1].entries, lambda own: own.first.division)
    leaders = [own[0] for name, own in divisions.items() if name != "floor" or len(divisions) == 1]
    return [
        shots_chart(boards),
        *_differences_chart(boards, baseline),
        *(matrix for entry in leaders for matrix in _matrices(entry)),
        *_class_chart(boards[-1]),
        _class_table(leaders),
    ]
