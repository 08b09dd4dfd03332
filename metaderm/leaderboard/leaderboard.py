"""`metaderm leaderboard`: any folders of records, as ranked tables."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from metaderm.data.dataset import Dataset
from metaderm.errors import MetadermError, unknown
from metaderm.leaderboard.boards import Board, make_boards
from metaderm.leaderboard.collect import collect, current, filtered, grouped
from metaderm.leaderboard.exhibits import PaperTable
from metaderm.leaderboard.labels import label_meant, labels_meant, method_labels
from metaderm.leaderboard.overall import Overall, counting_boards, make_overall
from metaderm.leaderboard.overall_table import overall_table
from metaderm.leaderboard.paper import Layout
from metaderm.leaderboard.published import Published, read_published
from metaderm.leaderboard.rankings import pivot, ranking
from metaderm.leaderboard.reference import beside_ours
from metaderm.results.benchmark import DEFAULT, Benchmark, find_benchmark
from metaderm.results.exhibits import Section
from metaderm.results.record import Record
from metaderm.results.study import Study
from metaderm.text import comma_list, counted, some

Source = str | Path | Record | Study
LEGEND = (
    "Percent. ± is the 95% interval over lesions and episodes, and sd the spread over training seeds. "
    "For research: these are not clinical figures."
)
RANKS = (
    "A rank is one more than the number of methods in its division that are better by a paired test on the "
    "episodes that all ran (5% level, with Holm's correction), but never behind a less accurate method's. "
    "MFLOPs embed one image."
)


@dataclass(frozen=True)
class Leaderboard:
    boards: list[Board]
    studies: list[Study]
    benchmark: Benchmark | None
    published: list[Published]
    show_published: bool  # in the tables for a paper too
    baseline: str | None
    pivoted: bool
    layout: Layout
    omissions: list[str]

    @property
    def notes(self) -> list[str]:
        compared = (
            f"Differences from {self.baseline} are paired, on the episodes that all ran; "
            "* holds at the 5% level after Holm's correction."
        )
        ranked = not (self.pivoted or self.benchmark)
        explained = [LEGEND, *[RANKS] * ranked, *[compared] * bool(self.baseline)]
        return explained * bool(self.boards) + self.omissions

    @property
    def published_on_request(self) -> list[Published]:
        return self.published * self.show_published

    @cached_property
    def overall(self) -> Overall:
        """Over the benchmark's tasks. If no method has run any, over the tasks that are there."""
        benchmark = self.benchmark or find_benchmark(DEFAULT)
        counting = counting_boards(self.boards, benchmark)
        if self.benchmark or any(entry.rank for board in counting for entry in board.entries):
            return make_overall(counting, benchmark)
        return make_overall(self.boards, None)

    def datasets(self, data: str | Path | None, options: Mapping[str, Any]) -> list[Dataset]:
        """The boards' own data, read with the options that their records were made with."""
        firsts = {(board.first.dataset, board.first.tail): board.first for board in self.boards}.values()
        if data and len({first.dataset for first in firsts}) > 1:
            raise MetadermError("--data is the place of one dataset. Choose it with --dataset.")
        return [record.reopen(None, data, options)[0] for record in firsts]

    def tables(self, wide: bool = False) -> list[Section]:
        """`wide` gives the methods' whole labels, and adds the scores that a page has no room for."""
        tables: list[PaperTable]
        if self.pivoted:
            tables = [
                pivot(boards, self.published_on_request, self.baseline, self.layout, brief=not wide)
                for boards in grouped(self.boards, lambda board: board.first.question).values()
            ]
        elif self.benchmark:
            if self.baseline and self.baseline not in [
                method.entry.label for method in self.overall.complete
            ]:
                raise MetadermError(
                    f"The baseline {self.baseline} has not run all the tasks. Narrow them with --dataset."
                )
            tables = [overall_table(self.overall, self.baseline, self.layout, brief=not wide)]
        else:
            tables = [
                ranking(board, self.published, self.baseline, self.layout, wide) for board in self.boards
            ]
        if self.layout.captioned:
            return [Section(title="", exhibits=[self.layout.with_caption(tables, self.notes)])]
        return [Section(title="", exhibits=[*tables], notes=self.notes)]


