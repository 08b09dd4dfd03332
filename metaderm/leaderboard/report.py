"""The parts of the HTML report, in the order and the groups of its contents."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from metaderm.config.settings import assignment
from metaderm.leaderboard.boards import Board
from metaderm.leaderboard.collect import grouped
from metaderm.leaderboard.figures import class_figures, method_figures
from metaderm.leaderboard.findings import lowest_accuracy, ranking_findings
from metaderm.leaderboard.labels import without_tags
from metaderm.leaderboard.leaderboard import RANKS, Leaderboard
from metaderm.leaderboard.narrow import for_narrow_screens, with_columns
from metaderm.leaderboard.overall import Overall
from metaderm.leaderboard.overall_table import overall_table
from metaderm.leaderboard.paper import dataset_title
from metaderm.leaderboard.rankings import pivot, ranking
from metaderm.leaderboard.seeds import mean_tables, repeats
from metaderm.leaderboard.styles import Styles
from metaderm.results.exhibits import Exhibit, Section, Table
from metaderm.results.study import Study
from metaderm.text import and_list, counted, with_caveats

STUDY_GROUPS = {
    "reproduction": "Reproductions",
    **dict.fromkeys(("taxonomy", "checklist", "segmenter"), "Trained models"),
    "breakdown": "Breakdowns",
    "skin-tone": "Skin tone",
    "robustness": "Robustness",
    "ood": "Unfamiliar images",
    "explain": "Explanations",
}
LEADING_COLUMNS = ("method", "accuracy", "difference", "rank")  # a phone shows the first two together
MAX_AUDIT_FINDINGS = 2
_SAID_BY_THE_GROUP = re.compile(r"^(Skin tone:|Robustness of|Explanations of) (the )?| \([^()]*\)")


@dataclass(frozen=True)
class Part:
    group: str  # its heading among the contents; none for the overview
    link: str  # its name there
    section: Section
    datasets: tuple[str, ...] = ()
    findings: list[str] = field(default_factory=list)
    folded: list[Section] = field(default_factory=list)  # shown on request
    commands: dict[str, str] = field(default_factory=dict)  # by what each made


def _overview(leaderboard: Leaderboard, overall: Overall) -> Part:
    table = overall_table(overall, leaderboard.baseline, leaderboard.layout)
    audits = [sentence for study in leaderboard.studies for sentence in lowest_accuracy(study)]
    notes = [note for note in leaderboard.notes if note != RANKS]
    section = Section(title="Overall ranking", exhibits=[table], notes=notes)
    findings = ranking_findings(overall) + list(dict.fromkeys(audits))[:MAX_AUDIT_FINDINGS]
    return Part("", section.title, section, tuple(overall.datasets), findings)


def _ranking(leaderboard: Leaderboard, board: Board) -> Table:
    table = ranking(
        board, leaderboard.published, leaderboard.baseline, leaderboard.layout, wide=True, brief=True
    )
    names = list(
        dict.fromkeys([*(name for name in LEADING_COLUMNS if name in table.columns), *table.columns])
    )
    names.remove("episodes")
    title = f"{board.first.shots}-shot, {counted(board.entries[0].episodes, 'episode')}"
    return with_columns(table, names).model_copy(update={"title": title})


def _few_shot(leaderboard: Leaderboard, boards: Sequence[Board], styles: Styles) -> Part:
    """One dataset and question. The first episode seed is shown, and the others on request."""

    def summary(boards: Sequence[Board]) -> list[Exhibit]:
        table = pivot(
            boards, leaderboard.published_on_request, leaderboard.baseline, leaderboard.layout, True
        )
        title = "Accuracy" + f", episode seed {boards[0].first.episode_seed}" * boards[0].seeded
        return [
            table.model_copy(update={"title": title}),
            *method_figures(boards, leaderboard.baseline, styles),
        ]

    def rankings(boards: Sequence[Board]) -> list[Exhibit]:
        return [_ranking(leaderboard, board) for board in boards]

    (_, shown), *others = sorted(grouped(boards, lambda board: board.first.episode_seed).items())
    first, marks = shown[0].first, shown[0].marks
    folded = [
        Section(
            title="Rankings, with more scores, costs and commands", exhibits=rankings(shown), notes=[RANKS]
        ),
        Section(title="The classes, and which are confused", exhibits=class_figures(shown[-1])),
        *(
            Section(title=f"Episode seed {seed}", exhibits=summary(members) + rankings(members))
            for seed, members in others
        ),
    ]
    name = dataset_title(first.dataset)
    title = f"{with_caveats(name, [*first.caveats, *marks])}, {first.question}"
    link = with_caveats(first.question.replace("tail classes, ", "").replace("strict, ", ""), marks)
    return Part(name, link, Section(title=title, exhibits=summary(shown)), (first.dataset,), folded=folded)


def _narrow(exhibits: Sequence[Exhibit]) -> list[Exhibit]:
    return [for_narrow_screens(exhibit) for exhibit in exhibits]


def _study(seeds: Sequence[Study], marks: str) -> Part:
    first, title = seeds[0], without_tags(seeds[0].title)
    link = _SAID_BY_THE_GROUP.sub("", title) + marks
    commands = {"Made with" if len(seeds) == 1 else f"Seed {study.seed}": study.command for study in seeds}
    commands |= {"MODEL is from": first.made_with} if first.made_with else {}
    section, folded = Section(title=title + marks, exhibits=_narrow(first.exhibits), notes=first.notes), []
    if len(seeds) > 1:
        numbers = and_list([str(study.seed) for study in seeds])
        note = (
            f"Figures and the ends of their intervals are means over seeds {numbers}, and sd is their spread."
        )
        section = Section(title=title + marks, exhibits=_narrow(mean_tables(seeds)), notes=[note])
        folded = [
            Section(title=f"Seed {s.seed}, with charts", exhibits=_narrow(s.exhibits), notes=s.notes)
            for s in seeds
        ]
    group, datasets = STUDY_GROUPS.get(first.kind, first.kind.capitalize()), tuple(first.dataset.split("+"))
    return Part(group, link, section, datasets, lowest_accuracy(first) * (len(seeds) == 1), folded, commands)


def _studies(studies: Sequence[Study]) -> list[Part]:
    """Studies of one title are told apart by their settings."""
    parts, kinds = [], [*STUDY_GROUPS, *(study.kind for study in studies)]
    ordered = sorted(studies, key=lambda study: kinds.index(study.kind))
    for namesakes in grouped(repeats(ordered), lambda seeds: seeds[0].title).values():
        for seeds in namesakes:
            changes = [
                assignment(name, value)
                for name, value in seeds[0].settings.items()
                if any(other[0].settings.get(name) != value for other in namesakes)
            ]
            parts.append(_study(seeds, "".join(f", {change}" for change in changes)))
    return parts


def report_parts(leaderboard: Leaderboard) -> list[Part]:
    """The overall ranking, each dataset's questions, and then the studies. No two links are alike."""
    styles = Styles(leaderboard.boards)
    questions = grouped(
        leaderboard.boards, lambda b: (b.first.dataset, b.first.caveats, b.first.question, *b.marks)
    )
    parts = [_overview(leaderboard, leaderboard.overall)] if leaderboard.boards else []
    parts += [_few_shot(leaderboard, boards, styles) for boards in questions.values()]
    parts += _studies(leaderboard.studies)
    return [
        replace(part, link=f"{part.link} ({number})") if len(alike) > 1 else part
        for members in grouped(parts, lambda part: part.group).values()
        for alike in grouped(members, lambda part: part.link).values()
        for number, part in enumerate(alike, 1)
    ]
