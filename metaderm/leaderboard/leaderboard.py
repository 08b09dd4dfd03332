"""`metaderm leaderboard`: any folders of records, as sections of tables and charts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from metaderm.data.dataset import Dataset
from metaderm.errors import MetadermError, unknown
from metaderm.leaderboard.boards import Board, label_of, make_boards
from metaderm.leaderboard.collect import collect, current, filtered, grouped
from metaderm.leaderboard.figures import figures
from metaderm.leaderboard.published import Published, read_published
from metaderm.leaderboard.rankings import pivot, ranking
from metaderm.results.exhibits import Exhibit, Section
from metaderm.results.record import Record
from metaderm.results.study import Study
from metaderm.text import comma_list, counted, some

Source = str | Path | Record | Study
MAX_ILLUSTRATED = 20  # groups of boards with charts, which take half a second each
LEGEND = (
    "Percent. ± is the 95% interval over lesions and episodes, and sd the spread over training seeds. "
    "For research: these are not clinical figures."
)
RANKS = (
    "A rank is one more than the number of methods in its division that are better by a paired test on the "
    "episodes that all ran (5% level, with Holm's correction). MFLOPs embed one image."
)


@dataclass(frozen=True)
class Leaderboard:
    boards: list[Board]
    studies: list[Study]
    published: list[Published]
    baseline: str | None
    pivoted: bool
    omissions: list[str]

    @property
    def notes(self) -> list[str]:
        compared = (
            f"Differences from {self.baseline} are paired, on the episodes that all ran; "
            "* holds at the 5% level after Holm's correction."
        )
        explained = [LEGEND, *[RANKS] * (not self.pivoted), *[compared] * bool(self.baseline)]
        return explained * bool(self.boards) + self.omissions

    def datasets(self, data: str | Path | None, options: Mapping[str, Any]) -> list[Dataset]:
        """The boards' own data, read with the options that their records were made with."""
        firsts = {(board.first.dataset, board.first.tail): board.first for board in self.boards}.values()
        if data and len({own.dataset for own in firsts}) > 1:
            raise MetadermError("--data is the place of one dataset. Choose it with --dataset.")
        return [record.open_dataset(data, **options) for record in firsts]

    def tables(self, wide: bool = False) -> list[Section]:
        """`wide` adds the scores that a page has no room for."""
        if self.pivoted:
            questions = grouped(self.boards, lambda board: board.first.question).values()
            exhibits: list[Exhibit] = [pivot(boards, self.published, self.baseline) for boards in questions]
        else:
            exhibits = [ranking(board, self.published, self.baseline, wide) for board in self.boards]
        return [Section(title="", exhibits=exhibits, notes=self.notes)]

    def report(self) -> list[Section]:
        """For each dataset and question: a summary, charts, and the rankings. Then the studies."""
        sections = []
        for place, (title, boards) in enumerate(
            grouped(self.boards, lambda b: f"{b.data}, {b.first.question}").items()
        ):
            summary = pivot(boards, self.published, self.baseline).model_copy(update={"title": "Accuracy"})
            rankings = [
                ranking(board, self.published, self.baseline, wide=True).model_copy(
                    update={"title": f"Ranking, {board.first.shots}-shot", "folded": board is not boards[-1]}
                )
                for board in boards
            ]
            charts = figures(boards, self.baseline) if place < MAX_ILLUSTRATED else []
            notes = [f"Charts are drawn for the first {MAX_ILLUSTRATED} sections. Filter to see these."] * (
                not charts
            )
            sections.append(Section(title=title, exhibits=[summary, *charts, *rankings], notes=notes))
        return [*sections, *self.studies]


def make_leaderboard(
    runs: Source | Iterable[Source] = "runs",
    *,
    pivot: bool = False,
    baseline: str | None = None,
    published: Iterable[str | Path] = (),
    superseded: bool = False,
    **filters: Any,
) -> Leaderboard:
    """Rank the records in folders, files or memory. `format_leaderboard` writes the result.

    `filters` are `dataset`, `protocol`, `split`, `ways`, `shots`, `learner`, `backbone`, `preset` and `seed`.
    """
    sources = [runs] if isinstance(runs, str | Path | Record | Study) else list(runs)
    found = collect(sources)
    everything = found.records
    latest = everything if superseded else current(everything)
    studies = sorted(found.studies, key=lambda study: (study.dataset, study.kind, study.title))
    shown = latest
    if wanted := set(comma_list(filters.pop("dataset", None) or ())):
        present = {own.dataset for own in latest} | {
            name for own in studies for name in own.dataset.split("+")
        }
        for name in sorted(wanted - present):
            raise unknown("--dataset among these records:", name, present)
        studies = [study for study in studies if wanted & set(study.dataset.split("+"))]
        shown = [record for record in latest if record.dataset in wanted]
    boards = make_boards(filtered(shown, filters) if shown else [])
    if not boards and not studies:
        places = some(source for source in sources if isinstance(source, str | Path))
        raise MetadermError(
            f"There are no records to show in {places}. Name --out folders of bench or score."
        )
    baseline = label_of(boards, baseline, "baseline") if baseline else None
    omissions = [f"Left out as damaged: {some(found.damaged, 20)}."] * bool(found.damaged)
    if hidden := len(everything) - len(latest):
        omissions.append(f"Hidden as superseded by a later revision: {counted(hidden, 'record')}.")
    extra = [Path(path) for path in ([published] if isinstance(published, str | Path) else published)]
    return Leaderboard(boards, studies, read_published(extra), baseline, pivot, omissions)
