"""Our results on the benchmarks. They come with the package, so that a new method lands beside them."""

import json
import lzma
from collections.abc import Sequence
from pathlib import Path

from metaderm.leaderboard.boards import board_key, how_copies_differ
from metaderm.leaderboard.collect import grouped
from metaderm.results.benchmark import Benchmark, BenchmarkTask
from metaderm.results.migrations import migrated_record
from metaderm.results.record import Record
from metaderm.text import and_list

REFERENCE = Path(__file__).with_name("reference.jsonl.xz")  # written by results/update.py


def write_reference(records: Sequence[Record]) -> None:
    REFERENCE.write_bytes(lzma.compress("\n".join(record.model_dump_json() for record in records).encode()))


def read_reference() -> list[Record]:
    return [
        Record.model_validate(migrated_record(json.loads(line)))
        for line in lzma.decompress(REFERENCE.read_bytes()).splitlines()
    ]


def _same_method(first: Record, second: Record) -> bool:
    """Settings that only one of them has were added or dropped between versions."""
    names = ("learner", "backbone", "preset", "user_files")
    shared = first.settings.keys() & second.settings.keys()
    return all(getattr(first, name) == getattr(second, name) for name in names) and all(
        first.settings[name] == second.settings[name] for name in shared
    )


def beside_ours(records: Sequence[Record], benchmark: Benchmark) -> tuple[list[Record], list[str]]:
    """A user's records with ours on the same data and episodes, and notes on which of ours are there.

    Where the user has run one of our methods, that run stands for it. With no records, all of ours are given.
    """
    ours = [record for record in read_reference() if benchmark.counts(record)]
    if not records:
        return ours, ["These are the results that come with metaderm."]
    boards = grouped(records, board_key)
    added = [
        record
        for record in ours
        if (theirs := boards.get(board_key(record))) and not any(_same_method(record, r) for r in theirs)
    ]
    learners = sorted({record.learner for record in added})
    notes = [f"Results that come with metaderm are added for {and_list(learners)}."] if added else []
    our_boards, by_task = set(map(board_key, ours)), {BenchmarkTask.of(record): record for record in ours}
    for key, (record, *_) in boards.items():
        if key not in our_boards and (other := by_task.get(BenchmarkTask.of(record))):
            notes.append(
                f"Our results on {record.dataset} cannot stand beside yours. "
                f"{how_copies_differ(record, other, ('yours', 'ours'))} "
                "To compare, run our methods on your copy."
            )
    return [*records, *added], list(dict.fromkeys(notes))
