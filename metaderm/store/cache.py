"""The cache folder. It holds only what can be rebuilt."""

import os
import shutil
from pathlib import Path

from platformdirs import user_cache_path

# Only these are ever cleared, in case $METADERM_CACHE names a folder that holds other things.
SECTIONS = ("checks", "embeddings", "hashes", "outputs", "pixels")


def cache_root() -> Path:
    return Path(os.environ.get("METADERM_CACHE") or user_cache_path("metaderm")).expanduser()


def cache_path(section: str, name: str) -> Path:
    assert section in SECTIONS
    return cache_root() / section / name


def cache_usage() -> dict[str, int]:
    """Bytes in each section of the cache."""
    return {
        section: sum(file.stat().st_size for file in (cache_root() / section).rglob("*") if file.is_file())
        for section in SECTIONS
    }


def clear_cache() -> None:
    for section in SECTIONS:
        if (cache_root() / section).exists():
            shutil.rmtree(cache_root() / section)
