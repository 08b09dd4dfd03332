"""Notes and progress bars, on stderr."""

import sys
from collections.abc import Iterator

from tqdm import tqdm


def note(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def progress(description: str, total: int, done: int = 0, unit: str = "it") -> tqdm:
    """A bar to use in a `with` block and `update`. Short work shows none, and logs get few updates."""
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        unit=unit,
        delay=1,
        position=0,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        maxinterval=60,
    )


def in_batches(description: str, total: int, size: int, unit: str = "image") -> Iterator[slice]:
    """The slices that cut so many items into batches, under a bar that counts the finished ones."""
    with progress(description, total, unit=unit) as bar:
        for start in range(0, total, size):
            yield slice(start, start + size)
            bar.update(min(size, total - start))
