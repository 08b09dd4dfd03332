"""Arrays cached row by row under content keys: pixels, embeddings, and a test's finished episodes.

A folder holds memory-mapped shards. Only missing rows are computed, so a replaced image costs one row,
and stopped work goes on from its last shard.
"""

import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from metaderm.store.files import atomic, locked

SHARD_SECONDS = 20
SHARD_BYTES = 128 << 20

Compute = Callable[[np.ndarray], Iterable[tuple[np.ndarray, np.ndarray]]]


@dataclass(frozen=True)
class Rows:
    """A read-only array spread over shards. Index it with an integer or an integer array."""

    shards: list[np.ndarray]
    shard: np.ndarray  # [N], or -1 for a row that could not be computed
    offset: np.ndarray  # [N]

    def __len__(self) -> int:
        return len(self.shard)

    @property
    def present(self) -> np.ndarray:
        return self.shard >= 0

    def __getitem__(self, positions: int | slice | np.ndarray) -> np.ndarray:
        shard, offset = np.asarray(self.shard[positions]), np.asarray(self.offset[positions])
        if (shard < 0).any():
            raise KeyError("a row was never computed")
        values = np.empty(shard.shape + self.shards[0].shape[1:], self.shards[0].dtype)
        for number in np.unique(shard):
            values[shard == number] = self.shards[number][offset[shard == number]]
        return values


def cached_rows(folder: Path, keys: Sequence[str] | np.ndarray, compute: Compute) -> Rows:
    """One row for each key.

    `compute` gets the positions in `keys` that are missing, each key once, and yields batches of
    (positions, values). A position that it leaves out is not `present`.
    """
    wanted = np.asarray(keys, dtype="S")
    rows = _find(folder, wanted)
    if rows.present.all():
        return rows
    with locked(folder):
        missing = np.flatnonzero(~_find(folder, wanted).present)
        missing = missing[np.sort(np.unique(wanted[missing], return_index=True)[1])]
        if len(missing):
            _store(folder, wanted, compute(missing))
    return _find(folder, wanted)


def _find(folder: Path, wanted: np.ndarray) -> Rows:
    distinct, inverse = np.unique(wanted, return_inverse=True)
    shard, offset = np.full(len(distinct), -1), np.zeros(len(distinct), int)
    shards: list[np.ndarray] = []
    for index in sorted(folder.glob("*.keys")) if len(distinct) else ():
        try:
            stored = np.load(index)
            place = np.searchsorted(distinct, stored).clip(max=len(distinct) - 1)
            hits = np.flatnonzero((distinct[place] == stored) & (shard[place] < 0))
            if len(hits):
                shards.append(np.load(index.with_suffix(".npy"), mmap_mode="r"))
                shard[place[hits]], offset[place[hits]] = len(shards) - 1, hits
        except (ValueError, EOFError, FileNotFoundError):
            continue  # a damaged shard's rows are computed again
    return Rows(shards, shard[inverse], offset[inverse])


def _store(folder: Path, keys: np.ndarray, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
    pending: list[tuple[np.ndarray, np.ndarray]] = []
    size, started = 0, time.monotonic()
    try:
        for positions, values in batches:
            pending.append((keys[positions], values))
            size += values.nbytes
            if size > SHARD_BYTES or time.monotonic() - started > SHARD_SECONDS:
                _write_shard(folder, pending)
                pending, size, started = [], 0, time.monotonic()
    finally:
        if pending:
            _write_shard(folder, pending)


def _write_shard(folder: Path, batches: list[tuple[np.ndarray, np.ndarray]]) -> None:
    name = uuid.uuid4().hex
    keys, values = zip(*batches, strict=True)
    for suffix, parts in ((".npy", values), (".keys", keys)):  # the keys come last: they publish the shard
        with atomic(folder / f"{name}{suffix}") as partial, partial.open("wb") as file:
            np.save(file, np.concatenate(parts))
