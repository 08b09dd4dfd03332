import io

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from metaderm import Dataset, MetadermError, Sampling, load_dataset, sample_episodes
from metaderm.data.crossing import crossed
from metaderm.data.grouping.copies import find_copies
from metaderm.data.grouping.groups import components
from metaderm.data.images.pictures import Pictures
from metaderm.data.synonyms import overlap


def copy_of(image, turn, scale=0.8, quality=60):
    image = image.resize((round(image.width * scale), round(image.height * scale)))
    saved = io.BytesIO()
    (image if turn is None else image.transpose(turn)).save(saved, "JPEG", quality=quality)
    return Image.open(saved)


def sets(images):
    return components(len(images), find_copies(Pictures.of([np.asarray(image) for image in images]))).tolist()


def test_copies_in_every_pose_join_and_look_alikes_do_not(texture):
    originals = [texture(seed, (160, 120)) for seed in range(120)]
    turns = [None, *Image.Transpose]
    copies = [copy_of(originals[n], turns[n % 8], scale=0.6 + n / 32) for n in range(32)]
    assert sets(originals + copies) == [*range(120), *range(32)]


def test_shifted_frames_and_crops_join_in_every_pose(texture):
    originals, generator = [texture(seed, (160, 120)) for seed in range(120)], np.random.default_rng(0)
    copies = []
    for n, original in enumerate(originals[:48]):
        size = np.array([160, 120]) * (1, 0.8, generator.uniform(0.8, 1, 2))[n % 3]
        corner = generator.random(2) * ([160, 120] - size) if n % 3 else generator.uniform(-7, 7, 2)
        copies.append(copy_of(original.crop((*corner, *corner + size)), [None, *Image.Transpose][n % 8], 1))
    assert sets(originals + copies) == [*range(120), *range(48)]


def test_close_copies_do_not_hide_a_crop(texture):
    whole = texture(0, (160, 120))
    views = [whole, whole.crop((0, 0, 130, 100)), whole.crop((28, 20, 160, 120))]
    assert set(sets([copy_of(view, None, 1, quality) for view in views for quality in range(80, 95)])) == {0}


@pytest.mark.parametrize("noise", [0, 2])
def test_simple_shapes_are_not_crops_of_each_other(noise):
    generator, places = np.random.default_rng(0), np.mgrid[:96, :96].T
    discs = [(((places - generator.uniform(36, 60, 2)) / radius) ** 2).sum(2) < 1 for radius in range(14, 30)]
    images = [(200 - 100 * disc + generator.normal(0, noise, disc.shape)).astype(np.uint8) for disc in discs]
    assert sets(images) == list(range(16))


def test_a_crowd_of_copies_is_one_set(texture):
    generator, image = np.random.default_rng(0), np.asarray(texture(0, (64, 64)))
    assert set(sets([image // 2 + generator.integers(0, 2, image.shape, np.uint8) for _ in range(60)])) == {0}


def test_shared_frames_and_blank_images_are_not_copies(texture):
    framed = [texture(seed, (160, 120)) for seed in range(30)]
    for image in framed:
        draw = ImageDraw.Draw(image)
        draw.ellipse((-30, -50, 190, 170), outline="black", width=45)
        draw.rectangle((0, 100, 160, 120), "white")
        draw.text((5, 103), "(c) THE CLINIC'S ATLAS", "black")
    blanks = [Image.new("RGB", (50, 50), (shade, 90, 90)) for shade in range(100, 110)]
    assert sets(framed + blanks) == list(range(40))


@pytest.mark.parametrize("seed", range(10))
def test_components_agree_with_scipy(seed):
    pairs = np.random.default_rng(seed).integers(0, 200, (30 * seed, 2))
    _, truth = connected_components(coo_array((np.ones(len(pairs)), tuple(pairs.T)), (200, 200)))
    assert (np.unique(components(200, pairs), return_inverse=True)[1] == truth).all()


def test_copies_join_patients_across_classes_and_are_reported(clinic, capsys):
    rows, path = clinic
    copy_of(Image.open(path.parent / rows[1][0]), Image.Transpose.ROTATE_90, 1.5, 80).save(
        path.parent / rows[18][0]
    )
    groups = load_dataset("custom", path).table["group"]
    assert groups.index[groups == groups[0]].tolist() == [0, 1, 16, 17]
    assert "photos/000.jpg (nevus) = photos/017.jpg (café spot)" in capsys.readouterr().err
    assert load_dataset("custom", path, copies="ignore").table["group"].nunique() == 9


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        ("MEL", "melanoma metastasis", True),
        ("NV", "Congenital naevus", True),
        ("BKL", "Seborrheic_Keratosis", True),
        ("AKIEC", "Bowen's_Disease", True),
        ("VASC", "pyogenic granuloma", True),
        ("Green_Nail", "green nail", True),
        ("NV", "epidermal nevus", False),
        ("blue nevus", "congenital nevus", False),
        ("MEL", "melanosis", False),
        ("Lentigo_Maligna_Melanoma", "lentigo", False),
    ],
)
def test_synonyms(first, second, shared):
    assert overlap(first, second) == overlap(second, first) == shared


def test_crossing_removes_shared_classes_and_images(texture):
    images = [np.asarray(texture(seed)) for seed in range(14)]
    images[4] = np.asarray(copy_of(texture(13), Image.Transpose.FLIP_LEFT_RIGHT, 1.2, 85))
    labels = ["MEL", "MEL", "BCC", "BCC", "NV", "NV", "NV", "DF"]
    train = Dataset.from_arrays(images[:8], labels, list("abcdeefg"), name="one", tail="DF")
    labels = ["acne", "acne", "Melanoma", "Melanoma", "keloid", "keloid"]
    test = Dataset.from_arrays(images[8:], labels, list("abcdef"), name="two", head="acne")
    both = crossed(train, test)
    assert (both.head, both.tail) == (("BCC", "NV"), ("Melanoma", "keloid"))
    assert both.table[:4].equals(test.table[2:].reset_index(drop=True))
    assert both.hashes.tolist() == [*test.hashes[2:], *train.hashes[[2, 3, 6]]]
    alone, together = (sample_episodes(data, Sampling(shots=1), 8).table(data) for data in (test, both))
    assert alone.equals(together)
    assert "1 class and 2 images" in both.split_rule
    with pytest.raises(MetadermError, match="Fewer than 2 classes"):
        crossed(train, Dataset.from_arrays(images[8:10], ["nevus", "melanoma"]))


def test_train_on_gives_each_option_to_its_dataset(clinic, tmp_path_factory, photos):
    other = photos(tmp_path_factory.mktemp("other"), ["wart/1.jpg", "acne/1.jpg", "SCC/1.jpg", "scar/1.jpg"])
    both = load_dataset(
        "custom", clinic[1], train_on="custom", train_data=other, head="wart,acne,scc", where="age>20"
    )
    assert (both.head, both.tail) == (("acne", "wart"), ("Bowen's disease", "café spot"))
