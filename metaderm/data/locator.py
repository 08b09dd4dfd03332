"""From what a table's cell says to the files that it means."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from metaderm.data.folders import is_image, list_files
from metaderm.text import some

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_MASK_FOLDER = re.compile(r"(mask|segmentation)[^/]*/", re.IGNORECASE)


class NotLocated(Exception):
    """Why a cell means no file, or more than one."""


def _key(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _clean(cell: str) -> str:
    return posixpath.normpath(cell.strip('"').replace("\\", "/"))


class Locator:
    """Files under `root`, by a path in any case, with either separator, and with or without its extension.

    A cell may leave out leading folders while that is unambiguous. Results are relative to `root`, or
    absolute where they lie outside it.
    """

    def __init__(self, root: Path, cells: Iterable[str]) -> None:
        self.root = root
        absolute = [path for cell in cells if _ABSOLUTE.match(path := _clean(cell))]
        # Paths written on another machine are matched below the folder that they share.
        self._elsewhere = "/".join(os.path.commonprefix([path.split("/")[:-1] for path in absolute])) + "/"  # noqa: RUF071 - of lists

    @cached_property
    def images(self) -> list[str]:
        return [file for file in list_files(self.root, skip_closed=True) if is_image(file)]

    @cached_property
    def _folders(self) -> dict[str, list[str]]:
        inside = defaultdict(list)
        for image in self.images:
            folder = image
            while folder := folder.rpartition("/")[0]:
                inside[folder].append(image)
        return inside

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[str, str]]]:
        """For each ending of a path: the whole spelling, and the file or folder that it means."""
        spellings = [(image, image) for image in self.images] + [(folder, folder) for folder in self._folders]
        spellings += [(image.rpartition(".")[0], image) for image in self.images]
        index = defaultdict(list)
        for spelling, path in spellings:
            parts = _key(spelling).split("/")
            for start in range(len(parts)):
                index["/".join(parts[start:])].append((spelling, path))
        return index

    def find(self, cell: str, mask: bool = False) -> tuple[str, list[str]]:
        """The file or folder that the cell names, and the image files that this comes to."""
        path = _clean(cell)
        if path == ".":
            raise NotLocated("no file is named")
        if _ABSOLUTE.match(path) or path.startswith("../"):
            if found := self._outside(path):
                return found
            path = path.removeprefix(self._elsewhere)
        matches = self._by_name.get(_key(path)) or self._by_name.get(
            _key(path).removeprefix(f"{_key(self.root.name)}/")
        )
        if not matches:
            if (self.root / path).is_file():  # under a name that no image has; the reader will judge it
                return path, [path]
            raise NotLocated(
                "the folder holds no images" if (self.root / path).is_dir() else "the file is missing"
            )
        for preferred in (
            lambda spelling: spelling == path,
            lambda spelling: _key(spelling) == _key(path),
            lambda spelling: bool(_MASK_FOLDER.search(spelling)) == mask,
        ):
            matches = [match for match in matches if preferred(match[0])] or matches
        if len(matches) > 1:
            raise NotLocated(f"could be any of {some(sorted(found for _, found in matches))}")
        target = matches[0][1]
        return target, self._folders.get(target, [target])

    def _outside(self, path: str) -> tuple[str, list[str]] | None:
        place = Path(os.path.normpath(self.root / path))
        name = (place.relative_to(self.root) if place.is_relative_to(self.root) else place).as_posix()
        if place.is_file():
            return name, [name]
        if self.root.is_relative_to(place):  # a cell such as '/', typed for "none"
            raise NotLocated("no file is named")
        inside = [f"{name}/{file}" for file in list_files(place) if is_image(file)] if place.is_dir() else []
        return (name, inside) if inside else None

    def unlisted(self, used: Iterable[str]) -> tuple[str, ...]:
        """Images under the root that no cell named, masks aside. Empty if all paths were absolute."""
        others = set(self.images).difference(used) if "images" in vars(self) else ()
        return tuple(sorted(image for image in others if not _MASK_FOLDER.search(image)))
