"""The one image reader: a file becomes the picture that a viewer shows, squeezed to a square."""

import io
import math
import os
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from metaderm.data.images.dicom import UnsupportedDicom, is_dicom, open_dicom
from metaderm.errors import MetadermError
from metaderm.progress import progress
from metaderm.text import counted, printable

MAX_PIXELS = 120_000_000
MAX_THREADS = 8  # each may hold a whole photograph
BATCH = 256
EXIF_REACH = 1 << 17  # bytes at the start of a JPEG
LISTED_PROBLEMS = 50
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, LookupError, struct.error)
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# MAX_PIXELS is the limit here, and it is an error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# These are about damaged EXIF and other tags, which the picture does not need.
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")


class ImageError(MetadermError):
    """An image that cannot be read: its file and the cause."""


def bad_images(problems: Sequence[str], advice: str = "") -> MetadermError:
    """One error that lists the bad images."""
    lines = [f"  {printable(problem)}" for problem in problems[:LISTED_PROBLEMS]]
    if len(problems) > LISTED_PROBLEMS:
        lines.append(f"  and {len(problems) - LISTED_PROBLEMS:,} more")
    return MetadermError(
        "\n".join([f"{counted(len(problems), 'image')} cannot be used:", *lines, advice]).strip()
    )


def read_image(path: str | Path | BinaryIO, size: int, border: float = 0) -> np.ndarray:
    """The image as sRGB, uint8 [size, size, 3]. Cuts off `border`, a share of the short side."""

    def decode(image: Image.Image) -> Image.Image:
        least = round(size / (1 - 2 * border))
        reduced = image.draft(None, (least, least))  # a JPEG decodes at 1/2, 1/4 or 1/8 for much less work
        width, height = reduced[1][2:] if reduced else image.size
        profile = image.info.get("icc_profile")
        image.load()
        if not reduced:
            width, height = image.size  # a TIFF turns itself upright as it loads
        if cut := math.ceil(border * min(width, height)):
            inner = image.crop((cut, cut, max(cut + 1, int(width) - cut), max(cut + 1, int(height) - cut)))
            return _srgb(squeeze(_opaque(inner), size), profile)
        return _srgb(squeeze(_opaque(image), size, (0, 0, width, height)), profile)

    return _read(path, decode)


def read_mask(path: str | Path, size: int) -> np.ndarray:
    """A mask of any depth as uint8 [size, size], with 255 where it is bright."""

    def decode(image: Image.Image) -> Image.Image:
        plain = image.mode in ("1", "L", "F") or image.mode.startswith("I")
        if plain:
            return Image.fromarray(squeeze_mask(np.asarray(image), size))
        colours = np.asarray(_opaque(image, "black").convert("RGB"))
        brightest = np.maximum(np.maximum(colours[..., 0], colours[..., 1]), colours[..., 2])
        return Image.fromarray(squeeze_mask(brightest, size))

    return _read(path, decode)


def read_images(paths: Sequence[str | Path], size: int) -> np.ndarray:
    """Several images, read in parallel and not cached: uint8 [N, size, size, 3]."""
    images = np.empty((len(paths), size, size, 3), np.uint8)
    problems: dict[int, str] = {}
    for positions, values in read_batches(
        lambda at: read_image(paths[at], size), range(len(paths)), problems
    ):
        images[positions] = values
    if problems:
        raise bad_images([problems[position] for position in sorted(problems)])
    return images


