"""The picture in a DICOM file. No tag is read but those that describe the pixels."""

import io
import warnings
import zlib
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    import pydicom

PREAMBLE, MAGIC = 128, b"DICM"
FIRST_TAG_END = 144  # the first tag holds the length of those that are never compressed
MAX_PIXEL_BYTES = 6
JPEG_EXTENDED = "1.2.840.10008.1.2.4.51"
_NEEDS_DECODER = "needs: pip install 'pylibjpeg[all]'"
_GREY = ("MONOCHROME1", "MONOCHROME2")
_YCBCR = ("YBR_FULL", "YBR_FULL_422")
_RGB = ("RGB", "YBR_ICT", "YBR_RCT")  # a JPEG 2000 decoder turns the last two into RGB

# They quote the values of tags, and concern none that the picture needs.
warnings.filterwarnings("ignore", module="pydicom")


class UnsupportedDicom(ValueError):
    """A DICOM file that is whole, but is not read."""


def is_dicom(path: str | Path) -> bool:
    with Path(path).open("rb") as file:
        return file.read(PREAMBLE + len(MAGIC))[PREAMBLE:] == MAGIC


def open_dicom(path: str | Path, max_pixels: int) -> Image.Image:
    """The picture as a viewer shows it, with eight bits a channel.

    Args:
        path: A file for which `is_dicom` holds.
        max_pixels: A larger picture is refused before its pixels are read.
    """
    if not find_spec("pydicom"):
        raise UnsupportedDicom("DICOM needs the dicom extra: pip install pydicom")
    import pydicom

    try:
        _check_compression(pydicom.filereader.read_file_meta_info(path), Path(path), max_pixels)
        _check_header(pydicom.dcmread(path, stop_before_pixels=True), max_pixels)
        dicom = pydicom.dcmread(path)
        image = _picture(dicom)
        image.info["icc_profile"] = dicom.get("ICCProfile") or image.info.get("icc_profile")
    except (UnsupportedDicom, Image.DecompressionBombError):
        raise
    except Exception as error:  # pydicom has no common class for what a damaged file makes it raise
        raise ValueError(" ".join(str(error).split())) from error
    return image


def _check_compression(meta: "pydicom.Dataset", path: Path, max_pixels: int) -> None:
    from pydicom.pixels import get_decoder

    syntax = meta.TransferSyntaxUID
    if syntax.is_deflated:  # pydicom would unpack it whole, whatever its size
        start, most = FIRST_TAG_END + meta.FileMetaInformationGroupLength, MAX_PIXEL_BYTES * max_pixels
        if len(zlib.decompressobj(-zlib.MAX_WBITS).decompress(path.read_bytes()[start:], most)) == most:
            raise Image.DecompressionBombError
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise UnsupportedDicom(f"DICOM in the format '{syntax.name}' is not read") from None
    if not decoder.is_available:
        raise UnsupportedDicom(f"DICOM in the format '{syntax.name}' {_NEEDS_DECODER}")


def _check_header(header: "pydicom.Dataset", max_pixels: int) -> None:
    if "Rows" not in header:
        raise UnsupportedDicom("a DICOM file without a picture")
    if (frames := int(header.get("NumberOfFrames") or 1)) > 1:
        raise UnsupportedDicom(f"a DICOM file of {frames:,} frames; give each photograph a file of its own")
    if header.PhotometricInterpretation not in (*_GREY, *_YCBCR, *_RGB, "PALETTE COLOR"):
        raise UnsupportedDicom(f"DICOM in the colour space {header.PhotometricInterpretation} is not read")
    # Pillow offers to decode this format, but can do so only up to 8 bits.
    if (
        header.file_meta.TransferSyntaxUID == JPEG_EXTENDED
        and header.BitsStored > 8
        and not find_spec("libjpeg")
    ):
        raise UnsupportedDicom(f"a 12-bit JPEG inside DICOM {_NEEDS_DECODER}")
    if header.Rows * header.Columns > max_pixels:
        raise Image.DecompressionBombError


def _picture(dicom: "pydicom.Dataset") -> Image.Image:
    from pydicom import encaps, pixels, uid

    syntax = dicom.file_meta.TransferSyntaxUID
    if syntax == uid.JPEGBaseline8Bit and dicom.PhotometricInterpretation in _YCBCR:
        # An ordinary JPEG, as in ISIC 2020. Left undecoded, it can be read at a fraction of its size.
        jpeg = encaps.get_frame(dicom.PixelData, 0, number_of_frames=1)
        return Image.open(io.BytesIO(jpeg), formats=["JPEG"])
    values, described = pixels.get_decoder(syntax).as_array(dicom, index=0, raw=True)
    space, bits = described["photometric_interpretation"], int(described["bits_stored"])
    if space == "PALETTE COLOR":
        colours = pixels.apply_color_lut(values, dicom)
        return Image.fromarray(_eight_bits(colours, 0, np.iinfo(colours.dtype).max))
    black = -(2 ** (bits - 1)) if values.dtype.kind == "i" else 0
    white = black + 2**bits - 1
    if space in _GREY and dicom.get("WindowWidth"):
        centre, width = (np.ravel(dicom.get(tag))[0] for tag in ("WindowCenter", "WindowWidth"))
        values = pixels.apply_modality_lut(values, dicom)
        black, white = centre - width / 2, centre + max(width / 2 - 1, 0)
    shown = _eight_bits(values, black, white)
    if space in _YCBCR:
        return Image.frombytes("YCbCr", shown.shape[1::-1], shown.tobytes())
    return Image.fromarray(255 - shown if space == "MONOCHROME1" else shown)


def _eight_bits(values: np.ndarray, black: float, white: float) -> np.ndarray:
    if (values.dtype, black, white) == (np.uint8, 0, 255):
        return values
    scaled = values.astype(np.float32)
    scaled -= black
    scaled *= 255 / (white - black)
    return scaled.round(out=scaled).clip(0, 255, out=scaled).astype(np.uint8)
