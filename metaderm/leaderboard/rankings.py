"""Boards as tables: one ranking for each, or pivoted as in a paper."""

import re
from collections.abc import Sequence

from metaderm.leaderboard.boards import Board, Entry
from metaderm.leaderboard.collect import grouped
from metaderm.leaderboard.labels import method_notes
from metaderm.leaderboard.published import Published
from metaderm.results.exhibits import Cell, Table, Value
from metaderm.results.record import Record
from metaderm.text import some

PUBLISHED = "published under other protocols, and not ranked"
EXPOSED = "(!) Pretrained on this dataset: it may have seen the test images."
CHANGING_THE_TEST = ("--tail", "--where", "--label-map")
MORE_SCORES = {"balanced accuracy": "balanced_accuracy", "F1": "f1", "calibration error": "calibration_error"}


def _percent(share: float | None) -> Value | None:
    return None if share is None else Value(value=share)


def _number(value: float | None, unit: float = 1) -> int | None:
    return None if value is None else round(value / unit)


def _name(entry: Entry) -> str:
    return entry.label + " (!)" * entry.first.saw_test_set


def _command(entry: Entry) -> str:
    seeds = ",".join(str(record.seed) for record in entry.records)
    if not entry.first.models:
        return "; ".join(record.command for record in entry.records)
    return re.sub(r"--seed \d+", f"--seed {seeds}", entry.first.command)


def _other_classes(own: Record) -> list[str]:
    changes = [word for word in own.command.split() if word in CHANGING_THE_TEST]
    return [f"Our {own.dataset} has {some(changes)}, so published figures may be for other images."] * bool(
        changes
    )


def _shortened(board: Board) -> list[str]:
    count = board.entries[0].episodes
    longer = any(record.episodes > count for entry in board.entries for record in entry.records)
    return [
        f"Accuracy is on the first {count:,} episodes, which all ran. Other scores are of whole runs."
    ] * longer


def _cells(entry: Entry) -> dict[str, Cell]:
    auc_width = sum(record.auc_interval.groups for record in entry.records) / len(entry.records)
    return {
        "rank": entry.rank,
        "method": _name(entry),
        "seeds": len(entry.records),
        "episodes": entry.episodes,
        "accuracy": entry.accuracy,
        "AUC": Value.within(entry.mean("auc") or 0, auc_width),
        **{column: _percent(entry.mean(name)) for column, name in MORE_SCORES.items()},
        "parameters": entry.first.parameters,
        "MFLOPs": _number(entry.first.flops, 1e6),
        "training (s)": _number(entry.mean("train_seconds")),
        "made by": _command(entry),
    }


def ranking(board: Board, published: Sequence[Published], baseline: str | None, wide: bool) -> Table:
    own, differences = board.first, board.differences(baseline)
    columns = [name for name in _cells(board.entries[0]) if wide or name not in MORE_SCORES]
    if differences:
        columns.insert(columns.index("AUC"), "difference")
    rows: list[list[Cell] | str] = []
    for division, entries in grouped(board.entries, lambda entry: entry.first.division).items():
        cells = [_cells(entry) | {"difference": differences.get(entry.label)} for entry in entries]
        rows += [division, *([row[name] for name in columns] for row in cells)]
    if beside := [figure for figure in published if figure.beside(own)]:
        rows.append(PUBLISHED)
    for figure in beside:
        cited = {"method": figure.label, "accuracy": _percent(figure.accuracy), "AUC": _percent(figure.auc)}
        rows.append([(cited | {"made by": f"Protocol: {figure.protocol}"}).get(name) for name in columns])
    notes = [f"Too small, so left out: {some(own.left_out, 100)}."] * bool(own.left_out)
    notes += _other_classes(own) * bool(beside)
    if own.queries == "all" and own.protocol != "strict":
        notes.append(f"Always guessing an episode's largest class scores {100 * own.majority_rate:.1f}.")
    notes += method_notes([entry.first for entry in board.entries]) + _shortened(board)
    notes += [EXPOSED] * any(entry.first.saw_test_set for entry in board.entries)
    facts = {"dataset": board.data} | {
        name: getattr(own, name) for name in ("split", "protocol", "ways", "shots")
    }
    return Table(
        title=board.title, columns=columns, rows=rows, notes=notes, facts=facts, long_last_column=True
    )


def pivot(boards: Sequence[Board], published: Sequence[Published], baseline: str | None) -> Table:
    """Boards that ask one question: methods as rows, datasets and shots as columns."""
    several = len({board.data for board in boards}) > 1
    class_sets = {
        data: {own.first.classes for own in members}
        for data, members in grouped(boards, lambda b: b.data).items()
    }
    short = len({board.first.dataset for board in boards}) == len(class_sets)
    columns, notes = ["method"], [f"Data: {'; '.join(class_sets)}."] * (several and short)
    cells: dict[tuple[str, str], dict[str, Cell]] = {}  # by division and method
    for board in boards:
        own = board.first
        differs = len(class_sets[board.data]) > 1 and bool(own.left_out)
        name = f"{own.dataset if short else board.data}, " * several + f"{own.shots}-shot" + "†" * differs
        notes += [f"† {name[:-1]} leaves out {some(own.left_out, 20)}."] * differs
        differences = board.differences(baseline)
        columns += [name, *[f"{name} difference"] * bool(differences)]
        for entry in board.entries:
            row = cells.setdefault((entry.first.division, _name(entry)), {})
            row |= {name: entry.accuracy, f"{name} difference": differences.get(entry.label)}
        for figure in (figure for figure in published if figure.beside(own)):
            cells.setdefault((PUBLISHED, figure.label), {})[name] = _percent(figure.accuracy)
            notes += [f"{figure.citation}, {figure.dataset}: {figure.protocol}.", *_other_classes(own)]
    rows: list[list[Cell] | str] = []
    divisions = grouped(cells, lambda key: key[0])
    for division in sorted(divisions, key=lambda name: (name == PUBLISHED, name == "floor", name)):
        rows += [division, *([key[1], *map(cells[key].get, columns[1:])] for key in divisions[division])]
    notes += method_notes([entry.first for board in boards for entry in board.entries])
    notes += [note for board in boards for note in _shortened(board)]
    notes += [EXPOSED] * any(method.endswith("(!)") for _, method in cells)
    title = f"{boards[0].data}, " * (not several) + f"{boards[0].first.question}: accuracy"
    return Table(
        title=title, columns=columns, rows=rows, notes=list(dict.fromkeys(notes)), facts={"table": title}
    )
