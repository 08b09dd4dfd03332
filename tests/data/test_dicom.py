import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from metaderm import MetadermError, load_dataset
from metaderm.data.images import dicom, reading
from metaderm.data.images.reading import read_image

pydicom = pytest.importorskip("pydicom")
uid = pydicom.uid

COLOURS = np.array([[200, 40, 40], [40, 200, 40], [40, 40, 200], [220, 220, 60]], np.uint8)
INDEX = np.arange(4, dtype=np.uint8).reshape(2, 2).repeat(16, 0).repeat(16, 1)
PICTURE, GREY = COLOURS[INDEX], INDEX * 85
YBR = np.asarray(Image.fromarray(PICTURE).convert("YCbCr"))
PALETTE = {
    f"{colour}PaletteColorLookupTable{part}": value
    for colour, column in zip(("Red", "Green", "Blue"), COLOURS.T, strict=True)
    for part, value in (("Descriptor", [4, 0, 16]), ("Data", (column.astype("<u2") * 257).tobytes()))
}


def write(path, values, space="RGB", bits=8, syntax=None, encoded=None, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID, file.PatientName, file.PatientID = (
        uid.VLPhotographicImageStorage,
        "Secret^Name",
        "P-7731",
    )
    file.set_pixel_data(values, space, bits)
    file.update(tags)
    if encoded:
        file.PixelData, file["PixelData"].VR = pydicom.encaps.encapsulate([encoded]), "OB"
    if syntax == uid.RLELossless:
        file.compress(syntax)
    elif syntax:
        file.file_meta.TransferSyntaxUID = syntax
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def jpeg(values):
    Image.fromarray(values).save(file := io.BytesIO(), "JPEG", quality=95)
    return file.getvalue()


@pytest.mark.parametrize(
    ("values", "space", "bits", "options", "shown"),
    [
        (PICTURE, "RGB", 8, {}, PICTURE),
        (PICTURE, "RGB", 8, {"syntax": uid.RLELossless}, PICTURE),
        (PICTURE, "RGB", 8, {"syntax": uid.DeflatedExplicitVRLittleEndian}, PICTURE),
        (PICTURE.astype(np.uint16) * 16, "RGB", 12, {}, PICTURE),
        (YBR, "YBR_FULL", 8, {}, PICTURE),
        (YBR, "YBR_FULL_422", 8, {}, PICTURE),
        (YBR.astype(np.uint16) * 257, "YBR_FULL", 16, {}, PICTURE),
        (INDEX, "PALETTE COLOR", 8, PALETTE, PICTURE),
        (GREY, "MONOCHROME2", 8, {}, GREY),
        (GREY.astype(np.uint16) * 4, "MONOCHROME1", 10, {}, 255 - GREY),
        (GREY.astype(np.int16) - 128, "MONOCHROME2", 8, {}, GREY),
        (
            GREY.astype(np.uint16) + 900,
            "MONOCHROME2",
            16,
            {"RescaleSlope": 2, "RescaleIntercept": -1800, "WindowCenter": [256, 9], "WindowWidth": [512, 9]},
            GREY,
        ),
    ],
)
def test_every_colour_space_and_depth_shows_the_same_picture(values, space, bits, options, shown):
    read = read_image(write("a.dcm", values, space, bits, **options), 32)
    assert np.abs(read.astype(int) - np.atleast_3d(shown)).max() <= 2


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("space", ["YBR_FULL_422", "RGB"])  # writers often call a JPEG's colours RGB
def test_a_jpeg_inside_gives_that_jpeg(space):
    Path("a.jpg").write_bytes(encoded := jpeg(PICTURE))
    write("a.dcm", PICTURE, space, syntax=uid.JPEGBaseline8Bit, encoded=encoded)
    assert np.abs(read_image("a.dcm", 32).astype(int) - read_image("a.jpg", 32)).max() <= (space == "RGB")


def test_each_refusal_names_the_file_and_the_cause(monkeypatch):
    whole = Path(write("good.dcm", PICTURE)).read_bytes()
    Path("cut.dcm").write_bytes(whole[:-500])
    causes = {
        "cut.dcm": "truncated",
        write("film.dcm", np.stack([PICTURE] * 3)): "3 frames",
        write("huge.dcm", PICTURE, Rows=20_000, Columns=20_000): "megapixels",
        write("video.dcm", PICTURE, syntax=uid.MPEG2MPML, encoded=b"00"): "MPEG2.* is not read",
        write("ink.dcm", PICTURE, PhotometricInterpretation="CMYK"): "CMYK is not read",
        write(
            "deep.dcm", GREY.astype(np.uint16), "MONOCHROME2", 12, uid.JPEGExtended12Bit, b"00"
        ): "pylibjpeg",
    }
    for name, cause in causes.items():
        with pytest.raises(MetadermError, match=f"{name}: .*{cause}"):
            read_image(name, 8)
    monkeypatch.setattr(reading, "MAX_PIXELS", 32 * 32)
    write("bomb.dcm", PICTURE, syntax=uid.DeflatedExplicitVRLittleEndian, EncapsulatedDocument=bytes(9000))
    with pytest.raises(MetadermError, match="larger than the limit"):
        read_image("bomb.dcm", 8)
    monkeypatch.setattr(dicom, "find_spec", lambda name: None)
    with pytest.raises(MetadermError, match=r"good\.dcm: DICOM needs the dicom extra"):
        read_image("good.dcm", 8)


def test_no_tag_reaches_the_table_or_a_record(run):
    noise = np.random.default_rng(0).integers(0, 256, (16, 16, 16, 3), np.uint8)
    for number, values in enumerate(noise):
        write(f"clinic/{'abcd'[number % 4]}/{chr(ord('e') + number)}.dcm", values)
    dataset = load_dataset("custom", "clinic")
    (record,) = run(dataset)
    assert len(dataset) == 16
    assert not any(tag in dataset.table.to_csv() + record.model_dump_json() for tag in ("Secret", "P-7731"))
