"""The ways in which a table may write an image's path. Touches no file."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from os.path import commonprefix
from urllib.parse import unquote

from metaderm.data.parts import part_named
from metaderm.text import folded

ABSOLUTE = re.compile(r"/|[A-Za-z]\w*:/|\.\./")  # also a URL, or a path that leaves the data folder
_SERVED = re.compile(r"(\w+:/[^/]+)?/data/(upload/(\d+/)?|local-files/\?d=)")  # by Label Studio
_UPLOAD_PREFIX = re.compile(r"(?:^|(?<=/))([0-9a-f]{8})(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})?-(?=[^/]+$)")

Match = tuple[str, str]  # a whole spelling, and the file or folder that it means


def clean(cell: str) -> str:
    """The cell as a path with `/`."""
    return posixpath.normpath(cell.strip('"').replace("\\", "/"))


def shared_folders(paths: Iterable[str]) -> int:
    """How many leading folders all the paths have in common."""
    return len(commonprefix([path.split("/")[:-1] for path in paths]))  # noqa: RUF071 - of lists


def upload_prefix(cells: Iterable[str]) -> str:
    """One of the codes that a labelling tool has put before most of these names, or ''."""
    codes = [match[1] if (match := _UPLOAD_PREFIX.search(clean(cell))) else "" for cell in cells if cell]
    lettered = [code for code in codes if code and not code.isdecimal()]  # eight digits may be a date
    return lettered[0] if 2 * len(lettered) > len(codes) else ""


def _key(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


class Spellings:
    """Images and their folders, by a path in any case, with or without its extension and leading folders."""

    def __init__(self, images: Sequence[str], top: str = "") -> None:
        """`images` are relative to a folder whose name is `top`."""
        self._images, self._top = images, _key(top)

    @cached_property
    def folders(self) -> dict[str, list[str]]:
        """The images anywhere inside each folder."""
        inside = defaultdict(list)
        for image in self._images:
            folder = image
            while folder := folder.rpartition("/")[0]:
                inside[folder].append(image)
        return inside

    @cached_property
    def _by_ending(self) -> dict[str, list[Match]]:
        spellings = [(path, path) for path in (*self._images, *self.folders)]
        spellings += [(image.rpartition(".")[0], image) for image in self._images]
        index = defaultdict(list)
        for match in spellings:
            parts = _key(match[0]).split("/")
            for start in range(len(parts)):
                index["/".join(parts[start:])].append(match)
        return index

    @cached_property
    def _by_loose_ending(self) -> dict[str, list[Match]]:
        index: dict[str, list[Match]] = defaultdict(list)
        for ending, matches in self._by_ending.items():
            index[folded(ending)] += matches
        return index

    def matches(self, cells: Sequence[str], folder: str = "", loose: bool = False) -> list[list[str]]:
        """The files and folders that each cell may mean. Exact paths are preferred to their endings.

        Args:
            cells: one column. Paths written on another machine are matched below the folder that they share.
            folder: where the table is. Paths start there, or else at the top.
            loose: whether spaces and underscores may differ too, as they do in names that were uploaded.
        """
        paths = [clean(cell) for cell in cells]
        paths = [f"/{unquote(path[m.end() :])}" if (m := _SERVED.match(path)) else path for path in paths]
        shared = shared_folders(filter(ABSOLUTE.match, paths))
        uploaded, found = bool(upload_prefix(cells[:200])), []
        for path in paths:
            readings = [posixpath.normpath(f"{folder}/{path}")] if folder else []
            if ABSOLUTE.match(path):
                readings += [path, *(path.split("/", cut)[-1] for cut in range(1, shared + 1))]
            else:
                readings.append(path)
            readings += [_UPLOAD_PREFIX.sub("", reading) for reading in readings] if uploaded else []
            best = next(filter(None, map(self._best, readings)), None) or self._without_top(path)
            if not best and (loose or uploaded):
                endings = (self._by_loose_ending.get(folded(reading)) for reading in readings)
                best = list(dict.fromkeys(target for _, target in next(filter(None, endings), [])))
            found.append(best)
        return found

    def _best(self, path: str) -> list[str]:
        matches = self._by_ending.get(_key(path), [])
        if len(matches) > 1:
            exact = [match for match in matches if match[0] == path]
            exact = exact or [match for match in matches if _key(match[0]) == _key(path)]
            # A folder does not hide a file of its name inside it, nor a DICOM its copy elsewhere.
            if exact and all(target in self.folders or is_dicom(target) for _, target in exact):
                inside = tuple("" if is_dicom(target) else f"{target}/" for _, target in exact)
                exact += [m for m in matches if m[1].startswith(inside) and m[1] not in self.folders]
            matches = exact or matches
        return list(dict.fromkeys(target for _, target in matches))

    def _without_top(self, path: str) -> list[str]:
        """A path may begin with the data folder's name, or with the name that its publisher gave it."""
        top, _, rest = path.partition("/")
        if _key(top) == self._top:
            return self._best(rest)
        if "/" not in rest or top in self.folders or part_named(top) or re.search(r"\d", top):
            return []
        return [target for spelling, target in self._by_ending.get(_key(rest), []) if spelling == rest]


def is_dicom(path: str) -> bool:
    return path.lower().endswith((".dcm", ".dicom"))
