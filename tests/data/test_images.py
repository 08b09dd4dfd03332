import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from metaderm import MetadermError
from metaderm.data.images import reading as images
from metaderm.data.images.reading import read_image, read_images, read_mask

QUADRANTS = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [220, 220, 60]]], np.uint8)
PICTURE = Image.fromarray(QUADRANTS).resize((400, 240), Image.Resampling.NEAREST)


def quadrants(path, **options):
    return read_image(path, 32, **options)[8::16, 8::16].astype(int)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.JPG", "RGB"),
        ("é b.jpeg", "CMYK"),
        ("a.png", "P"),
        ("a.png", "RGBA"),
        ("a.tif", "CMYK"),
        ("a.TIFF", "RGB"),
        ("a.bmp", "P"),
        ("a.webp", "RGB"),
    ],
)
def test_formats_and_modes_give_the_same_picture(tmp_path, name, mode):
    (PICTURE.quantize() if mode == "P" else PICTURE.convert(mode)).save(tmp_path / name, quality=95)
    assert np.abs(quadrants(tmp_path / name) - QUADRANTS).max() <= 4


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, suffix, orientation):
    tagged = PICTURE.copy()
    tagged.getexif()[0x0112] = orientation
    tagged.save(tmp_path / f"a.{suffix}", exif=tagged.getexif(), quality=95)
    expected = np.asarray(ImageOps.exif_transpose(tagged).resize((2, 2), Image.Resampling.NEAREST))
    assert np.abs(quadrants(tmp_path / f"a.{suffix}") - expected).max() <= 4


def exif_block(*entries):
    """Each entry is a tag, a type, a count, and a value or an offset."""
    fields = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + fields + bytes(4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    ("exif", "turns"),
    [
        (b"Exif\0\0not a header", 0),
        (b"Exif\0\0II*\0", 0),
        (exif_block((0x112, 3, 1, 6))[:-9], 0),
        (exif_block((0x112, 3, 9, 2**31)), 0),
        (exif_block((0x112, 3, 1, 6), (0x11A, 1, 1, 72), (0x128, 3, 1, 2)), -1),
    ],
)
def test_broken_exif_leaves_the_picture_readable(tmp_path, suffix, exif, turns):
    PICTURE.save(path := tmp_path / f"a.{suffix}", exif=exif, quality=95)
    assert np.abs(quadrants(path) - np.rot90(QUADRANTS, turns)).max() <= 4
    assert images.shown_size(path) == ((240, 400) if turns else (400, 240))


def test_heic_is_turned_once(tmp_path):
    heif = pytest.importorskip("pillow_heif")
    heif.register_heif_opener()
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.save(tmp_path / "a.heic", exif=exif.tobytes(), quality=90)
    assert np.abs(quadrants(tmp_path / "a.heic") - np.rot90(QUADRANTS, -1)).max() <= 8


def test_heic_without_the_extra_names_it(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "_formats", lambda: ("JPEG",))
    (tmp_path / "a.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(100))
    with pytest.raises(MetadermError, match="heic extra: pip install pillow-heif"):
        read_image(tmp_path / "a.HEIC", 8)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, name):
    Image.fromarray(np.full((20, 20), 100 * 257, np.uint16)).save(tmp_path / name)
    assert (read_image(tmp_path / name, 4) == 100).all()


@pytest.mark.parametrize(("mode", "colour", "shown"), [("RGBA", (0, 0, 0, 0), 255), ("LA", (0, 128), 127)])
def test_transparency_shows_white(tmp_path, mode, colour, shown):
    Image.new(mode, (9, 9), colour).save(tmp_path / "a.png")
    assert (read_image(tmp_path / "a.png", 4) == shown).all()


def test_a_colour_profile_is_applied(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"####").replace(b"bXYZ", b"rXYZ").replace(b"####", b"bXYZ")
    PICTURE.save(tmp_path / "swapped.png", icc_profile=swapped)
    PICTURE.save(tmp_path / "damaged.png", icc_profile=b"not a profile")
    assert np.abs(quadrants(tmp_path / "swapped.png") - QUADRANTS[..., ::-1]).max() <= 2
    assert (quadrants(tmp_path / "damaged.png") == QUADRANTS).all()


