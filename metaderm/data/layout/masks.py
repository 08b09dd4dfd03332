"""Pictures in a data folder that are no photographs: masks, and other drawings of a photograph."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from metaderm.data.folders import stem
from metaderm.data.images.reading import ImageError, read_image
from metaderm.data.spellings import shared_folders

_MASK = r"(?:lesion[ _-]?|binary[ _-]?)?(?:mask|segmentation|seg)s?"
_MAYBE = r"lesions?|roi|gt|ground[ _-]?truths?|labels?|contours?|annotations?"
_ENDING = re.compile(
    rf"(.+?)[ _.-]+(?:(?P<mask>{_MASK})(?:[ _-]?\d)?|(?P<maybe>{_MAYBE})"
    r"|(?P<region>r\d+_label\d+|attribute_\w+)|(?P<drawing>superpixels))",
    re.IGNORECASE,
)
_BEGINNING = re.compile(rf"(?P<mask>{_MASK})[ _.-]+(.+)", re.IGNORECASE)
_MASK_FOLDER = re.compile(rf"(?:^|/){_MASK}/", re.IGNORECASE)
_MAYBE_FOLDER = re.compile(rf"(mask|segment)[^/]*/|(?:^|/)(?:{_MAYBE})/", re.IGNORECASE)
_JPEG, _LOSSLESS = (".jpg", ".jpeg"), (".png", ".bmp", ".tif", ".tiff", ".gif")
_ANY = re.compile(r"mask|seg|lesion|roi|gt|truth|label|contour|annotation|attribute|superpixels")


def find_masks(root: Path, images: Sequence[str]) -> dict[str, str]:
    """Each picture that is no photograph, and the photograph whose lesion it outlines, or ''.

    A name such as `7_mask.png` is enough beside a photograph `7`. Without one, or as `7_lesion.png` or as
    `7.png` beside `7.jpg`, it may be a photograph, so the first of its kind is opened to see.

    Args:
        root: the data folder.
        images: the pictures in it, relative to it.
    """
    suspects = {image: found for image in images if _ANY.search(image.lower()) and (found := _suspect(image))}
    lossless = {image: stem(image).lower() for image in images if image.lower().endswith(_LOSSLESS)}
    jpegs = {stem(image).lower() for image in images if lossless and image.lower().endswith(_JPEG)}
    suspects = {image: ("twin", name) for image, name in lossless.items() if name in jpegs} | suspects
    by_stem = defaultdict(list)
    for image in images if suspects else ():
        by_stem[stem(image).lower()].append(image)
    masks, drawn = {}, {"mask": True, "drawing": True}
    for image, (kind, name) in suspects.items():
        partners = [other for other in by_stem.get(name, ()) if suspects.get(other, ("", ""))[1] != name]
        named = kind != "twin" and (partners or _MASK_FOLDER.search(image))
        alike = kind if named else f"{kind} {Path(image).with_stem('_')}"
        if alike not in drawn:
            drawn[alike] = _is_black_and_white(root / image)
        if drawn[alike]:
            masks[image] = "" if kind in ("drawing", "region") else _nearest(image, partners)
    return masks


def _suspect(image: str) -> tuple[str, str] | None:
    """What kind of drawing the name suggests, and the stem of its photograph in lower case."""
    name = stem(image).lower()
    if match := _ENDING.fullmatch(name):
        return "mask" if _MASK_FOLDER.search(image) else match["maybe"] or str(match.lastgroup), match[1]
    if match := _BEGINNING.fullmatch(name):
        return "mask", match[2]
    if _MASK_FOLDER.search(image):
        return "mask", name
    return (match[0].lower(), name) if (match := _MAYBE_FOLDER.search(image)) else None


def _nearest(mask: str, photographs: list[str]) -> str:
    """The one whose folders are most like the mask's, as `images/acne/1.jpg` is for `masks/acne/1.png`."""
    folders = mask.split("/")[:-1]
    likeness = [
        (len(set(folders) & set(path.split("/"))), shared_folders([mask, path])) for path in photographs
    ]
    return (
        photographs[likeness.index(max(likeness))]
        if likeness.count(max(likeness, default=(0, 0))) == 1
        else ""
    )


def _is_black_and_white(file: Path) -> bool:
    try:
        pixels = read_image(file, 64)
    except ImageError:
        return False  # so it stays a photograph, and is reported as unreadable
    extreme = (pixels < 16) | (pixels > 239)
    skin = ~extreme.any(2) & (np.ptp(pixels, axis=2) > 8)  # as in a lesion that is cut out on black
    return bool(extreme.mean() > 0.8 and skin.mean() < 0.02)
