"""Files that appear whole or not at all, and locks on work that several processes may want."""

import errno
import gzip
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open

from metaderm.progress import note


@contextmanager
def naming(path: str | Path, alias: Path | None = None) -> Iterator[None]:
    """Put `path` into a system error that names no file, as that of a full disk, or only its `alias`."""
    try:
        yield
    except OSError as error:
        if error.filename not in (None, str(alias)):
            raise
        raise OSError(error.errno or errno.EIO, error.strerror or str(error), str(path)) from error


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}.partial")
    try:
        with naming(path, partial):
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def is_whole(path: Path) -> bool:
    """Whether a gzip or safetensors file is there, and not cut short."""
    try:
        if path.suffix == ".safetensors":
            safe_open(path, "numpy")
        else:
            with gzip.open(path) as file:
                return file.seek(0, os.SEEK_END) > 0
    except (FileNotFoundError, EOFError, gzip.BadGzipFile, zlib.error, SafetensorError):
        return False
    return True


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the right to build `path`. The system frees it if the process dies."""
    lock_file = path.parent / ".locks" / path.name
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_file)
    try:
        lock.acquire(timeout=2)
    except Timeout:
        note(f"Waiting for another process that is building {path}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
