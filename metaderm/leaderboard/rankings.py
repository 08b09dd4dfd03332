"""Boards as tables: one ranking for each, or pivoted as in a paper."""

import re
from collections.abc import Sequence
from statistics import fmean, median

from metaderm.leaderboard.boards import Board, Entry, mean_field
from metaderm.leaderboard.collect import PUBLISHED, grouped
from metaderm.leaderboard.exhibits import PaperTable
from metaderm.leaderboard.labels import exposure_mark, exposure_notes, method_notes
from metaderm.leaderboard.paper import Layout, dataset_title, mark_best
from metaderm.leaderboard.published import Published
from metaderm.results.exhibits import Cell, Value
from metaderm.results.record import Record
from metaderm.text import flag, some

CHANGING_THE_TEST = ("tail", "where", "label_map")
MORE_SCORES = {"balanced accuracy": "balanced_accuracy", "F1": "f1", "calibration error": "calibration_error"}
COSTS = {"parameters": ("parameters", 1), "MFLOPs": ("flops", 1e6), "training (s)": ("train_seconds", 1)}
Row = dict[str, Cell]


def _percent(share: float | None) -> Value | None:
    return None if share is None else Value(value=share)


def cost_cells(records: Sequence[Record]) -> Row:
    """Medians, since one training on a busy machine can take many times as long as the others."""
    cells: Row = {}
    for column, (name, unit) in COSTS.items():
        values = [getattr(record, name) for record in records]
        cells[column] = None if None in values else round(median(values) / unit)
    return cells


def full_names(entries: Sequence[Entry]) -> list[str]:
    """A note that spells out the labels which were shortened."""
    shortened = dict.fromkeys(entry.label for entry in entries if entry.short != entry.label)
    return [f"In full: {'; '.join(shortened)}."] * bool(shortened)


def _command(entry: Entry) -> str:
    seeds = ",".join(str(record.seed) for record in entry.records)
    if not entry.first.models:
        return "; ".join(record.command for record in entry.records)
    return re.sub(r"--seed \d+", f"--seed {seeds}", entry.first.command)


def _other_classes(record: Record) -> list[str]:
    changes = [flag(option) for option in record.data.options if option in CHANGING_THE_TEST]
    note = f"Our {record.dataset} has {some(changes)}, so published figures may be for other images."
    return [note] * bool(changes)


def _shortened(board: Board) -> list[str]:
    count = board.entries[0].episodes
    longer = any(record.episodes > count for entry in board.entries for record in entry.records)
    return [
        f"Accuracy is on the first {count:,} episodes, which all ran. Other scores are of whole runs."
    ] * longer


def _cells(entry: Entry, brief: bool) -> Row:
    auc_width = fmean(record.auc_interval.groups for record in entry.records)
    return {
        "rank": entry.rank,
        "method": (entry.short if brief else entry.label) + exposure_mark(entry.records),
        "seeds": len(entry.records),
        "episodes": entry.episodes,
        "accuracy": entry.accuracy,
        "AUC": Value.within(fmean(record.auc for record in entry.records), auc_width),
        **{column: _percent(mean_field(entry.records, name)) for column, name in MORE_SCORES.items()},
        **cost_cells(entry.records),
        "made by": _command(entry),
    }


def ranking(
    board: Board,
    published: Sequence[Published],
    baseline: str | None,
    layout: Layout,
    wide: bool,
    brief: bool = False,
) -> PaperTable:
    """`wide` adds the scores that a page has no room for, and `brief` shortens the methods' labels."""
    first, differences = board.first, board.differences(baseline)
    columns = [name for name in _cells(board.entries[0], brief) if wide or name not in MORE_SCORES]
    if differences:
        columns.insert(columns.index("AUC"), "difference")
    rows: list[list[Cell] | str] = []
    for division, entries in layout.divisions(
        board.entries, lambda e: e.label, lambda e: e.first.division
    ).items():
        cells = [_cells(entry, brief) | {"difference": differences.get(entry.label)} for entry in entries]
        mark_best(division, cells, ["accuracy", "AUC"])
        rows += [division, *([row[name] for name in columns] for row in cells)]
    if beside := [figure for figure in published if figure.beside(first)]:
        rows.append(PUBLISHED)
    for figure in sorted(beside, key=lambda figure: -figure.accuracy):
        cited = {"method": figure.label, "accuracy": _percent(figure.accuracy), "AUC": _percent(figure.auc)}
        rows.append([(cited | {"made by": f"Protocol: {figure.protocol}"}).get(name) for name in columns])
    notes = [f"Too small, so left out: {some(first.left_out, 100)}."] * bool(first.left_out)
    notes += _other_classes(first) * bool(beside)
    if first.queries == "all" and first.protocol != "strict":
        notes.append(f"Always guessing an episode's largest class scores {100 * first.majority_rate:.1f}.")
    records = [entry.first for entry in board.entries]
    about_names = method_notes(records)
    notes += about_names + _shortened(board) + exposure_notes(records)
    subject = {"dataset": board.data} | {
        name: getattr(first, name) for name in ("split", "protocol", "ways", "shots")
    }
    return PaperTable(
        title=board.title, columns=columns, rows=rows, notes=notes, name_notes=about_names,
        csv_fields=subject,
        long_last_column=True,
    )  # fmt: skip


