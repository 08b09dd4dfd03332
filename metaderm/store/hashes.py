"""Hashes of files' contents, remembered by path, size and time."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from metaderm.progress import progress
from metaderm.store.cache import cache_path
from metaderm.store.keys import KEY_LENGTH, bytes_key
from metaderm.store.rows import cached_rows


def _stamp(path: str) -> str:
    stat = os.stat(path)  # noqa: PTH116 - Path objects triple the time on a large dataset
    # The change time catches a replacement that keeps the size and the modification time.
    return bytes_key(os.fsencode(f"{path}|{stat.st_size}|{stat.st_mtime_ns}|{stat.st_ctime_ns}"))


def _digest(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:KEY_LENGTH]


def file_hashes(paths: Sequence[str]) -> np.ndarray:
    """The content key of each file, as strings [N]. Paths are absolute."""

    def compute(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        with progress("Hashing files", len(missing), unit="file") as bar:
            for batch in np.array_split(missing, len(missing) // 256 + 1):
                yield batch, np.array([_digest(paths[position]) for position in batch], dtype="S")
                bar.update(len(batch))

    if not len(paths):
        return np.array([], dtype=str)
    return cached_rows(cache_path("hashes", "files"), [_stamp(path) for path in paths], compute)[:].astype(
        str
    )


def file_hash(path: Path) -> str:
    return str(file_hashes([str(path.absolute())])[0])
