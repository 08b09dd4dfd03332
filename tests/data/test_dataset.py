import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from metaderm import Dataset, MetadermError, load_dataset

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8)
LABELS = list("aaaabbbccdde")


def test_arrays_keep_their_order_and_pixels():
    dataset = Dataset.from_arrays(IMAGES / 255, LABELS, [7.0, 7.0, *[np.nan] * 10])
    assert dataset.table["label"].tolist() == LABELS
    assert dataset.table["group"].nunique() == 11
    assert (dataset.pixels(8, np.array([5, 2]))[:] == IMAGES[[5, 2]]).all()
    assert (Dataset.from_arrays(IMAGES[..., 0], LABELS).pixels(8)[:] == IMAGES[..., :1]).all()


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        (IMAGES, LABELS[1:], "12 images but 11 labels"),
        (IMAGES.transpose(0, 3, 1, 2), LABELS, "shape"),
        (IMAGES.astype(float), LABELS, "floats from 0 to 1"),
        (IMAGES, [None, *LABELS[1:]], "no label"),
    ],
)
def test_mistaken_arrays(images, labels, cause):
    with pytest.raises(MetadermError, match=cause):
        Dataset.from_arrays(images, labels)


def test_it_works_in_a_data_loader_and_survives_pickling(clinic):
    dataset = load_dataset("custom", clinic[1])
    images, labels = next(iter(torch.utils.data.DataLoader(dataset, batch_size=18, num_workers=1)))
    assert torch.equal(images, torch.tensor(dataset.pixels(64)[:]).permute(0, 3, 1, 2) / 255)
    assert [dataset.classes[label] for label in labels] == dataset.table["label"].tolist()
    assert len(list(dataset)) == 18
    pickled = pickle.dumps(dataset)
    assert len(pickled) < dataset.pixels(64)[:].nbytes / 10
    assert torch.equal(pickle.loads(pickled)[3][0], images[3])
    derived = [dataset.take(np.arange(4)), pickle.loads(pickle.dumps(replace(dataset, name="other")))]
    for view in (dataset, dataset.torch(16), Dataset.from_arrays(IMAGES, LABELS), *derived):
        assert issubclass(type(view), torch.utils.data.Dataset)
    assert dataset.torch(16)[0][0].shape == (3, 16, 16)


def test_a_command_loads_data_without_slow_imports(clinic):
    code = (
        "import sys; from metaderm.data import load; load.read_dataset('custom', sys.argv[1]);"
        "print(*{'torch', 'scipy', 'sklearn', 'matplotlib', 'openpyxl'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, clinic[1]], text=True).strip() == ""


def test_the_demo_is_long_tailed_grouped_and_masked():
    demo = load_dataset("demo")
    counts = demo.table["label"].value_counts()
    assert counts[list(demo.head)].min() > counts[list(demo.tail)].max()
    assert (len(demo.head), len(demo.tail), demo.caveats) == (8, 5, ("synthetic",))
    assert (
        demo.table.groupby("group")["label"].nunique().max() == 1 < demo.table["group"].value_counts().max()
    )
    rows = np.arange(0, len(demo), 20)
    for image, mask in zip(demo.pixels(32, rows)[:], demo.masks(32, rows)[:], strict=True):
        assert image[mask > 0].mean() < image[mask == 0].mean()
