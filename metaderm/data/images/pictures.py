"""Where each row's pixels come from, and their cache."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from metaderm.data.images.reading import (
    bad_images,
    read_batches,
    read_image,
    read_mask,
    squeeze,
    squeeze_mask,
)
from metaderm.errors import MetadermError
from metaderm.store.cache import cache_path
from metaderm.store.hashes import file_hashes
from metaderm.store.keys import bytes_key
from metaderm.store.rows import Rows, cached_rows

STANDARD_SIZE = 64
MAX_SIZE = 2048
READER_REVISION = 1

Origin = str | np.ndarray  # an absolute path, or uint8 [H, W] or [H, W, 3]


@dataclass(frozen=True, eq=False)
class Pictures:
    """Images or masks, one for each row of a table."""

    origins: list[Origin]
    keys: np.ndarray  # [N] of the content
    borders: np.ndarray  # [N] to cut off, as shares of the short side

    @classmethod
    def of(cls, origins: Sequence[Origin], border: float = 0) -> "Pictures":
        hashes = iter(_file_keys([origin for origin in origins if isinstance(origin, str)]))
        keys = [
            next(hashes)
            if isinstance(origin, str)
            else bytes_key(f"{origin.shape}".encode() + origin.tobytes())
            for origin in origins
        ]
        if border:
            keys = [bytes_key(f"{key}|{border}".encode()) for key in keys]
        return cls(list(origins), np.array(keys, dtype=str), np.full(len(keys), float(border)))

    def take(self, rows: np.ndarray) -> "Pictures":
        return Pictures([self.origins[row] for row in rows], self.keys[rows], self.borders[rows])

    def __add__(self, other: "Pictures") -> "Pictures":
        keys, borders = np.concatenate([self.keys, other.keys]), np.concatenate([self.borders, other.borders])
        return Pictures(self.origins + other.origins, keys, borders)

    def read(self, row: int, size: int, mask: bool = False) -> np.ndarray:
        origin = self.origins[row]
        if isinstance(origin, str):
            return read_mask(origin, size) if mask else read_image(origin, size, self.borders[row])
        if mask:
            return squeeze_mask(origin, size)
        return np.asarray(squeeze(Image.fromarray(origin), size).convert("RGB"))

    def attempt(self, size: int, mask: bool = False) -> tuple[Rows, dict[int, str]]:
        """Decode what the cache lacks. Also gives, by row, what is wrong with each unreadable file."""
        if not 1 <= size <= MAX_SIZE:
            raise MetadermError(f"The image size must be from 1 to {MAX_SIZE} pixels, not {size}.")
        problems: dict[int, str] = {}

        def decode(rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            return read_batches(lambda row: self.read(row, size, mask), rows.tolist(), problems)

        folder = cache_path("pixels", f"{'masks' if mask else 'images'}-{size}-r{READER_REVISION}")
        pixels = cached_rows(folder, self.keys, decode)
        # Equal files are tried once, but each must be named.
        if untried := [row for row in np.flatnonzero(~pixels.present) if row not in problems]:
            list(decode(np.array(untried)))
        return pixels, dict(sorted(problems.items()))

    def decoded(self, size: int, mask: bool = False) -> Rows:
        pixels, problems = self.attempt(size, mask)
        if problems:
            raise bad_images(list(problems.values()))
        return pixels


def _file_keys(paths: list[str]) -> list[str]:
    try:
        return file_hashes(paths).tolist()
    except OSError:
        # A file that cannot be opened gets a key that is never cached, so that decoding reports it.
        readable = [path for path in paths if Path(path).is_file() and os.access(path, os.R_OK)]
        known = dict(zip(readable, file_hashes(readable).tolist(), strict=True))
        return [known.get(path, "unreadable") for path in paths]
