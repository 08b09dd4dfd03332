"""Boards: results on the same data, protocol and episodes, which alone may be ranked together."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from metaderm.leaderboard.collect import by_division, grouped
from metaderm.leaderboard.labels import method_labels, short_labels
from metaderm.learners.catalog import FIXED_FLOORS
from metaderm.results.exhibits import Value
from metaderm.results.record import Record
from metaderm.scoring.paired import LEVEL, combined, difference, holm, mean_of, p_values, shared_ranks
from metaderm.store.keys import content_key
from metaderm.text import with_caveats


def mean_field(records: Sequence[Record], name: str) -> float | None:
    values = [getattr(record, name) for record in records]
    return None if None in values else sum(values) / len(values)


@dataclass(frozen=True)
class Entry:
    """One method on one board: a record for each training seed."""

    label: str
    short: str  # the label where room is scarce
    records: list[Record]
    episodes: int  # the first so many, which all the entries of its board ran
    rank: int | None = None  # within its division; floors have none

    @property
    def first(self) -> Record:
        return self.records[0]

    @cached_property
    def accuracy(self) -> Value:
        """The mean over the seeds. The interval is over lesions and episodes, and the spread over seeds."""
        if len(self.records) == 1 and self.first.episodes == self.episodes:
            return Value.within(self.first.accuracy, self.first.accuracy_interval.groups)
        sample = combined(mean_of(self.records), self.episodes)
        seeds = [np.mean(record.episode_accuracy[: self.episodes]) for record in self.records]
        spread = np.std(seeds, ddof=1) if len(seeds) > 1 else None
        return Value.within(sample.mean, sample.uncertainty.half_width, spread=spread)

    def minus(self, other: "Entry") -> tuple[Value, float]:
        """The paired difference in accuracy, and its p-value."""
        sample = difference(self.records, other.records, self.episodes)
        spread = sample.uncertainty
        return Value.within(sample.mean, spread.half_width, unit="points"), float(
            p_values(sample.mean, spread)
        )


@dataclass(frozen=True)
class Board:
    entries: list[Entry]  # by division, the most accurate first
    seeded: bool  # whether others differ from it in their episode seed
    marks: list[str]  # whatever else tells it from its namesakes

    @property
    def first(self) -> Record:
        return self.entries[0].first

    @property
    def data(self) -> str:
        seed = [f"episode seed {self.first.episode_seed}"] * self.seeded
        return with_caveats(self.first.dataset, [*self.first.caveats, *seed, *self.marks])

    @property
    def title(self) -> str:
        return f"{self.data}, {self.first.question}, {self.first.shots}-shot"

    def find(self, label: str | None) -> Entry | None:
        return next((entry for entry in self.entries if entry.label == label), None)

    def differences(self, baseline: str | None) -> dict[str, Value]:
        """From the baseline, by label."""
        if not (base := self.find(baseline)):
            return {}
        return marked_differences(
            {entry.label: entry.minus(base) for entry in self.entries if entry is not base}
        )


def marked_differences(tested: Mapping[str, tuple[Value, float]]) -> dict[str, Value]:
    """Differences with their p-values. Those that hold after correction for their number are marked."""
    adjusted = holm([p for _, p in tested.values()])
    return {
        label: value.model_copy(update={"mark": "*" * bool(p < LEVEL)})
        for (label, (value, _)), p in zip(tested.items(), adjusted, strict=True)
    }


def _data(record: Record) -> Hashable:
    described = record.dataset, record.dataset_revision, record.caveats, record.head
    return *described, record.pixels, record.head_pixels


def copy_of(record: Record) -> Hashable:
    """Equal for records on the same images, labels and groups."""
    return _data(record), record.terms_layout


def board_key(record: Record) -> Hashable:
    return copy_of(record), record.suite


def how_copies_differ(first: Record, second: Record, owners: tuple[str, str]) -> str:
    """Why two results on one task of one dataset cannot be compared, as a sentence."""

    def each(texts: Iterable[object]) -> str:
        return "; ".join(f"{owner}: {text}" for owner, text in zip(owners, texts, strict=True))

    pair = first, second
    if first.dataset_revision != second.dataset_revision:
        return f"They are of different revisions of the dataset ({each(r.dataset_revision for r in pair)})."
    if first.caveats != second.caveats:
        return f"The copies differ ({each(', '.join(r.caveats) or 'complete copy' for r in pair)})."
    if first.pixels != second.pixels:
        return "The tail's images differ in their number or their pixels, as after resizing or saving again."
    if first.head_pixels != second.head_pixels:
        return "The head's images, labels or groups differ."
    return "The tail's labels or groups differ, and so do the episodes."


def _entries(records: Sequence[Record], labels: Mapping[str, str], short: Mapping[str, str]) -> list[Entry]:
    found: dict[tuple[str, str], list[Record]] = {}  # by label, and what tells runs of one label apart
    for label, members in grouped(records, lambda record: labels[record.key]).items():
        # Of two runs of one model, the longer holds the shorter.
        longest = {run.models or run.key: run for run in sorted(members, key=lambda run: run.episodes)}
        runs = sorted(longest.values(), key=lambda run: (run.seed, run.key))
        first = members[0]
        if first.models and not first.training_curve and (first.pretraining or first.learner in FIXED_FLOORS):
            found[label, ""] = [max(runs, key=lambda run: run.episodes)]  # its seeds change nothing
        elif len({run.seed for run in runs}) == len(runs):
            found[label, ""] = runs
        else:
            found |= {(label, f", run {run.key[:6]}"): [run] for run in runs}
    shared = min(record.episodes for runs in found.values() for record in runs)
    return [Entry(label + run, short[label] + run, runs, shared) for (label, run), runs in found.items()]


def _ranked(entries: list[Entry]) -> list[Entry]:
    ranked = []
    by_accuracy = sorted(entries, key=lambda entry: (-entry.accuracy.value, entry.label))
    for division, members in by_division(by_accuracy, lambda entry: entry.first.division).items():
        if division != "floor":
            ranks = shared_ranks([entry.records for entry in members], members[0].episodes)
            # A noisy method is hard to beat, but that must not put it ahead of a more accurate one.
            members = [replace(entry, rank=min(ranks[place:])) for place, entry in enumerate(members)]
        ranked += members
    return ranked


def _marks(record: Record, namesakes: Sequence[Record]) -> list[str]:
    """What tells the record's board from others of its dataset and question, apart from the episode seed."""
    marks = [f"queries {record.queries}"] * (len({other.queries for other in namesakes}) > 1)
    twins = [o for o in namesakes if (o.episode_seed, o.queries) == (record.episode_seed, record.queries)]
    if len({_data(other) for other in twins}) > 1:
        marks.append(f"data {content_key(_data(record))[:6]}")
    alike = sum((_data(o), o.shots, o.own_suite) == (_data(record), record.shots, False) for o in twins)
    if record.own_suite or alike > 1:
        marks.append(f"suite {content_key(record.suite, record.terms_layout)[:6]}")
    return marks


def _order(board: Board) -> tuple[object, ...]:
    first = board.first
    question = first.split, first.protocol != "strict", first.protocol, first.with_head, first.ways
    return *question, board.data, first.shots


def make_boards(records: Sequence[Record]) -> list[Board]:
    labels = method_labels(records)
    short = short_labels(records, labels)
    suites = grouped(records, board_key)
    firsts = [members[0] for members in suites.values()]
    namesakes = grouped(firsts, lambda first: (first.dataset, first.caveats, first.question))
    boards = []
    for members in suites.values():
        first = members[0]
        if all(record.is_floor for record in members) and not all(record.is_floor for record in records):
            continue
        others = namesakes[first.dataset, first.caveats, first.question]
        seeded = len({other.episode_seed for other in others}) > 1
        boards.append(Board(_ranked(_entries(members, labels, short)), seeded, _marks(first, others)))
    return sorted(boards, key=_order)
