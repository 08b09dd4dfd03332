"""Arrays cached row by row under content keys: pixels, embeddings, and a test's finished episodes.

A folder holds memory-mapped shards. Only missing rows are computed, so a replaced image costs one row,
and stopped work goes on from its last shard.
"""

import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from metaderm.store.files import atomic, locked

SHARD_SECONDS = 20
SHARD_BYTES = 128 << 20
MAPPED_SHARDS = 16  # each holds an open file, of which a process may have as few as 256

Compute = Callable[[np.ndarray], Iterable[tuple[np.ndarray, np.ndarray]]]


@dataclass(frozen=True)
class Rows:
    """A read-only array spread over shards. Index it with an integer or an integer array."""

    shards: list[np.ndarray | Path]  # the first few stay mapped, and the others are mapped for each read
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
        first = self._mapped(0)
        values = np.empty(shard.shape + first.shape[1:], first.dtype)
        for number in np.unique(shard):
            values[shard == number] = self._mapped(number)[offset[shard == number]]
        return values

    def _mapped(self, number: int) -> np.ndarray:
        shard = self.shards[number]
        return np.load(shard, mmap_mode="r") if isinstance(shard, Path) else shard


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
    shards: list[np.ndarray | Path] = []
    for index in sorted(folder.glob("*.keys")) if len(distinct) else ():
        try:
            stored = np.load(index)
            place = np.searchsorted(distinct, stored).clip(max=len(distinct) - 1)
            hits = np.flatnonzero((distinct[place] == stored) & (shard[place] < 0))
            if len(hits):
                mapped = np.load(file := index.with_suffix(".npy").absolute(), mmap_mode="r")
                shards.append(mapped if len(shards) < MAPPED_SHARDS else file)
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
            # Given a real file, numpy writes past Python, and its error on a full disk gives no cause.
            np.save(SimpleNamespace(write=file.write), np.concatenate(parts))
