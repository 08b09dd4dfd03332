import numpy as np
import pytest
from PIL import Image


def _texture(seed, size=(96, 72)):
    """Skin-like: a dark centre that all images share, under detail at two scales that none do."""
    generator = np.random.default_rng(seed)
    y, x = np.mgrid[-1 : 1 : size[1] * 1j, -1 : 1 : size[0] * 1j]
    grey = 190 - 80 * np.exp(-3 * (x**2 + y**2))
    for cells, strength in ((7, 12), (22, 9)):
        noise = Image.fromarray(generator.normal(0, strength, (cells, cells)).astype(np.float32))
        grey = grey + np.asarray(noise.resize(size, Image.Resampling.BICUBIC))
    return Image.fromarray((grey[..., None] * [1.1, 0.85, 0.75]).clip(0, 255).astype(np.uint8))


@pytest.fixture
def texture():
    return _texture


@pytest.fixture
def photos():
    """Write a different photograph under each name."""
    seeds = iter(range(1000, 100_000))

    def write(folder, names, size=(96, 72)):
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            _texture(next(seeds), size).save(folder / name)
        return folder

    return write


@pytest.fixture
def clinic(tmp_path, photos):
    """A table of 4 classes with 6, 5, 4 and 3 images, two to a patient. Gives its rows and its path."""
    labels = ["nevus"] * 6 + ["NA"] * 5 + ["Bowen's disease"] * 4 + ["café spot"] * 3
    rows = [[f"photos/{n:03d}.jpg", label, f"{n // 2:03d}", str(20 + n)] for n, label in enumerate(labels)]
    photos(tmp_path, [row[0] for row in rows])
    rows.insert(0, ["image", "label", "patient_id", "age"])
    (tmp_path / "labels.csv").write_text("".join(",".join(row) + "\n" for row in rows), encoding="utf-8")
    return rows, tmp_path / "labels.csv"
