"""The files that the running command uses, which none of its outputs may replace. Imports nothing heavy."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_protected: ContextVar[list[Path]] = ContextVar("protected")


@contextmanager
def one_command() -> Iterator[None]:
    """Outside this block, as in a notebook, reading a file does not protect it."""
    token = _protected.set([])
    try:
        yield
    finally:
        _protected.reset(token)


def protect(path: Path) -> None:
    _protected.get([]).append(path)


def is_protected(path: Path) -> bool:
    return any(used.exists() and used.samefile(path) for used in _protected.get([]))