def read_batches(
    read: Callable[[int], np.ndarray], positions: Sequence[int], problems: dict[int, str]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Read in threads and yield (positions, images). What cannot be read goes into `problems`."""

    def attempt(position: int) -> np.ndarray | None:
        try:
            return read(position)
        except ImageError as error:
            problems[position] = str(error)
            return None

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with (
        ThreadPoolExecutor(min(cores, MAX_THREADS)) as pool,
        progress("Reading images", len(positions), unit="image") as bar,
    ):
        for start in range(0, len(positions), BATCH):
            batch = positions[start : start + BATCH]
            images = {
                at: image
                for at, image in zip(batch, pool.map(attempt, batch), strict=True)
                if image is not None
            }
            bar.update(len(batch))
            if images:
                yield np.array(list(images)), np.stack(list(images.values()))


def stored_size(path: str | Path) -> tuple[int, int]:
    """Width and height from the header of a readable image."""
    with _open(path) as image:
        return image.size


def shown_size(path: str | Path) -> tuple[int, int]:
    """Width and height of a readable image, as a viewer shows it."""
    with _open(path) as image:
        if image.format == "TIFF":  # which turns itself upright as it loads
            image.load()
        turn = _turn(image)
        return (image if turn is None else Image.new("1", image.size).transpose(turn)).size


def squeeze(
    image: Image.Image, size: int, box: tuple[float, float, float, float] | None = None
) -> Image.Image:
    return image.resize((size, size), Image.Resampling.BILINEAR, box, reducing_gap=3)


def squeeze_mask(mask: np.ndarray, size: int) -> np.ndarray:
    inside = Image.fromarray((mask > mask.max() / 2).astype(np.uint8) * 255)
    return (np.asarray(inside.resize((size, size), Image.Resampling.BOX)) > 127).astype(np.uint8) * 255


@cache
def _formats() -> tuple[str, ...]:
    """Only these decoders ever see a user's file."""
    formats = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
    if not find_spec("pillow_heif"):
        return formats
    import pillow_heif

    pillow_heif.register_heif_opener()
    return (*formats, "HEIF")


def _open(path: str | Path | BinaryIO) -> Image.Image:
    if not isinstance(path, str | Path):
        return Image.open(path, formats=_formats())
    if is_dicom(path):
        return open_dicom(path, MAX_PIXELS)
    try:
        return Image.open(path, formats=_formats())
    except UnidentifiedImageError:
        # Pillow reads a JPEG's resolution from its EXIF, and some damage there makes it give up the file.
        with Path(path).open("rb") as file:
            before, marker, after = file.read(EXIF_REACH).partition(b"Exif\0\0")
            if not marker:
                raise
            image = Image.open(
                io.BytesIO(before + bytes(len(marker)) + after + file.read()), formats=["JPEG"]
            )
        image.info["exif"] = after
        return image


def _turn(image: Image.Image) -> Image.Transpose | None:
    """What makes the image upright. As in a viewer, EXIF that cannot be read says nothing."""
    with suppress(*_DAMAGE):
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _read(path: str | Path | BinaryIO, decode: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    try:
        with _open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            small = decode(image)
            # A square can be turned after it is squeezed, which costs nothing.
            turn = _turn(image)
            return np.asarray(small if turn is None else small.transpose(turn))
    except (*_DAMAGE, Image.DecompressionBombError) as error:
        raise ImageError(f"{path}: {_cause(Path(str(path)), error)}") from error


def _cause(path: Path, error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_LARGE
    if isinstance(error, UnsupportedDicom):
        return str(error)
    if isinstance(error, FileNotFoundError):
        return "a broken link" if path.is_symlink() else "the file is missing"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if not isinstance(error, UnidentifiedImageError):
        return f"truncated or damaged ({error})"
    if not path.stat().st_size:
        return "the file is empty"
    if path.suffix.lower() in (".heic", ".heif") and "HEIF" not in _formats():
        return "HEIC needs the heic extra: pip install pillow-heif"
    return "damaged, or in an unsupported format (JPEG, PNG, TIFF, BMP, WebP, HEIC and DICOM are read)"


def _opaque(image: Image.Image, background: str = "white") -> Image.Image:
    """Eight bits a channel and no transparency, in a mode that can be resized: L, RGB or CMYK."""
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        white = 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise OSError(0, f"unsupported pixel values outside 0 to {white}")
        return Image.fromarray((values * np.float32(255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        layer, page = image.convert("RGBA"), Image.new("RGB", image.size, background)
        page.paste(layer, mask=layer)
        return page
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def _srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    transform = _to_srgb(profile, image.mode) if profile else None
    return transform.apply(image) if transform else image.convert("RGB")


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        # Without its one-pixel cache, a transform can be shared by threads.
        return ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except ImageCms.PyCMSError:
        return None  # viewers ignore a profile that is damaged or meant for another mode
