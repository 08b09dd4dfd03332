import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from metaderm import MetadermError, load_dataset
from metaderm.data.catalog import DATASETS
from metaderm.data.sources import derm7pt, isic2018, sd198

DX = ["NV", "NV", "MEL", "BKL", "BCC", "AKIEC", "VASC", "DF"]
IDS = [f"ISIC_{n:07d}" for n in range(8)]
LESIONS = [f"HAM_{max(n, 1):07d}" for n in range(8)]


def save(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(columns).to_csv(path, index=False)


@pytest.fixture
def challenge(tmp_path, photos):
    root = photos(tmp_path / "isic", [f"ISIC2018_Task3_Training_Input/{name}.jpg" for name in IDS])
    one_hot = {name: [float(name == dx) for dx in DX] for name in sorted(set(DX))}
    save(root / "ISIC2018_Task3_Training_GroundTruth" / isic2018.TRUTH, image=IDS, **one_hot)
    save(root / isic2018.GROUPINGS, image=IDS, lesion_id=LESIONS)
    return root


@pytest.mark.parametrize("name", sorted(DATASETS.keys() - {"demo"}))
def test_an_absent_dataset_says_where_to_put_it(name):
    with pytest.raises(MetadermError, match=rf"Cannot find {name}.*into .*{name}.*--data"):
        load_dataset(name)


@pytest.mark.parametrize("table", ["HAM10000_metadata.csv", "HAM10000_metadata"])
def test_isic_layouts_agree(challenge, tmp_path_factory, photos, table):
    names = [f"HAM10000_images_part_{n % 2 + 1}/{name}.jpg" for n, name in enumerate(IDS)]
    kaggle = photos(tmp_path_factory.mktemp("kaggle"), names, (600, 450))
    save(kaggle / table, lesion_id=LESIONS[::-1], image_id=IDS[::-1], dx=[dx.lower() for dx in DX[::-1]])
    copies = [load_dataset("isic2018", place) for place in (challenge, challenge.parent, kaggle)]
    for dataset in copies:
        assert dataset.table[["id", "label", "group"]].to_dict("list") == {
            "id": IDS,
            "label": DX,
            "group": LESIONS,
        }
        assert (dataset.tail, dataset.missing_groups) == (("AKIEC", "DF", "VASC"), "")
    assert (copies[0].caveats, copies[2].caveats) == (("partial copy", "reduced copy"), ("partial copy",))


def test_the_duplicates_benchmark_runs(challenge, tmp_path, monkeypatch, capsys):
    features = np.random.default_rng(0).normal(size=(8, 6))
    monkeypatch.setattr("metaderm.backbones.embed.embed_dataset", lambda *_, **__: features)
    save(tmp_path / "known.csv", from_img=IDS[:1], to_img=IDS[7:])
    monkeypatch.setattr("sys.argv", ["duplicates.py", str(challenge), str(tmp_path / "known.csv")])
    runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/accuracy/duplicates.py"), run_name="__main__")
    copies = json.loads(capsys.readouterr().out)["copies"]
    assert copies["planted_found"] == copies["planted"]
    assert (sum(copies["planted"].values()), copies["images_with_a_copy"]) == (8, 0)


def test_isic_without_lesion_ids_says_so(challenge):
    save(challenge / isic2018.GROUPINGS, image=IDS[1:], lesion_id=LESIONS[1:])
    assert load_dataset("isic2018", challenge).missing_groups.startswith("1 ")
    (challenge / isic2018.GROUPINGS).unlink()
    dataset = load_dataset("isic2018", challenge)
    assert isic2018.GROUPINGS in dataset.missing_groups
    assert "no group ids" in dataset.caveats


def test_isic_needs_one_class_a_row(challenge):
    truth = next(challenge.rglob(isic2018.TRUTH))
    truth.write_text(truth.read_text().replace("ISIC_0000002,0.0", "ISIC_0000002,1.0"))
    with pytest.raises(MetadermError, match="row 4"):
        load_dataset("isic2018", challenge)


def test_a_merge_across_the_published_split_is_refused(challenge):
    save(challenge / "map.csv", **{"from": ["AKIEC", "BCC"], "to": "carcinoma"})
    with pytest.raises(MetadermError, match="both the head and the tail: carcinoma"):
        load_dataset("isic2018", challenge, label_map=challenge / "map.csv")


@pytest.fixture
def release(tmp_path, photos):
    root = tmp_path / "release_v0"
    photos(root / "images", ["FCL/c1.JPG", "FCL/d1.jpg", "A/d2.jpg", "A/c3.jpg", "A/d3.jpg"])
    save(
        root / "meta" / "meta.csv",
        case_num=[3, 1, 2],
        diagnosis=["miscellaneous", "clark nevus", "melanosis"],
        clinic=["A/c3.jpg", "FCl/c1.JPG", "A/d2.jpg"],
        derm=["A/d3.jpg", "FCl/d1.jpg", "A/d2.jpg"],
    )
    for index, part in enumerate(("train", "test", "valid")):
        save(root / "meta" / f"{part}_indexes.csv", indexes=[index])
    return root


def test_derm7pt(release):
    dataset = load_dataset("derm7pt", release.parent)
    assert dataset.table["group"].factorize()[0].tolist() == [0, 0, 1, 2, 2]
    assert dataset.table["part"].tolist() == ["train", "train", "test", "validation", "validation"]
    assert (dataset.head, dataset.tail) == (("clark nevus",), ("melanosis",))
    images = load_dataset("derm7pt", release, modality="clinical").table["image"]
    assert images.tolist() == ["images/FCL/c1.JPG", "images/A/d2.jpg", "images/A/c3.jpg"]


def test_a_complete_copy_has_groups_that_ignore_its_pixels(release, monkeypatch):
    (release / "images/A/d3.jpg").write_bytes((release / "images/A/d2.jpg").read_bytes())
    assert load_dataset("derm7pt", release).table["group"].nunique() == 2
    monkeypatch.setitem(derm7pt.FILES, "both", 5)
    assert load_dataset("derm7pt", release).table["group"].nunique() == 3
    assert load_dataset("derm7pt", release, copies="join").table["group"].nunique() == 2


def test_sd198_groups_come_from_the_names():
    ids = [
        "a/040120VB",
        "a/040121HB",
        "a/040121HB2",
        "a/040123VB",
        "b/040123VB",
        "b/040122VB9",
        "c/040124VB",
        "c/1-x",
    ]
    assert pd.factorize(sd198.groups(ids))[0].tolist() == [0, 0, 0, 1, 1, 1, 2, 3]


def test_sd198(tmp_path, photos):
    assert pd.read_csv(sd198.CLASSES)["side"].value_counts().to_dict() == {
        "tail": 70,
        "head": 20,
        "validation": 18,
    }
    names = ["Eczema/01VB.jpg", "Becker_s_Nevus/05VB.jpg", "Scar/07VB.jpg", "Ulcer/09VB.jpg"]
    images = photos(tmp_path / "sd-198" / "images", names)
    for place in (tmp_path, images.parent, images):
        dataset = load_dataset("sd198", place)
        assert (dataset.head, dataset.validation, dataset.tail) == (
            ("Eczema",),
            ("Scar",),
            ("Becker's_Nevus",),
        )
    wide = load_dataset("sd198", tmp_path, head="rest")
    assert (wide.head, wide.validation) == (("Eczema", "Scar", "Ulcer"), ())
    (images.parent / "images.txt").write_bytes(b"1 Eczema/01VB.jpg\r\n2 Eczema/02VB.jpg\r\n")
    with pytest.raises(MetadermError, match="1 image cannot be used:\n  Eczema/02VB"):
        load_dataset("sd198", tmp_path)


def test_fitzpatrick17k_splits_by_its_table_and_keeps_families(tmp_path, photos):
    counts = {"acne": 1, "acne vulgaris": 5, "keloid": 2, "scabies": 3, "psoriasis": 7, "vitiligo": 8}
    labels = [label for label, count in counts.items() for _ in range(count)]
    hashes = [f"{n:032x}" for n in range(len(labels))]
    save(tmp_path / "fitzpatrick17k.csv", md5hash=hashes, fitzpatrick=3, label=labels)
    photos(tmp_path / "images", [f"{name}.jpg" for name in hashes[:19]])  # one image of vitiligo
    for name in hashes[:8]:
        (tmp_path / "images" / f"{name}.jpg").rename(tmp_path / "images" / name)
    dataset = load_dataset("fitzpatrick17k", tmp_path)
    assert (len(dataset), dataset.tail) == (19, ("keloid", "scabies"))
    assert "partial copy" in dataset.caveats
    assert set(dataset.table["fitzpatrick_scale"]) == {"3"}
    assert "acne vulgaris" not in load_dataset("fitzpatrick17k", tmp_path, tail="acne,keloid").head
    with pytest.raises(MetadermError, match="overlaps"):
        load_dataset("fitzpatrick17k", tmp_path, head="acne,vitiligo", tail="acne vulgaris,keloid")


def test_pad_ufes_groups_by_patient(tmp_path, photos):
    names = ["PAT_1_1_1.png", "PAT_1_2_1.png", "PAT_2_1_1.png"]
    photos(tmp_path / "images" / "imgs_part_1", names)
    columns = {"patient_id": ["PAT_1", "PAT_1", "PAT_2"], "lesion_id": [1, 2, 1], "fitspatrick": [3, 3, None]}
    save(tmp_path / "metadata.csv", **columns, img_id=names, diagnostic=["BCC", "MEL", "SCC"])
    dataset = load_dataset("pad-ufes-20", tmp_path)
    assert dataset.table["group"].tolist() == columns["patient_id"]
    assert dataset.table["fitzpatrick_scale"].tolist() == ["3", "3", ""]
    assert dataset.tail == ("MEL", "SCC")


def npz(path, labels=([0, 0, 1], [2], [3, 4]), shape=(28, 28), dtype=np.uint8):
    generator, arrays = np.random.default_rng(0), {}
    for part, values in zip(("train", "val", "test"), labels, strict=True):
        arrays[f"{part}_images"] = generator.integers(0, 256, (len(values), *shape)).astype(dtype)
        arrays[f"{part}_labels"] = np.reshape(values, (len(values), -1))
    np.savez(path, **arrays)
    return path


def test_medmnist(tmp_path):
    dataset = load_dataset("medmnist", npz(tmp_path / "a.npz"))
    assert (dataset.head, dataset.validation, dataset.tail) == (("0", "1"), ("2",), ("3", "4"))
    first = dataset.pixels(28, np.flatnonzero(dataset.table["id"] == "train/0000000"))[0]
    assert (
        first == np.asarray(Image.fromarray(np.load(tmp_path / "a.npz")["train_images"][0]).convert("RGB"))
    ).all()
    npz(tmp_path / "a.npz", ([0, 0, 1, 2], [0], [1, 2]), (28, 28, 3))
    dataset = load_dataset("medmnist", tmp_path)
    assert (dataset.tail, set(dataset.table["part"])) == (("1", "2"), {"train", "validation", "test"})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shape": (28, 28, 28)}, "Only 2D"),
        ({"labels": ([[0, 1]], [[1, 1]], [[0, 0]])}, "multi-label"),
        ({"dtype": object}, "plain arrays"),
    ],
)
def test_medmnist_refusals(tmp_path, options, cause):
    with pytest.raises(MetadermError, match=cause):
        load_dataset("medmnist", npz(tmp_path / "a.npz", **options))
