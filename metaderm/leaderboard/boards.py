"""Boards: results on the same data, protocol and episodes, which alone may be ranked together."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from metaderm.errors import MetadermError, unknown
from metaderm.leaderboard.collect import by_division, grouped
from metaderm.leaderboard.labels import method_labels
from metaderm.learners.catalog import FIXED_FLOORS
from metaderm.results.exhibits import Value
from metaderm.results.record import Record
from metaderm.scoring.paired import LEVEL, combined, difference, holm, mean_of, p_values, shared_ranks
from metaderm.store.keys import content_key
from metaderm.text import some, with_caveats


@dataclass(frozen=True)
class Entry:
    """One method on one board: a record for each training seed."""

    label: str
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

    def mean(self, name: str) -> float | None:
        values = [getattr(record, name) for record in self.records]
        return None if None in values else sum(values) / len(values)

    def minus(self, other: "Entry") -> tuple[Value, float]:
        """The paired difference in accuracy, and its p-value."""
        sample = difference(self.records, other.records, self.episodes)
        spread = sample.uncertainty
        return Value.within(sample.mean, spread.half_width, unit="points"), float(
            p_values(sample.mean, spread)
        )


@dataclass(frozen=True)
class Board:
    data: str  # the dataset with its caveats, and whatever else tells it from its namesakes
    entries: list[Entry]  # by division, the best first

    @property
    def first(self) -> Record:
        return self.entries[0].first

    @property
    def title(self) -> str:
        return f"{self.data}, {self.first.question}, {self.first.shots}-shot"

    def find(self, label: str | None) -> Entry | None:
        return next((own for own in self.entries if own.label == label), None)

    def differences(self, baseline: str | None) -> dict[str, Value]:
        """From the baseline, by label. Those that hold after correction for their number are marked."""
        if not (base := self.find(baseline)):
            return {}
        found = {own.label: own.minus(base) for own in self.entries if own is not base}
        adjusted = holm([p for _, p in found.values()])
        return {
            label: value.model_copy(update={"mark": "*" * bool(p < LEVEL)})
            for (label, (value, _)), p in zip(found.items(), adjusted, strict=True)
        }


def _words(*texts: str) -> set[str]:
    return set(" ".join(texts).replace(",", " ").casefold().split())


def label_of(boards: Sequence[Board], given: str, option: str) -> str:
    """The method that a user means: by its label, its display name, or words that single it out."""
    methods = {entry.label: entry.first for board in boards for entry in board.entries}
    tests: list[Callable[[str, Record], bool]] = [
        lambda label, _: given == label,
        lambda _, record: given == record.name,
        lambda label, _: _words(given) <= _words(label),
        lambda label, record: _words(given) <= _words(label, record.learner, record.backbone),
    ]
    for test in tests:
        matches = sorted(label for label, record in methods.items() if test(label, record))
        if len(matches) > 1:
            raise MetadermError(
                f"--{option} {given} could be {some(map(repr, matches), 10)}. Give the whole label."
            )
        if matches:
            return matches[0]
    raise unknown(option, given, methods)


def _data(record: Record) -> Hashable:
    return (
        record.dataset,
        record.dataset_revision,
        record.caveats,
        record.head,
        record.pixels,
        record.head_pixels,
    )


def _entries(records: Sequence[Record], labels: dict[str, str]) -> list[Entry]:
    found: dict[str, list[Record]] = {}
    for label, members in grouped(records, lambda record: labels[record.key]).items():
        # Of two runs of one model, the longer holds the shorter.
        longest = {own.models or own.key: own for own in sorted(members, key=lambda own: own.episodes)}
        runs = sorted(longest.values(), key=lambda own: (own.seed, own.key))
        first = members[0]
        if first.models and not first.training_curve and (first.pretraining or first.learner in FIXED_FLOORS):
            found[label] = [max(runs, key=lambda own: own.episodes)]  # its seeds change nothing
        elif len({own.seed for own in runs}) == len(runs):
            found[label] = runs
        else:
            found |= {f"{label}, run {own.key[:6]}": [own] for own in runs}
    shared = min(record.episodes for runs in found.values() for record in runs)
    return [Entry(label, runs, shared) for label, runs in found.items()]


def _ranked(entries: list[Entry]) -> list[Entry]:
    ranked = []
    for division, members in by_division(entries, lambda own: own.first.division).items():
        if division != "floor":
            ranks = shared_ranks([own.records for own in members], members[0].episodes)
            members = [replace(own, rank=rank) for own, rank in zip(members, ranks, strict=True)]
        ranked += sorted(members, key=lambda own: (own.rank or 0, -own.accuracy.value, own.label))
    return ranked


def make_boards(records: Sequence[Record]) -> list[Board]:
    labels = method_labels(records)
    suites = grouped(records, lambda own: (_data(own), own.suite, own.terms_layout))
    firsts = [members[0] for members in suites.values()]
    namesakes = grouped(firsts, lambda own: (own.dataset, own.caveats, own.question))
    boards = []
    for members in suites.values():
        own = members[0]
        if all(record.is_floor for record in members) and not all(first.is_floor for first in records):
            continue
        others, marks = namesakes[own.dataset, own.caveats, own.question], []
        for name in ("episode_seed", "queries"):
            if len({getattr(other, name) for other in others}) > 1:
                marks.append(f"{name.replace('_', ' ')} {getattr(own, name)}")
        twins = [o for o in others if (o.episode_seed, o.queries) == (own.episode_seed, own.queries)]
        if len({_data(other) for other in twins}) > 1:
            marks.append(f"data {content_key(_data(own))[:6]}")
        if (
            own.own_suite
            or sum((_data(o), o.shots, o.own_suite) == (_data(own), own.shots, False) for o in twins) > 1
        ):
            marks.append(f"suite {content_key(own.suite, own.terms_layout)[:6]}")
        boards.append(
            Board(with_caveats(own.dataset, [*own.caveats, *marks]), _ranked(_entries(members, labels)))
        )

    def order(board: Board) -> tuple[object, ...]:
        own = board.first
        return (
            own.split,
            own.protocol != "strict",
            own.protocol,
            own.with_head,
            own.ways,
            board.data,
            own.shots,
        )

    return sorted(boards, key=order)
