"""The table that `bench` prints."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from metaderm.leaderboard.collect import by_division, grouped
from metaderm.leaderboard.labels import exposure_mark, exposure_notes, method_notes, short_names
from metaderm.reports.tables import as_text
from metaderm.results.exhibits import Cell, Table
from metaderm.results.record import Record
from metaderm.scoring.scores import Interval
from metaderm.text import some, with_caveats

LEGEND = (
    "Percent. ± is the 95% interval over lesions and episodes; the usual one, over episodes alone, is in\n"
    "brackets and is too narrow. For research: these are not clinical figures."
)


def _title(record: Record) -> str:
    return f"{with_caveats(record.dataset, record.caveats)}, {record.question}"


def _estimate(value: float, interval: Interval) -> str:
    return f"{100 * value:.1f} ± {100 * interval.groups:.1f} [{100 * interval.episodes:.1f}]"


def _percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.1f}"


def _variant(record: Record) -> str:
    return "" if record.variant == record.name else record.variant


def _columns(records: Sequence[Record]) -> dict[str, Callable[[Record], Any]]:
    def any_has(condition: Callable[[Record], Any]) -> bool:
        return any(map(condition, records))

    names = dict(zip(map(id, records), short_names(records), strict=True))
    differing = len({record.classes for record in records}) > 1
    columns: dict[str, Callable[[Record], Any] | bool] = {
        "learner": lambda r: names[id(r)] + exposure_mark([r]),
        "backbone": lambda r: r.backbone,
        "variant": any_has(_variant) and _variant,
        "seed": len({r.seed for r in records}) > 1 and (lambda r: r.seed),
        "ways": any_has(lambda r: r.all_ways) and (lambda r: r.ways),
        "shots": lambda r: f"{r.shots}{'*' * (differing and bool(r.left_out))}",
        "episodes": lambda r: r.episodes,
        "accuracy": lambda r: _estimate(r.accuracy, r.accuracy_interval),
        "AUC": lambda r: _estimate(r.auc, r.auc_interval),
        "majority": any_has(lambda r: r.queries == "all" and r.protocol != "strict")
        and (lambda r: _percent(r.majority_rate)),
        "top-3": any_has(lambda r: r.ways > 3) and (lambda r: _percent(r.top3_accuracy)),
        "common as rare": any_has(lambda r: r.with_head) and (lambda r: _percent(r.common_called_rare)),
    }
    return {name: cell for name, cell in columns.items() if callable(cell)}


def _per_class(records: Sequence[Record]) -> Table:
    """The clinic's question, for each method at its largest number of shots."""
    shots = max(record.shots for record in records)
    shown = [record for record in records if record.shots == shots]
    rows: list[list[Cell] | str] = [["", *(r.backbone for r in shown)]]
    for name in sorted({name for record in shown for name in record.per_class}):
        scores = [record.per_class.get(name) for record in shown]
        rows.append(
            [name, *(f"{_percent(s.sensitivity)} / {_percent(s.specificity)}" if s else "" for s in scores)]
        )
    columns = [
        "class",
        *(f"{name} {_variant(r)}".strip() for name, r in zip(short_names(shown), shown, strict=True)),
    ]
    return Table(title=f"Sensitivity / specificity, {shots}-shot", columns=columns, rows=rows)


def _tables(title: str, records: Sequence[Record]) -> list[Table]:
    columns = _columns(records)
    table = Table(title=title, columns=list(columns), rows=[])
    for name, members in by_division(records, lambda r: r.division).items():
        table.rows.append(name)
        table.rows.extend([str(cell(record)) for cell in columns.values()] for record in members)
    for shots, names in grouped(records, lambda r: (r.shots, r.left_out)):
        if names:
            table.notes.append(
                f"* Too small for {shots}-shot episodes, so left out ({len(names)}): {some(names, 100)}"
            )
    table.notes.extend(method_notes(records))
    table.notes.extend(exposure_notes(records))
    return [table, _per_class(records)] if any(r.all_ways or r.with_head for r in records) else [table]


def format_results(records: Iterable[Record]) -> str:
    """Records as plain-text tables, one for each dataset, protocol and number of ways.

    Args:
        records: From `bench` or `read_record`.
    """
    tables = [table for titled in grouped(records, _title).items() for table in _tables(*titled)]
    return "\n\n".join([*map(as_text, tables), LEGEND])