def _by_accuracy(rows: dict[tuple[str, str], Row], columns: Sequence[str]) -> list[tuple[str, str]]:
    """The rows' divisions and labels, by their mean over the columns that their whole division fills."""
    ordered = []
    for keys in grouped(rows, lambda key: key[0]).values():
        shared = [name for name in columns if all(name in rows[key] for key in keys)] or columns
        means = {
            key: fmean(cell.value for name in shared if isinstance(cell := rows[key].get(name), Value))
            for key in keys
        }
        ordered += sorted(keys, key=means.__getitem__, reverse=True)
    return ordered


def pivot(
    boards: Sequence[Board], published: Sequence[Published], baseline: str | None, layout: Layout, brief: bool
) -> PaperTable:
    """Boards that ask one question: methods as rows, datasets and shots as columns."""
    copies = grouped(boards, lambda board: board.data)
    several, named = len(copies) > 1, len({board.first.dataset for board in boards}) == len(copies)
    headings, accuracies = {"method": ("", "method")}, []
    notes = [f"Data: {'; '.join(copies)}."] * (several and named)
    cells: dict[tuple[str, str], Row] = {}  # by division and label
    entries = [entry for board in boards for entry in board.entries]
    for board in boards:
        first = board.first
        differs = len({other.first.classes for other in copies[board.data]}) > 1 and bool(first.left_out)
        shots = f"{first.shots}-shot" + "†" * differs
        name = f"{first.dataset if named else board.data}, " * several + shots
        notes += [f"† {name[:-1]} leaves out {some(first.left_out, 20)}."] * differs
        differences, shared = (
            board.differences(baseline),
            dataset_title(first.dataset) if named else board.data,
        )
        accuracies.append(name)
        headings[name] = shared, shots
        headings |= {f"{name} difference": (shared, "difference")} if differences else {}
        for entry in board.entries:
            row = cells.setdefault((entry.first.division, entry.label), {})
            row |= {name: entry.accuracy, f"{name} difference": differences.get(entry.label)}
        for figure in (figure for figure in published if figure.beside(first)):
            cells.setdefault((PUBLISHED, figure.label), {"method": figure.label})[name] = _percent(
                figure.accuracy
            )
            notes += [f"{figure.citation}, {figure.dataset}: {figure.protocol}.", *_other_classes(first)]
    for key, members in grouped(entries, lambda entry: (entry.first.division, entry.label)).items():
        cells[key]["method"] = (members[0].short if brief else key[1]) + exposure_mark(
            e.first for e in members
        )
    rows: list[list[Cell] | str] = []
    for division, keys in layout.divisions(
        _by_accuracy(cells, accuracies), lambda k: k[1], lambda k: k[0]
    ).items():
        mark_best(division, [cells[key] for key in keys], accuracies * (division != PUBLISHED))
        rows += [division, *([*map(cells[key].get, headings)] for key in keys)]
    records = [entry.first for entry in entries]
    about_names = full_names(entries) * brief + method_notes(records)
    notes += about_names + exposure_notes(records)
    notes += [note for board in boards for note in _shortened(board)]
    title = f"{boards[0].data}, " * (not several) + f"{boards[0].first.question}: accuracy"
    return PaperTable(
        title=title, columns=list(headings), headings=list(headings.values()) * several, rows=rows,
        notes=list(dict.fromkeys(notes)), name_notes=about_names, csv_fields={"table": title},
    )  # fmt: skip
