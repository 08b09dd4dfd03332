"""Hashes of files' contents, remembered by path, size and time."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from metaderm.progress import progress
from metaderm.store.cache import cache_path
from metaderm.store.keys import KEY_LENGTH, bytes_key
from metaderm.store.rows import cached_rows

THREADS = 2


def _stamp(path: str) -> str:
    stat = os.stat(path)  # noqa: PTH116 - Path objects triple the time on a large dataset
    # The change time catches a replacement that keeps the size and the modification time.
    return bytes_key(os.fsencode(f"{path}|{stat.st_size}|{stat.st_mtime_ns}|{stat.st_ctime_ns}"))


def _digest(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:KEY_LENGTH]


def _digests(paths: list[str]) -> np.ndarray:
    return np.array([_digest(path) for path in paths], dtype=f"S{KEY_LENGTH}")


def file_hashes(paths: Sequence[str]) -> np.ndarray:
    """The content key of each file, as strings [N]. Paths are absolute."""

    def compute(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        with ThreadPoolExecutor(THREADS) as pool, progress("Hashing files", len(missing), unit="file") as bar:
            for stretch in np.array_split(missing, len(missing) // (THREADS * 256) + 1):
                shares = [[paths[at] for at in share] for share in np.array_split(stretch, THREADS)]
                yield stretch, np.concatenate(list(pool.map(_digests, shares)))
                bar.update(len(stretch))

    if not len(paths):
        return np.array([], dtype=str)
    stamps = [_stamp(path) for path in paths]
    return cached_rows(cache_path("hashes", "files"), stamps, compute)[:].astype(str)


def file_hash(path: Path) -> str:
    return str(file_hashes([str(path.absolute())])[0])
