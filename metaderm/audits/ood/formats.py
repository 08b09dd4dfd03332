"""Making the resolution and compression of two datasets alike, and swapping them to test that."""

import io

import numpy as np
from PIL import Image, JpegImagePlugin

from metaderm.data.images.pictures import Origin, Pictures
from metaderm.data.images.reading import read_image, squeeze, stored_size

QUALITY = 75
SMALL_SHARE = 0.05  # of a dataset's images may be smaller than the common side: thumbnails do not set it
KEPT = 2 / 3  # of the common side: one more reduction smooths away what decoders and resizing left
MAX_SIDE = 1024  # of a swapped image


def _size(origin: Origin) -> tuple[int, int]:
    return stored_size(origin) if isinstance(origin, str) else (origin.shape[1], origin.shape[0])


def common_side(datasets: list[Pictures], most: int) -> int:
    """A side at which no dataset has more detail than another."""
    sides = (np.quantile([min(_size(origin)) for origin in one.origins], SMALL_SHARE) for one in datasets)
    return int(min(most, *sides))


def reduced_side(side: int) -> int:
    return round(KEPT * side)


def alike(pixels: np.ndarray, size: int) -> np.ndarray:
    """Images of the common side [N, side, side, 3], reduced, compressed, and at the model's size."""

    def recoded(image: np.ndarray) -> np.ndarray:
        small = squeeze(Image.fromarray(image), reduced_side(len(image)))
        small.save(file := io.BytesIO(), "JPEG", quality=QUALITY)
        return np.asarray(squeeze(Image.open(file), size))

    return np.stack([recoded(image) for image in pixels])


def in_formats_of(pictures: Pictures, donors: Pictures, side: int) -> np.ndarray:
    """[N, side, side, 3] each picture, read back after saving it with a donor's size and JPEG tables."""

    def swapped(row: int) -> np.ndarray:
        donor = donors.origins[row % len(donors.origins)]
        size = np.array(_size(donor))
        width, height = (size * min(1, MAX_SIDE / size.max())).round().clip(1).astype(int).tolist()
        whole = pictures.read(row, min(MAX_SIDE, max(_size(pictures.origins[row]))))
        image = Image.fromarray(whole).resize((width, height), Image.Resampling.LANCZOS)
        image.save(file := io.BytesIO(), **_encoding(donor))
        return read_image(file, side)

    return np.stack([swapped(row) for row in range(len(pictures.origins))])


def _encoding(origin: Origin) -> dict:
    if isinstance(origin, str):
        try:
            with Image.open(origin, formats=["JPEG"]) as image:
                assert isinstance(image, JpegImagePlugin.JpegImageFile)
                sampling = JpegImagePlugin.get_sampling(image)
                return {"format": "JPEG", "qtables": image.quantization, "subsampling": sampling}
        except OSError:
            pass  # any other format counts as lossless
    return {"format": "BMP"}
