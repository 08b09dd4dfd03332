"""Finding files in the folders that users unpack."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from metaderm.errors import MetadermError
from metaderm.text import some

READABLE_SUFFIXES = {"jpg", "jpeg", "jpe", "jfif", "png", "tif", "tiff", "bmp", "webp", "heic", "heif"}
READABLE_SUFFIXES |= {"dcm", "dicom"}
# Pictures that cannot be read count as images too, so that they are reported and not passed over.
IMAGE_SUFFIXES = READABLE_SUFFIXES | {
    "gif",
    "avif",
    "jp2",
    "jxl",
    "psd",
    "dng",
    "cr2",
    "cr3",
    "nef",
    "arw",
}
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}
MAX_FILES = 2_000_000
SEARCH_DEPTH = 4


def is_image(name: str) -> bool:
    return name.rpartition(".")[2].lower() in IMAGE_SUFFIXES and "." in name


def stem(path: str) -> str:
    """The file's name without its folders and its image extension."""
    name = path.rpartition("/")[2]
    before, _, suffix = name.rpartition(".")
    return before if before and suffix.lower() in IMAGE_SUFFIXES else name


def entries(folder: str | Path) -> list[os.DirEntry]:
    """What a folder holds, without hidden files and what file managers leave behind."""
    try:
        with os.scandir(folder) as found:
            return [e for e in found if not e.name.startswith((".", "~$")) and e.name.lower() not in _CLUTTER]
    except OSError as error:
        raise MetadermError(f"Cannot read the folder {folder}: {error.strerror}.") from error


def _walk(folder: str, prefix: str, ancestors: frozenset[str], closed: list[str] | None) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link to a folder above
        return
    if closed is not None and not os.access(folder, os.R_OK | os.X_OK):
        closed.append(folder)
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real}, closed)
        else:
            yield prefix + entry.name


def list_files(folder: Path, closed: list[str] | None = None) -> list[str]:
    """Every file under the folder, through links too, as sorted relative paths with `/`.

    Args:
        folder: the top.
        closed: gets the folders that may not be opened. Without it, such a folder is an error.
    """
    files = []
    for file in _walk(str(folder), "", frozenset(), closed):
        files.append(file)
        if len(files) > MAX_FILES:
            raise MetadermError(f"{folder} holds more than {MAX_FILES:,} files, the limit for a dataset.")
    return sorted(files)


def least_deep(files: Iterable[str], most: int) -> list[str]:
    """These `files` by their depth, down to the last level at which they are no more than `most`."""
    files = sorted(files, key=lambda file: file.count("/"))
    return [file for file in files if len(files) <= most or file.count("/") < files[most].count("/")]


def image_files(given: str | Path | Iterable[str | Path]) -> list[Path]:
    """The given files, and the images anywhere under the given folders."""
    paths = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise MetadermError("Give the paths of image files or folders. For arrays, see fit_pixels and embed.")
    files = []
    for path in (Path(path).expanduser() for path in paths):
        if not path.exists():
            raise MetadermError(f"{path} does not exist.")
        found = [path / name for name in list_files(path) if is_image(name)] if path.is_dir() else [path]
        if not found:
            raise MetadermError(f"{path} holds no images.")
        files += found
    return files


def nearest(folder: Path, wanted: Callable[[str], bool]) -> list[Path]:
    """The wanted files or folders that lie least deep under `folder`. Names are tested in lower case."""
    level = [folder] if folder.is_dir() else []
    for _ in range(SEARCH_DEPTH):
        inside = [entry for parent in level for entry in entries(parent)]
        if found := [Path(entry.path) for entry in inside if wanted(entry.name.lower())]:
            return sorted(found)
        level = [Path(entry.path) for entry in inside if entry.is_dir() and os.access(entry.path, os.R_OK)]
    return []


def only(places: Iterable[Path], what: str) -> Path:
    """The one place where a dataset was found. Two copies are a choice for the user."""
    first, *others = sorted(set(places))
    if others:
        raise MetadermError(
            f"Found {what} in several places: {some([first, *others])}. Name one with --data."
        )
    return first