def _of_benchmark(records: Sequence[Record], benchmark: Benchmark) -> tuple[list[Record], list[str]]:
    """The records that count, with ours beside them, and notes on those that do not."""
    objections = Counter(
        benchmark.objection(record) if benchmark.asks(record) else "they are of other tasks"
        for record in records
    )
    notes = [
        f"Not counted, as {reason}: {counted(n, 'record')}." for reason, n in objections.items() if reason
    ]
    counting, about_ours = beside_ours([record for record in records if benchmark.counts(record)], benchmark)
    return counting, about_ours + notes


def _of_datasets(
    records: list[Record], studies: list[Study], names: str | Sequence[str] | None
) -> tuple[list[Record], list[Study]]:
    if not (wanted := set(comma_list(names or ()))):
        return records, studies
    present = {
        name for result in (*records, *studies) for name in (result.dataset, *result.dataset.split("+"))
    }
    for name in sorted(wanted - present):
        raise unknown("--dataset among these records:", name, present)
    chosen = [study for study in studies if wanted & set(study.dataset.split("+"))]
    return [record for record in records if record.dataset in wanted], chosen


def _renamed(records: list[Record], names: Mapping[str, str]) -> list[Record]:
    labels = method_labels(records) if names else {}
    methods = {labels[record.key]: record for record in records if labels}
    new = {label: name for given, name in names.items() for label in labels_meant(methods, given, "rename")}
    return [
        record.model_copy(update={"name": name}) if (name := new.get(labels.get(record.key, ""))) else record
        for record in records
    ]


def make_leaderboard(
    runs: Source | Iterable[Source] = "runs",
    *,
    benchmark: str | None = None,
    pivot: bool = False,
    baseline: str | None = None,
    published: Iterable[str | Path] = (),
    encoding: str | None = None,
    show_published: bool = False,
    superseded: bool = False,
    rename: Mapping[str, str] | None = None,
    order: str | Sequence[str] = (),
    caption: str = "",
    label: str = "",
    **filters: Any,
) -> Leaderboard:
    """Rank the records in folders, files or memory. `format_leaderboard` writes the result.

    A method is named by its label, its display name, or some of its words, as in "finetune p4m".

    Args:
        runs: Folders, files, records or studies.
        benchmark: A name such as "rare-skin". It gives one overall table, with our results beside these.
        pivot: Whether methods are rows, and datasets and shots are columns.
        baseline: The method from which paired differences are taken.
        published: Tables of more published figures.
        encoding: That of those tables, if they are not UTF-8.
        show_published: Whether a pivot has published figures too. `published` implies it.
        superseded: Whether to keep results of earlier revisions.
        rename: Display names, by the methods that get them.
        order: The methods that come first, in this order.
        caption: The title of the one table. In LaTeX it makes a numbered float.
        label: That float's label.
        filters: `dataset`, `protocol`, `split`, `ways`, `shots`, `learner`, `backbone`, `preset` and `seed`.
    """
    sources = [runs] if isinstance(runs, str | Path | Record | Study) else list(runs)
    chosen = find_benchmark(benchmark) if benchmark else None
    found = collect(sources)
    everything, omissions = _of_benchmark(found.records, chosen) if chosen else (found.records, [])
    latest = everything if superseded else current(everything)
    studies = sorted(found.studies, key=lambda study: (study.dataset, study.kind, study.title))
    shown, studies = _of_datasets(latest, studies, filters.pop("dataset", None))
    boards = make_boards(_renamed(filtered(shown, filters), rename or {}) if shown else [])
    if not boards and (chosen or not studies):
        places = some(source for source in sources if isinstance(source, str | Path))
        raise MetadermError(
            f"There are no records to show in {places}. Name --out folders of bench or score."
        )
    methods = {entry.label: entry.first for board in boards for entry in board.entries}
    places_by_label: dict[str, int] = {}
    for given in comma_list(order):
        place = len(places_by_label)
        places_by_label = dict.fromkeys(labels_meant(methods, given, "order"), place) | places_by_label
    omissions += [f"Left out as damaged: {some(found.damaged, 20)}."] * bool(found.damaged)
    if hidden := len(everything) - len(latest):
        omissions.append(f"Hidden as superseded by a later revision: {counted(hidden, 'record')}.")
    extra = [Path(path) for path in ([published] if isinstance(published, str | Path) else published)]
    return Leaderboard(
        boards, studies, chosen, read_published(extra, encoding), show_published or bool(extra),
        label_meant(methods, baseline, "baseline") if baseline else None, pivot,
        Layout(places_by_label, caption, label), omissions,
    )  # fmt: skip
