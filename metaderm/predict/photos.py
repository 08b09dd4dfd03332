"""The new photos that a user names, and which of them show one lesion."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from metaderm.data.folders import image_files
from metaderm.data.images.reading import bad_images, read_batches, read_image, squeeze
from metaderm.data.load import listed_images
from metaderm.data.tables.files import TABLE_SUFFIXES
from metaderm.errors import MetadermError
from metaderm.progress import note

Place = str | Path
Files = Place | Iterable[Place]
Images = Place | Iterable[Files]  # an inner list holds the photos of one case
Case = list[Path]


def places_of(images: Images) -> list[Any]:
    return list(images) if isinstance(images, Iterable) and not isinstance(images, str) else [images]


def folder_cases(files: Sequence[Path]) -> list[str]:
    """Each photo's folder, which stands for its case. It is "" for a photo beside the folders of others."""
    folders = [file.parent.resolve() for file in files]
    outer = {parent for folder in set(folders) for parent in folder.parents}
    return ["" if folder in outer else str(folder) for folder in folders]


def named_cases(images: Images, unit: str = "image", **options: Any) -> list[Case]:
    """The photos of each query, in the order given.

    Args:
        images: Files, folders, tables that list images, or a list of files for each case.
        unit: With "case", photos are joined by their folder, or by their table's column of lesions.
        options: How a table is read, as for the dataset `custom`.
    """
    files: list[Path] = []
    names: list[str | None] = []  # of each photo's case; None where its folder decides
    for number, place in enumerate(places_of(images)):
        if isinstance(place, str | Path) and str(place).lower().endswith(TABLE_SUFFIXES):
            table = listed_images(place, **options)
            if unit == "case" and not table["case"].any():
                raise MetadermError(f"{place} has no column of lesions. Name it with --case-column.")
            files += list(table["path"])
            names += [f"{number}/{case}" if case and unit == "case" else "" for case in table["case"]]
        else:
            files += (found := image_files(place if isinstance(place, list | tuple) else [place]))
            alone = None if unit == "case" else ""
            names += [str(number) if isinstance(place, list | tuple) else alone] * len(found)
            if not found:
                raise MetadermError(f"Case {number + 1} has no photos.")
    if not files:
        raise MetadermError("There are no images to read.")
    folders = iter(folder_cases([file for file, name in zip(files, names, strict=True) if name is None]))
    cases: dict[object, Case] = {}
    for at, (file, name) in enumerate(zip(files, names, strict=True)):
        cases.setdefault((next(folders) if name is None else name) or at, []).append(file)
    return list(cases.values())


def read_cases(
    cases: Sequence[Case], size: int, skip_bad_images: bool = False
) -> Iterator[tuple[list[Case], np.ndarray, np.ndarray]]:
    """Yields batches of whole cases: their photos, those as pixels [N, size, size, 3], and their cases [N].

    Unless bad images are skipped, those after the first are only read, to name them all.
    """
    files = [file for case in cases for file in case]
    owners = np.repeat(np.arange(len(cases)), list(map(len, cases)))
    problems: dict[int, str] = {}

    def batch(places: np.ndarray, pixels: np.ndarray) -> tuple[list[Case], np.ndarray, np.ndarray]:
        numbers = pd.factorize(owners[places])[0]
        parts = np.split(places, np.flatnonzero(np.diff(numbers)) + 1)
        return [[files[at] for at in part] for part in parts], pixels, numbers

    places, pixels = np.zeros(0, int), np.zeros((0, size, size, 3), np.uint8)
    for more in read_batches(lambda at: read_image(files[at], size), range(len(files)), problems):
        if problems and not skip_bad_images:
            continue
        places, pixels = np.concatenate([places, more[0]]), np.concatenate([pixels, more[1]])
        # A case whose last photos are still to come waits for them.
        whole = owners[places] < np.append(owners, len(cases))[places[-1] + 1]
        if whole.any():
            yield batch(places[whole], pixels[whole])
        places, pixels = places[~whole], pixels[~whole]
    listed = [problems[at] for at in sorted(problems)]
    if len(listed) == len(files) or (listed and not skip_bad_images):
        raise bad_images(listed, "Fix or remove them, or go on without them with --skip-bad-images.")
    if len(places):
        yield batch(places, pixels)
    if listed:
        note(str(bad_images(listed, "They are left out.")))


def squeezed(pixels: np.ndarray, size: int) -> np.ndarray:
    """uint8 images [N, H, W, 3] as [N, size, size, 3]."""
    pixels = np.asarray(pixels[:])
    if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] != 3 or not pixels.size:
        raise MetadermError(
            f"Pixels must be uint8 [images, height, width, 3], not {pixels.dtype} {list(pixels.shape)}."
        )
    if pixels.shape[1:3] == (size, size):
        return pixels
    return np.stack([np.asarray(squeeze(Image.fromarray(image), size)) for image in pixels])
