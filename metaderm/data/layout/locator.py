"""From what a table's cell says to the files that it means."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from metaderm.data.folders import is_image, list_files
from metaderm.data.layout.masks import find_masks
from metaderm.data.parts import part_named
from metaderm.data.spellings import ABSOLUTE, Spellings, clean, is_dicom
from metaderm.store.hashes import file_hashes
from metaderm.text import counted, folded, some

SEVERAL = "could be any of"


@dataclass(frozen=True, slots=True)
class Located:
    """Paths are relative to the root, or absolute where they lie outside it."""

    files: Sequence[str] = ()
    folder: str = ""  # if the cell names one
    problem: str = ""  # why the cell means no file, or more than one


class Locator:
    """The files under `root`, which is listed only when a cell needs it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.closed: list[str] = []  # folders that may not be opened
        self._spare: set[str] = set()  # other files of a picture that is used

    @cached_property
    def files(self) -> list[str]:
        return list_files(self.root, self.closed)

    @cached_property
    def masks(self) -> dict[str, str]:
        """See `find_masks`."""
        return find_masks(self.root, self._images)

    @cached_property
    def spellings(self) -> Spellings:
        return Spellings(self._images, self.root.name)

    @cached_property
    def _images(self) -> list[str]:
        return [file for file in self.files if is_image(file)]

    @property
    def listed(self) -> bool:
        """Whether the root was needed. It is not, if all paths are absolute."""
        return "files" in vars(self)

    def photographs(self, images: Iterable[str]) -> list[str]:
        """These images without masks, and without a DICOM that has a picture of its name beside it."""
        kept = [image for image in images if image not in self.masks]
        ordinary = {image.rpartition(".")[0] for image in kept if not is_dicom(image)}
        self._spare |= {image for image in kept if is_dicom(image) and image.rpartition(".")[0] in ordinary}
        return [image for image in kept if not (is_dicom(image) and image in self._spare)]

    def find(
        self,
        cells: Sequence[str],
        folder: str = "",
        wanted: str = "image",
        hints: Callable[[int], Collection[str]] = lambda row: (),
    ) -> list[Located]:
        """What each cell names.

        Args:
            cells: one column of a table.
            folder: where the table is, relative to the root.
            wanted: `image`, `mask` or `folder`, which is preferred where a cell fits several.
            hints: the `folded` words of a row, which choose among files of one name by their folders.
        """
        paths = [clean(cell) for cell in cells]
        known = [self._outside(path, folder) for path in paths]
        matches = [[]] * len(cells) if all(known) else self.spellings.matches(cells, folder)
        choices = [
            self._preferred(fits, wanted, hints(row)) if len(fits) > 1 else fits
            for row, fits in enumerate(matches)
        ]
        rivals = sorted({path for fits in choices if len(fits) > 1 for path in fits if is_image(path)})
        rivals = [path for path in rivals if os.path.isfile(f"{self.root}/{path}")]  # noqa: PTH113 - faster
        contents = dict(zip(rivals, file_hashes([f"{self.root}/{path}" for path in rivals]), strict=True))
        return [
            found or self._one_of(fits, contents) or self._unmatched(path)
            for found, fits, path in zip(known, choices, paths, strict=True)
        ]

    def unlisted(self, used: Iterable[str]) -> tuple[str, ...]:
        """The photographs under the root that are not among these."""
        others = set(self._images).difference(used, self.masks, self._spare) if self.listed else ()
        return tuple(sorted(others))

    def spare_note(self, used: Iterable[str]) -> list[str]:
        """What to say about the files that were passed over for one among `used`."""
        if not (spare := sorted(self._spare.difference(used))):
            return []
        return [
            f"Passed over, as a copy or the DICOM of a picture that is used: {counted(len(spare), 'file')}, "
            f"such as {spare[0]}."
        ]

    def _preferred(self, fits: list[str], wanted: str, hints: Collection[str]) -> list[str]:
        def hinted(path: str) -> bool:
            return any(folded(name) in hints or part_named(name) in hints for name in path.split("/")[:-1])

        for preferred in (
            lambda path: (path in self.spellings.folders) == (wanted == "folder"),
            lambda path: (path in self.masks) == (wanted == "mask"),
            hinted,
        ):
            fits = list(filter(preferred, fits)) or fits
        if ordinary := [path for path in fits if not is_dicom(path)]:
            self._spare.update(set(fits).difference(ordinary))
        return ordinary or fits

    def _one_of(self, fits: list[str], contents: dict[str, str]) -> Located | None:
        if not fits:
            return None
        if len({contents.get(path, path) for path in fits}) > 1:
            return Located(problem=f"{SEVERAL} {some(sorted(fits))}, which differ")
        first, *copies = sorted(fits)
        self._spare.update(copies)
        if first not in self.spellings.folders:
            return Located([first])
        inside = self.photographs(self.spellings.folders[first])
        return Located(inside, first, "" if inside else "the folder holds only masks")

    def _unmatched(self, path: str) -> Located:
        if (self.root / path).is_file():  # under a name that no image has; the reader will judge it
            return Located([path])
        if (self.root / path).is_dir():
            return Located(problem="the folder holds no images")
        return Located(problem="the file is missing")

    def _outside(self, path: str, folder: str) -> Located | None:
        """What a cell names that is empty, or is a path that need not lie under the root."""
        if path == ".":
            return Located(problem="no file is named")
        if not ABSOLUTE.match(path):
            return None
        place = Path(os.path.normpath(self.root / folder / path))
        name = (place.relative_to(self.root) if place.is_relative_to(self.root) else place).as_posix()
        if place.is_file():
            return Located([name])
        if self.root.is_relative_to(place):  # a cell such as '/', typed for "none"
            return Located(problem="no file is named")
        inside = [file for file in list_files(place) if is_image(file)] if place.is_dir() else []
        masks = find_masks(place, inside)
        return Located([f"{name}/{file}" for file in inside if file not in masks], name) if inside else None