def test_reduced_decoding_matches_a_full_decode(tmp_path, texture):
    texture(0, (1203, 901)).save(tmp_path / "a.jpg", quality=95)
    full = np.asarray(Image.open(tmp_path / "a.jpg").resize((64, 64), Image.Resampling.BILINEAR))
    assert np.abs(read_image(tmp_path / "a.jpg", 64).astype(int) - full).mean() < 1


def test_fifty_megapixels(tmp_path):
    Image.new("L", (8660, 5773), 90).save(tmp_path / "a.jpg")
    assert (read_image(tmp_path / "a.jpg", 16) == 90).all()


def test_a_border_is_cut_off(tmp_path):
    ImageOps.expand(Image.new("L", (718, 462), 200), 25).save(tmp_path / "a.jpg")
    assert read_image(tmp_path / "a.jpg", 64).min() < 60
    assert read_image(tmp_path / "a.jpg", 64, border=25 / 512).min() > 190


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_every_bad_file_is_listed_with_its_cause(tmp_path, texture):
    for name in ("good.jpg", "cut.jpg", "cut.png", "huge.png", "moving.gif"):
        texture(0).save(tmp_path / name)
    for name in ("cut.jpg", "cut.png"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-300])
    huge = bytearray((tmp_path / "huge.png").read_bytes())
    huge[16:24] = struct.pack(">II", 12_000, 12_000)
    huge[29:33] = struct.pack(">I", zlib.crc32(huge[12:29]))
    (tmp_path / "huge.png").write_bytes(huge)
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<html>404</html>")
    causes = {
        "cut.jpg": "truncated",
        "cut.png": "truncated",
        "huge.png": "megapixels",
        "moving.gif": "unsupported",
        "empty.jpg": "is empty",
        "page.jpg": "damaged",
        "absent.jpg": "is missing",
    }
    if sys.platform != "win32":
        (tmp_path / "link.jpg").symlink_to("nowhere")
        causes["link.jpg"] = "broken link"
    with pytest.raises(MetadermError) as raised:
        read_images([tmp_path / name for name in ("good.jpg", *causes)], 8)
    lines = str(raised.value).splitlines()[1:]
    assert len(lines) == len(causes)
    for line, (name, cause) in zip(lines, causes.items(), strict=True):
        assert cause in line.partition(f"{name}: ")[2]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp", "webp"])
def test_random_damage_never_escapes_as_another_error(tmp_path, texture, suffix):
    path, generator = tmp_path / f"a.{suffix}", np.random.default_rng(0)
    texture(0, (24, 16)).save(path)
    whole, refused = np.frombuffer(path.read_bytes(), np.uint8), 0
    for _ in range(60):
        damaged = whole.copy()
        damaged[generator.integers(0, 120, 3)] = generator.integers(0, 256, 3)
        path.write_bytes(damaged.tobytes())
        try:
            assert read_image(path, 8).shape == (8, 8, 3)
        except MetadermError:
            refused += 1
    assert refused


@pytest.mark.parametrize("kind", ["0-255", "0-1", "bits", "palette", "red"])
def test_masks_of_any_depth(tmp_path, kind):
    inside = np.zeros((40, 60), np.uint8)
    inside[:20, :30] = 1
    mask = {
        "0-255": Image.fromarray(inside * 255),
        "0-1": Image.fromarray(inside),
        "bits": Image.fromarray(inside > 0),
        "palette": Image.fromarray(1 - inside),
        "red": Image.fromarray(inside[..., None] * np.uint8([128, 0, 0])),
    }[kind]
    if kind == "palette":
        mask.putpalette([255, 255, 255, 0, 0, 0])
    mask.save(tmp_path / "m.png")
    assert read_mask(tmp_path / "m.png", 2).tolist() == [[255, 0], [0, 0]]
