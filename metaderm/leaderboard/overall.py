"""One ranking over several tasks. Methods are compared only over the same tasks and copies of the data."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations_with_replacement

import numpy as np

from metaderm.leaderboard.boards import Board, Entry, copy_of, how_copies_differ
from metaderm.leaderboard.collect import grouped
from metaderm.results.benchmark import Benchmark, BenchmarkTask, drawn_as, tasks_text
from metaderm.results.exhibits import Value
from metaderm.results.record import Record
from metaderm.scoring.intervals import Uncertainty
from metaderm.scoring.paired import combined, mean_of, p_values


@dataclass(frozen=True)
class Method:
    """One method's entry for each task that it ran."""

    entries: dict[BenchmarkTask, Entry]

    @property
    def entry(self) -> Entry:
        return next(iter(self.entries.values()))

    @property
    def first(self) -> Record:
        return self.entry.first

    def ran(self, tasks: Sequence[BenchmarkTask]) -> bool:
        return all(task in self.entries for task in tasks)


@dataclass(frozen=True)
class Overall:
    benchmark: Benchmark | None
    boards: dict[BenchmarkTask, Board]  # of the tasks that are compared
    everyone: list[Method]
    episodes: int
    omissions: list[str]

    @property
    def tasks(self) -> list[BenchmarkTask]:
        return list(self.boards)

    @property
    def datasets(self) -> dict[str, list[BenchmarkTask]]:
        return grouped(self.tasks, lambda task: task.dataset)

    @cached_property
    def methods(self) -> list[Method]:
        """The most accurate first, and then those that lack some of the tasks."""

        def standing(method: Method) -> tuple[int, float]:
            tasks = [task for tasks in self.datasets.values() if method.ran(tasks) for task in tasks]
            return -len(tasks), -self.accuracy(method, tasks).value if tasks else 0

        return sorted(self.everyone, key=standing)

    @property
    def complete(self) -> list[Method]:
        return [method for method in self.methods if method.ran(self.tasks)]

    def _mean(
        self, signed: Sequence[tuple[int, Method]], tasks: Sequence[BenchmarkTask]
    ) -> tuple[float, Uncertainty]:
        """Datasets weigh the same and are independent. The tasks of one share its lesions' effects."""
        datasets, samples = grouped(tasks, lambda task: task.dataset), []
        for members in datasets.values():
            weighted = [
                (weight / len(members) / len(datasets), record)
                for sign, method in signed
                for task in members
                for weight, record in mean_of(method.entries[task].records, sign)
            ]
            samples.append(combined(weighted, self.episodes))
        spread = reduce(operator.add, (sample.uncertainty for sample in samples))
        return sum(sample.mean for sample in samples), spread

    def accuracy(self, method: Method, tasks: Sequence[BenchmarkTask] = ()) -> Value:
        """Over these tasks, or over all that are compared."""
        mean, spread = self._mean([(1, method)], tasks or self.tasks)
        return Value.within(mean, spread.half_width)

    def minus(self, method: Method, other: Method) -> tuple[Value, float]:
        """The paired difference in mean accuracy, and its p-value."""
        mean, spread = self._mean([(1, method), (-1, other)], self.tasks)
        return Value.within(mean, spread.half_width, unit="points"), float(p_values(mean, spread))

    def mean_ranks(self, methods: Sequence[Method]) -> list[float]:
        """Each one's place by accuracy among these methods, averaged as accuracy is. Ties share places."""
        by_dataset = []
        for tasks in self.datasets.values():
            scores = np.round(
                [[self.accuracy(method, [task]).value for method in methods] for task in tasks], 9
            )
            beaten = np.sign(scores[:, None] - scores[..., None]).sum(2)  # [tasks, methods]
            by_dataset.append(((len(methods) + 1 + beaten) / 2).mean(0))
        return np.mean(by_dataset, 0).tolist()


def _one_copy_each(boards: Sequence[Board]) -> tuple[list[Board], list[str]]:
    """For each dataset, the boards of the copy with the most results, and why the others are left out."""
    kept, notes = [], []
    for dataset, members in grouped(boards, lambda board: board.first.dataset).items():
        copies = grouped(members, lambda board: copy_of(board.first)).values()
        chosen, *others = sorted(copies, key=lambda copy: -sum(len(board.entries) for board in copy))
        kept += chosen
        for copy in others:
            names = dict.fromkeys(entry.short for board in copy for entry in board.entries if entry.rank)
            notes.append(
                f"Left out, as on another copy of {dataset}: {'; '.join(names)}. "
                f"{how_copies_differ(copy[0].first, chosen[0].first, ('theirs', 'the others'))}"
            )
    return kept, notes


def _shared_tasks(methods: Sequence[Method]) -> frozenset[BenchmarkTask]:
    """The tasks that give the most results in a table without holes. Floors have no say."""
    voters = [method for method in methods if not method.first.is_floor] or methods
    covered = [frozenset(method.entries) for method in voters]
    choices = [first & second for first, second in combinations_with_replacement(dict.fromkeys(covered), 2)]
    return max(choices, key=lambda tasks: (len(tasks) * (ran := sum(tasks <= c for c in covered)), ran))


def _comparable(boards: Sequence[Board]) -> list[Board]:
    """Without a benchmark: the boards that differ from the first only in dataset, ways and shots."""
    families = grouped(boards, lambda board: replace(drawn_as(board.first), ways=2, shots=1))
    return next(iter(families.values()))


def counting_boards(boards: Sequence[Board], benchmark: Benchmark) -> list[Board]:
    """The boards with only their runs that count, so that a short run does not shorten the others."""
    found = []
    for board in boards:
        entries = [
            replace(entry, records=records, episodes=benchmark.episodes)
            for entry in board.entries
            if (records := list(filter(benchmark.counts, entry.records)))
        ]
        found += [replace(board, entries=entries)] * bool(entries)
    return found


def make_overall(boards: Sequence[Board], benchmark: Benchmark | None) -> Overall:
    """The ranking over boards, which must all count towards the benchmark if there is one."""
    kept, omissions = _one_copy_each(boards if benchmark else _comparable(boards))
    by_task = {BenchmarkTask.of(board.first): board for board in sorted(kept, key=lambda b: len(b.entries))}
    listed = benchmark.tasks if benchmark else sorted(by_task)
    entries = [(task, entry) for task in listed if task in by_task for entry in by_task[task].entries]
    methods = [Method(dict(pairs)) for pairs in grouped(entries, lambda pair: pair[1].label).values()]
    shared = _shared_tasks(methods)
    compared = {task: by_task[task] for task in listed if task in shared}
    for sentence, tasks in (
        ("Too few methods have run {}.", [task for task in listed if task in by_task and task not in shared]),
        ("There are no results for {}.", [task for task in listed if task not in by_task]),
    ):
        omissions += [sentence.format(tasks_text(tasks, listed))] * bool(tasks)
    episodes = benchmark.episodes if benchmark else min(b.entries[0].episodes for b in compared.values())
    return Overall(benchmark, compared, methods, episodes, omissions)
