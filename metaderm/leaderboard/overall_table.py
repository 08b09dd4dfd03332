"""The overall ranking as a table: a row for each method."""

from metaderm.leaderboard.boards import marked_differences
from metaderm.leaderboard.collect import grouped
from metaderm.leaderboard.exhibits import PaperTable
from metaderm.leaderboard.labels import exposure_mark, exposure_notes, method_notes
from metaderm.leaderboard.overall import Method, Overall
from metaderm.leaderboard.paper import Layout, dataset_title, mark_best
from metaderm.leaderboard.rankings import cost_cells, full_names
from metaderm.results.benchmark import tasks_text
from metaderm.results.exhibits import Cell, Value
from metaderm.results.record import Record
from metaderm.text import and_list, counted, with_caveats

MEANS = (
    "Each dataset weighs the same. The mean rank is a method's place in its division, averaged over the "
    "tasks. MFLOPs embed one image, and training is the median for one model."
)


def _records(method: Method) -> list[Record]:
    return [record for entry in method.entries.values() for record in entry.records]


def _cells(overall: Overall, method: Method, brief: bool) -> dict[str, Cell]:
    records = _records(method)
    name = method.entry.short if brief else method.entry.label
    cells: dict[str, Cell] = {"method": name + exposure_mark(records)}
    if method.ran(overall.tasks):
        cells["mean accuracy"] = overall.accuracy(method)
    for dataset, tasks in overall.datasets.items():
        cells[dataset_title(dataset)] = overall.accuracy(method, tasks) if method.ran(tasks) else None
    cells["seeds"] = min(len(entry.records) for entry in method.entries.values())
    return cells | cost_cells(records)


def tasks_note(overall: Overall) -> str:
    """Which tasks are compared, on which copies."""
    datasets = []
    for dataset, tasks in overall.datasets.items():
        by_ways = grouped(tasks, lambda task: task.ways)
        by_shots = grouped(by_ways, lambda ways: tuple(task.shots for task in by_ways[ways]))  # noqa: B023
        datasets += [
            (with_caveats(dataset_title(dataset), overall.boards[tasks[0]].first.caveats), tuple(ways), shots)
            for shots, ways in by_shots.items()
        ]
    parts = [
        f"{and_list([f'{n}-way' for n in ways])} with {and_list([f'{k}' for k in shots])} "
        f"shot{'s' * (shots != (1,))} on {and_list([name for name, *_ in members])}"
        for (ways, shots), members in grouped(datasets, lambda named: named[1:]).items()
    ]
    return f"The tasks are {'; '.join(parts)}."


def _lacking_notes(overall: Overall) -> list[str]:
    lacking = grouped(
        (method for method in overall.methods if not method.ran(overall.tasks)),
        lambda method: tuple(task for task in overall.tasks if task not in method.entries),
    )
    return [
        f"No mean for {'; '.join(method.entry.short for method in methods)}: "
        f"not run on {tasks_text(tasks, overall.tasks)}."
        for tasks, methods in lacking.items()
    ]


def overall_table(overall: Overall, baseline: str | None, layout: Layout, brief: bool = True) -> PaperTable:
    """`brief` shortens the methods' labels."""
    complete = {method.entry.label: method for method in overall.complete}
    differences = {}
    if base := complete.get(baseline or ""):
        differences = marked_differences(
            {label: overall.minus(method, base) for label, method in complete.items() if method is not base}
        )
    datasets = [dataset_title(name) for name in overall.datasets]
    columns = ["method", "mean accuracy", *["difference"] * bool(differences), "mean rank", *datasets]
    columns += ["seeds", *cost_cells(_records(overall.methods[0]))]
    rows: list[list[Cell] | str] = []
    divisions = layout.divisions(overall.methods, lambda m: m.entry.label, lambda m: m.first.division)
    for division, methods in divisions.items():
        cells = {method.entry.label: _cells(overall, method, brief) for method in methods}
        ranked = [method for method in methods if method.entry.label in complete and division != "floor"]
        for method, rank in zip(ranked, overall.mean_ranks(ranked) if ranked else [], strict=True):
            cells[method.entry.label]["mean rank"] = Value(value=rank, unit="number")
        for label, row in cells.items():
            row["difference"] = differences.get(label)
        mark_best(division, list(cells.values()), ["mean accuracy", *datasets])
        mark_best(division, list(cells.values()), ["mean rank"], min)
        rows += [division, *([row.get(name) for name in columns] for row in cells.values())]
    records = [record for method in overall.methods for record in _records(method)]
    notes = [tasks_note(overall), *_lacking_notes(overall), *overall.omissions, MEANS]
    about_names = full_names([method.entry for method in overall.methods]) * brief + method_notes(records)
    if benchmark := overall.benchmark:
        title = f"{benchmark.title}: accuracy on {len(overall.tasks)} of its {len(benchmark.tasks)} tasks"
    else:
        first = overall.methods[0].first
        rules = first.question.rpartition(", ")[0] + ", with the head" * first.with_head
        title = f"Accuracy on {counted(len(overall.tasks), 'task')}: {rules}"
    notes += about_names + exposure_notes(records)
    return PaperTable(
        title=title,
        columns=columns,
        rows=rows,
        notes=notes,
        name_notes=about_names,
        csv_fields={"table": title},
    )
