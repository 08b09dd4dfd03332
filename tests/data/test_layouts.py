"""Small imitations of public datasets and of tools' exports, read as `custom`. Every value is invented."""

import json
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from metaderm import MetadermError, Sampling, load_dataset, sample_episodes
from metaderm.data.layout import find_tables
from metaderm.data.options import DataOptions
from metaderm.data.selection import select
from metaderm.data.source import LESION, MASK, ORIGIN
from metaderm.data.sources import custom

KINDS = ["MEL", "NV", "BCC", "DF"]
NUMBERS = range(12)
NAMES = [f"ISIC_{n:07d}" for n in NUMBERS]
LABELS = [KINDS[n // 2 % 4] for n in NUMBERS]  # two photographs of each lesion
LESIONS = [f"IL_{n // 2:03d}" for n in NUMBERS]
PAIRS = [n // 2 for n in NUMBERS]


@pytest.fixture
def root(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def pictures(root, names, black=False):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        colour = (
            (0, 0, 0) if black else (*divmod(sum(at * ord(c) for at, c in enumerate(name, 1)) % 9999, 99), 99)
        )
        Image.new("RGB", (4, 4), colour).save(root / name, "PNG")


def table(path, encoding="utf-8", **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(columns).to_csv(path, index=False, encoding=encoding)
    return path


def marks(labels, kinds=KINDS, yes=1.0, no=0.0):
    return {kind: [yes if kind in label.split("+") else no for label in labels] for kind in kinds}


def read(place, **options):
    """The source's chosen rows, before any image is opened."""
    return select(custom.read(place, DataOptions(**options)), DataOptions(**options))


def seen(source):
    return source.table["label"].tolist(), source.table["group"].factorize()[0].tolist()


def said(source):
    return " ".join([*source.notes, *source.missing.values()])


@pytest.mark.parametrize(("yes", "no"), [(1.0, 0.0), (1, 0), ("X", ""), (True, False), ("1,0", "0.00e+00")])
def test_one_column_for_each_class_and_a_table_of_lesions(root, yes, no):
    pictures(root, [f"Training_Input/{name}.jpg" for name in NAMES])
    table(root / "Truth/Truth.csv", image=NAMES, **marks(LABELS, [*KINDS, "UNK"], yes, no))
    table(root / "Metadata.csv", isic_id=NAMES[::-1], lesion_id=LESIONS[::-1], age=NUMBERS[::-1])
    source = read(root)
    assert seen(source) == (LABELS, PAIRS)
    assert source.table["age"].tolist() == list(map(str, NUMBERS))
    assert "Truth/Truth.csv: the image is 'image', the classes are marked in 'MEL'" in said(source)
    assert seen(read(root / "Truth/Truth.csv", image_root=root)) == (LABELS, list(NUMBERS))


def test_rows_with_no_mark_or_several_are_listed(root):
    pictures(root, [f"{name}{end}" for name in NAMES for end in (".jpg", "_superpixels.png")])
    columns = marks(["", "MEL+NV", *LABELS[2:]], KINDS[:3])
    columns["BCC"][2] = "?"
    path = table(root / "truth.csv", image_id=NAMES, **columns)
    source = read(path)
    assert [name[-5] for name in sorted(source.missing)] == list("01267")
    for cause in ("row 2 has no label", "row 3 has several labels: 'MEL', 'NV'", "no mark under 'BCC'"):
        assert cause in said(source)
    assert not source.unlisted
    labels = seen(read(path, unmarked="other", several_labels="combined"))[0]
    assert labels[:7] == ["other", "MEL + NV", "", "NV", "BCC", "BCC", "other"]
    assert set(seen(read(path, label_column="nv"))[0]) == {"NV", "not NV"}


def test_weights_beside_the_marks_of_a_test_part_are_no_classes(root):
    pictures(root, [f"{name}.jpg" for name in NAMES])
    table(root / "Training_GroundTruth.csv", image=NAMES[:8], **marks(LABELS[:8]))
    weights = {"score_weight": 1.0, "validation_weight": [0.0, 1.0, 0.0, 0.0]}
    table(root / "Test_GroundTruth.csv", image=NAMES[8:], **marks(LABELS[8:]), **weights)
    table(root / "Training_Metadata.csv", image=NAMES[:8], lesion_id=LESIONS[:8])
    table(root / "Test_Metadata.csv", image=NAMES[8:], lesion_id=LESIONS[8:])
    source = read(root)
    assert seen(source) == (LABELS, PAIRS)
    assert source.table["part"].tolist() == ["train"] * 8 + ["test"] * 4


def test_flags_are_not_taken_for_classes(root):
    pictures(root, [f"{name}.jpg" for name in NAMES])
    flags = {"sex_male": [1, 0] * 6, "sex_female": [0, 1] * 6}
    table(root / "t.csv", image=NAMES, age=NUMBERS, **flags, final_diagnosis=LABELS)
    with pytest.raises(MetadermError, match=r"--label-column.*It may be: final_diagnosis"):
        read(root)
    with pytest.raises(MetadermError, match="'age' holds"):
        read(root, label_column="age,sex_male")


def test_a_workbook_with_two_rows_of_headings_and_a_folder_for_each_lesion(root):
    names, sheet = [f"IMD{n:03d}" for n in NUMBERS], openpyxl.Workbook().active
    sheet.append(["Legends:", None, "Asymmetry", "0 - Fully symmetric"])
    sheet.append(
        ["Image Name", "Histological Diagnosis", "Clinical Diagnosis", None, None, None, "Asymmetry"]
    )
    sheet.append([None, None, *KINDS, None, "White", "Red"])
    for n, (name, label) in enumerate(zip(names, LABELS, strict=True)):
        crosses = ["X" if kind == label else None for kind in KINDS]
        sheet.append([name, "Lentigo" if n == 3 else None, *crosses, n % 3, "X" * (n % 2), "X" * (n < 9)])
    for column in "ABG":
        sheet.merge_cells(f"{column}2:{column}3")
    sheet.parent.save(root / "PH2.xlsx")
    pictures(root, [f"images/{name}/{name}_Dermoscopic_Image/{name}.bmp" for name in names])
    drawings = ("{0}_lesion/{0}_lesion.bmp", "{0}_roi/{0}_R1_Label4.bmp")
    pictures(root, [f"images/{name}/{file.format(name)}" for name in names for file in drawings], black=True)
    for source in (read(root), read(root / "PH2.xlsx", image_root=root / "images")):
        assert (seen(source)[0], source.unlisted) == (LABELS, ())
        assert source.table[MASK][5].endswith("IMD005_lesion.bmp")


def test_a_table_in_each_part_whose_classes_and_names_repeat(root):
    for part, labels in (
        ("train", [*LABELS, "MEL+NV", "Unlabeled"]),
        ("valid", LABELS[:4]),
        ("test", ["DF"]),
    ):
        names = [f"{n:02d}.jpg" for n in range(len(labels))]
        pictures(root / part, names)
        kinds = sorted({kind for label in labels for kind in label.split("+")})
        table(root / part / "_classes.csv", filename=names, **marks(labels, kinds, 1, 0))
    source = read(root)
    assert seen(source)[0] == ["DF", *LABELS, "", "", *LABELS[:4]]
    assert source.table["part"].tolist() == ["test", *["train"] * 14, *["validation"] * 4]
    assert "train/12.jpg: row 14 of train/_classes.csv has several labels" in said(source)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_metadata_in_each_part(root, suffix):
    for part, rows in (("test", slice(4)), ("train", slice(4, None))):
        names = [f"{n}.png" for n in range(len(LABELS[rows]))]
        pictures(root / "data" / part, names)
        frame = pd.DataFrame({"file_name": names, "label": LABELS[rows], "patient_id": PAIRS[rows]})
        path = root / "data" / part / f"metadata.{suffix}"
        {
            "csv": frame.to_csv,
            "jsonl": lambda path, index, frame=frame: frame.to_json(path, orient="records", lines=True),
            "parquet": frame.to_parquet,
        }[suffix](path, index=False)
    assert seen(read(root)) == (LABELS, PAIRS)


def test_tables_join_through_a_chain_of_ids(root):
    pictures(root, [f"{name}.jpg" for name in NAMES])
    table(root / "a_patients.csv", Patient=["7.0", "8", "9"], sex=list("fmf"))
    table(
        root / "b_lesions.csv", **{"Lesion No": LESIONS[::2]}, patient_id=[7, 7, 8, 8, 9, 9], dx=LABELS[::2]
    )
    table(root / "c_photos.csv", photo=NAMES, lesion_id=LESIONS)
    table(root / "d_visits.csv", patient_id=[7, 7, 8, 8], date=["1 May", "2 May", "1 May", "3 May"])
    source = read(root)
    assert seen(source) == (LABELS, [n // 4 for n in NUMBERS])
    assert "".join(source.table["sex"]) == "ffffmmmmffff"
    assert "date" not in source.table


def test_lesions_that_are_counted_within_each_patient_or_part_keep_their_labels(root):
    pictures(root, [f"{name}.jpg" for name in NAMES])
    for part, rows in (("train", slice(8)), ("test", slice(8, None))):
        count = len(NAMES[rows])
        ids = {"patient_id": [n // 4 for n in range(count)], "lesion_id": [n // 2 % 2 for n in range(count)]}
        table(root / f"{part}_images.csv", image=NAMES[rows], **ids)
        table(
            root / f"{part}_labels.csv",
            **{name: cells[::2] for name, cells in ids.items()},
            dx=LABELS[rows][::2],
        )
    assert seen(read(root))[0] == LABELS


def test_a_bare_id_joins_only_tables_that_count_the_same_things(root):
    pictures(root, [f"{n}.jpg" for n in NUMBERS])
    table(root / "images.csv", id=NUMBERS, file=[f"{n}.jpg" for n in NUMBERS])
    table(root / "people.csv", id=range(6), age=range(1, 7), dx=LABELS[::2])
    with pytest.raises(MetadermError, match=r"sharing no ids with the images: people\.csv"):
        read(root)
    table(root / "people.csv", id=NUMBERS, dx=LABELS)
    assert read(root).table["label"].tolist() == [LABELS[int(n)] for n in sorted(map(str, NUMBERS))]


def test_a_folder_for_each_lesion_is_no_class(root):
    pictures(root, [f"Input/{lesion}/{name}.jpg" for lesion, name in zip(LESIONS, NAMES, strict=True)])
    metadata = table(root / "Metadata.csv", lesion_id=LESIONS, isic_id=NAMES)
    with pytest.raises(MetadermError, match=r"look like lesions.*--class-level 2"):
        read(root)
    assert seen(read(root, class_level=2))[0] == LESIONS
    truth = table(root / "GroundTruth.csv", lesion_id=LESIONS[::2], **marks(LABELS[::2]))
    table(root / "Supplement.csv", isic_id=NAMES, diagnosis_full=[f"{label}, NOS" for label in LABELS])
    assert seen(read(root)) == seen(read(truth)) == (LABELS, PAIRS)
    assert seen(read(root, label_column="diagnosis_full")) == ([f"{label}, NOS" for label in LABELS], PAIRS)
    with pytest.raises(MetadermError, match="give their folder as --data"):
        read(metadata)


@pytest.mark.parametrize(
    ("name", "count", "classes"),
    [
        ("patient{n}/{v}.png", 3, False),
        ("images_part_{n}/{v}.png", 2, False),
        ("DATASET_{n}/{v}.png", 2, False),
        ("IL_{n:04d}/{v}.png", 8, False),
        ("Smith {letter}/{v}.png", 24, False),
        ("2024-03-{n:02d}/{v}.png", 3, False),
        ("P{n}/{v}.png", 3, False),
        ("n{n:08d}/{v}.png", 25, True),
        ("{n}/{v}.png", 7, True),
        ("class_{n}/{v}.png", 5, True),
        ("disease {letter}/{v}.png", 12, True),
    ],
)
def test_which_folders_are_classes(root, name, count, classes):
    pictures(root, [name.format(n=n + 1, letter=chr(97 + n), v=v) for n in range(count) for v in "xy"])
    if not classes:
        with pytest.raises(MetadermError, match="not classes"):
            read(root)
    assert read(root, class_level=None if classes else 1).table["label"].nunique() == count


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{label}/{name}.jpg", "{label}/{name}_mask.png"),
        ("{label}/{name}.jpg", "Segmentations_2018/{name}_segmentation.png"),
        ("{label}/images/{name}.jpg", "{label}/masks/{name}.png"),
        ("images/{label}/{name}.jpg", "masks/{label}/{name}.png"),
        ("images/{label}/{name}.jpg", "ground_truth/{label}/{name}.png"),
    ],
)
def test_masks_are_neither_images_nor_classes(root, image, mask):
    rows = [
        {"label": label, "name": f"{n // 8}{n % 2}" if "{label}" in mask else n}
        for n, label in enumerate(LABELS)
    ]
    pictures(root, [image.format(**row) for row in rows])
    pictures(root, [mask.format(**row) for row in rows], black=True)
    source = read(root)
    assert dict(zip(source.table["id"], source.table[MASK], strict=True)) == {
        image.format(**row): f"{root}/{mask.format(**row)}" for row in rows
    }
    assert sorted(seen(source)[0]) == sorted(LABELS)
    assert not read(root, mask_column="none").table[MASK].any()


def test_photographs_with_names_like_masks_stay(root):
    names = ["acne/1.jpg", "acne/1_lesion.jpg", "acne/face_mask.jpg", "mask of pregnancy/1.jpg"]
    pictures(root, [*names, "no_label/1.jpg"])
    source = read(root)
    assert (source.table["id"].tolist(), source.unlisted) == (names, ("no_label/1.jpg",))


def test_a_table_beside_class_folders_gives_ids_and_attributes(root):
    pictures(root, [f"{label}/{name}.jpg" for label, name in zip(LABELS, NAMES, strict=True)])
    flags = {"itch": [1, 1, 0] * 4, "bleed": [1, 0, 0, 0] * 3}
    table(root / "meta.csv", image=NAMES[1:], lesion_id=LESIONS[1:], **{k: v[1:] for k, v in flags.items()})
    source = read(root)
    assert (sorted(seen(source)[0]), source.table["group"].nunique()) == (sorted(LABELS), 7)
    assert len(read(root, where="itch=1").table) == 7
    table(root / "meta.csv", image=NAMES, final_diagnosis=["a", "b"] * 6)
    with pytest.raises(MetadermError, match="--label-column final_diagnosis, or --class-level 1"):
        read(root)


@pytest.mark.parametrize("layout", ["folders", "tables", "column", "one table"])
def test_parts_with_classes_of_their_own(root, layout):
    sides = {"train": "abc", "val": "de", "test": "fg"}
    rows = pd.DataFrame(
        [
            (f"{part}/{label}/{n}.png", label, part)
            for part in sides
            for label in sides[part]
            for n in range(4)
        ],
        columns=["filename", "label", "split"],
    )
    pictures(root, rows["filename"])
    for part, chosen in rows.groupby("split") if layout == "tables" else ():
        table(root / f"{part}.csv", **chosen[["filename", "label"]])
    if layout in ("column", "one table"):
        table(root / "all.csv", **rows.iloc[:, : 2 + (layout == "column")])
    dataset = load_dataset("custom", root, copies="ignore")
    assert list(map("".join, (dataset.head, dataset.validation, dataset.tail))) == ["abc", "de", "fg"]
    assert len(sample_episodes(dataset, Sampling("mahajan2020", shots=1), 2).table(dataset))


def test_a_class_that_the_train_part_lacks_is_never_trained_on_unasked(root):
    sizes = {"train/a": 4, "train/b": 3, "train/c": 1, "train/d": 1, "test/a": 1, "test/b": 1, "test/new": 4}
    pictures(root, [f"{folder}/{n}.png" for folder, size in sizes.items() for n in range(size)])
    with pytest.raises(MetadermError, match=r"train part lacks new.*--tail"):
        load_dataset("custom", root)
    assert load_dataset("custom", root, tail="new,c").head == ("a", "b", "d")
    assert load_dataset("custom", root, part_column="none").tail == ("c", "d")


def test_a_competition_with_dicom_an_unlabelled_part_and_a_template(root):
    pictures(
        root, [f"{folder}/{name}.{end}" for folder, end in (("jpeg", "jpg"), (".", "dcm")) for name in NAMES]
    )
    patients = [f"IP_{n}" for n in PAIRS]
    table(root / "train.csv", image_name=NAMES[:8], patient_id=patients[:8], dx=LABELS[:8], target=[1, 0] * 4)
    table(root / "test.csv", image_name=NAMES[8:], patient_id=patients[8:])
    table(root / "sample_submission.csv", image_name=NAMES[8:], target=0)
    with pytest.raises(MetadermError, match="'dx' and 'target' could each be the label"):
        read(root)
    for column, labels in (("dx", LABELS[:8]), ("target", ["1", "0"] * 4)):
        source = read(root, label_column=column)
        assert seen(source) == (labels, PAIRS[:8])
        assert source.table["id"].tolist() == [f"jpeg/{name}.jpg" for name in NAMES[:8]]
        assert not source.table["part"].any()


def test_identical_copies_are_one_picture_and_different_ones_are_listed(root):
    pictures(root / "part_1", [f"{name}.jpg" for name in NAMES])
    shutil.copytree(root / "part_1", root / "again")
    path = table(root / "metadata.csv", image_id=NAMES, dx=LABELS)
    source = read(root)
    assert (seen(source)[0], source.unlisted, source.missing) == (LABELS, (), {})
    pictures(root, [f"again/{NAMES[0]}.jpg"])
    assert list(read(root).missing.values()) == [
        f"{NAMES[0]}: could be any of again/{NAMES[0]}.jpg, part_1/{NAMES[0]}.jpg, which differ (row 2)"
    ]
    pictures(root, [f"again/{name}.jpg" for name in NAMES])
    with pytest.raises(MetadermError, match=r"could be any of.*--image-root"):
        read(path)


def test_tables_of_the_same_images_must_agree(root):
    pictures(root, [f"{name}.jpg" for name in NAMES])
    table(root / "a.csv", image=NAMES, dx=[label.lower() for label in LABELS], lesion_id=LESIONS)
    table(root / "b.csv", image=NAMES, **marks(["DF", *LABELS[1:]]))
    source = read(root)
    assert [label.upper() for label in seen(source)[0]] == ["", *LABELS[1:]]
    assert "row 2 of a.csv" in said(source)
    table(root / "b.csv", image=NAMES, label=LABELS[::-1])
    with pytest.raises(MetadermError, match=r"different labels.*--label-column"):
        read(root)
    assert seen(read(root, label_column="label")) == (LABELS[::-1], PAIRS)
    table(root / "b.csv", image=NAMES[2:], dx=LABELS[2:], lesion_id=LESIONS[2:])
    with pytest.raises(MetadermError, match=r"two versions.*--data"):
        read(root)


def test_ids_of_a_second_table_join_groups_even_where_they_disagree(root):
    pictures(root, [f"{name}.jpg" for name in NAMES])
    table(root / "a.csv", image=NAMES, dx=LABELS, patient_id=PAIRS)
    table(root / "b.csv", image=[*NAMES[1:3], NAMES[2], NAMES[4]], patient_id=["x", "x", "y", "y"])
    assert seen(read(root))[1] == [0] * 6 + [1, 1, 2, 2, 3, 3]


def test_cases_with_several_photographs_and_weighted_labels(root):
    pictures(root, [f"images/{name}.png" for name in NAMES[:7]])
    paths, cases = [f"dataset/images/{name}.png" for name in NAMES], [-(8**19), 9**19, 9**19 + 1, 4]
    photos = {"image_1_path": paths[:8:2], "image_2_path": [*paths[1:6:2], ""]}
    table(
        root / "cases.csv",
        case_id=cases,
        age="adult",
        race_a=["YES", ""] * 2,
        race_b=["", "YES"] * 2,
        **photos,
    )
    weights = ["{'Eczema': 1.0}", "{'Acne': 0.3, 'Bowen\\'s': 0.7}", "{'Acne': 0.5, 'Eczema': 0.5}", "{}"]
    table(root / "labels.csv", case_id=cases, weighted_label=weights)
    with pytest.raises(MetadermError, match="It may be: weighted_label"):
        read(root)
    source = read(root, label_column="weighted_label")
    assert seen(source) == (["Eczema"] * 2 + [""] * 5, PAIRS[:7])
    assert "--several-labels heaviest" in said(source)
    source = read(root, label_column="weighted_label", several_labels="heaviest")
    assert seen(source)[0] == ["Eczema"] * 2 + ["Bowen's"] * 2 + [""] * 3


@pytest.mark.parametrize(
    ("cell", "label"),
    [
        ("['acne']", "acne"),
        ("['acne', 'acne']", "acne"),
        ('{"choices": ["acne"]}', "acne"),
        ("Nevus, Reed", "Nevus, Reed"),
        ("acne/rosacea-like", "acne/rosacea-like"),
        ("(other)", "(other)"),
        ('["acne", "nevus"]', ""),
        ("[acne, nevus]", ""),
        ("acne|rosacea", ""),
        ("acne, Nevus", ""),
        ("[]", ""),
    ],
)
def test_a_cell_gives_one_diagnosis_or_none(root, cell, label):
    pictures(root, ["0.png", "1.png", "2.png"])
    table(root / "t.csv", image=["0.png", "1.png", "2.png"], label=[cell, "acne", "nevus"])
    assert seen(read(root))[0] == [label, "acne", "nevus"]


def test_images_are_found_by_their_cells_under_any_heading(root):
    pictures(root, [f"images/{name}.png" for name in NAMES])
    files = [f"{name}.png" for name in NAMES]
    path = table(root / "meta/ddi.csv", DDI_ID=NUMBERS, DDI_file=files, stem=NAMES, disease=LABELS)
    assert seen(read(root))[0] == LABELS
    with pytest.raises(MetadermError, match="--image-root"):
        read(path)
    table(path, clinic=files[::2], derm=files[1::2], diagnosis=LABELS[::2])
    with pytest.raises(MetadermError, match="--image-column clinic,derm"):
        read(root)
    assert seen(read(root, image_column="clinic,derm")) == (LABELS, PAIRS)


@pytest.mark.parametrize(
    "cell", ["/data/upload/3/{n:07x}f-mole_{n}.jpg", "/data/local-files/?d=home/ann/photos/mole%20{n}.jpg"]
)
def test_an_export_of_a_labelling_tool(root, cell):
    pictures(root, [f"photos/mole {n}.jpg" for n in range(8)])
    cells = [cell.format(n=n) for n in range(8)]
    table(
        root / "export.csv", annotation_id=range(8), annotator=1, choice=LABELS[:8], id=range(8), image=cells
    )
    source = read(root)
    assert seen(source)[0] == LABELS[:8]
    assert ("upload prefix such as 0000000f-" in said(source)) == ("upload" in cell)


def test_unrelated_files_block_nothing_but_an_unreadable_table_of_ids_does(root):
    names = [f"{label}/{name}.jpg" for label, name in zip(LABELS, NAMES, strict=True)]
    pictures(root, names)
    table(root / "notes.csv", "cp1252", remarque=["à vérifier"])
    table(root / "pixels.csv", pixel0=[1, 2], label=[0, 1])
    table(
        root / "vectors.csv", image=names, **{f"f{n}": np.random.default_rng(n).random(12) for n in range(9)}
    )
    table(root / "suite.csv", episode=0, image=names, label="x")
    table(root / "runs/groups.csv", image=names, group="x")
    for name in ("empty.csv", "broken.xlsx", "old.xls", "runs/studies/a.json"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("")
    source = read(root)
    assert set(source.table) == {"id", "image", "label", "group", "part", ORIGIN, LESION, MASK}
    assert (sorted(seen(source)[0]), source.table["group"].is_unique) == (sorted(LABELS), True)
    for encoding in ("cp1252", "utf-16"):
        table(root / "ids.csv", encoding, fichier=NAMES, lesion=[f"é{n}" for n in PAIRS])
        with pytest.raises(MetadermError, match=r"ids\.csv is not UTF-8.*--encoding"):
            read(root)
        assert read(root, encoding=encoding).table["group"].nunique() == 6


def test_the_encoding_reaches_each_table_that_needs_it(root, tmp_path):
    pictures(root, [f"{name}.png" for name in NAMES])
    table(root / "t.csv", "cp1252", image=NAMES, label=[f"{label}é" for label in LABELS])
    groups = table(tmp_path / "groups.csv", "cp1252", image=NAMES, group=[f"é{n}" for n in PAIRS])
    for encoding in ("cp1252", "utf-8"):
        names = table(tmp_path / "map.csv", encoding, **{"from": ["MELé"], "to": ["mélanome"]})
        dataset = load_dataset(
            "custom", root, encoding="cp1252", groups=groups, label_map=names, copies="ignore"
        )
        assert (dataset.classes[-1], dataset.table["group"].nunique()) == ("mélanome", 6)
    with pytest.raises(MetadermError, match="--encoding rot13 is not known"):
        read(root, encoding="rot13")


@pytest.mark.parametrize(
    ("headings", "cell"),
    [
        (("isic_id", "lesion_id"), "{name}"),
        (("Image Name", "Patient"), "C:\\export\\{lesion}\\{name}.JPG"),
        (("folder", "group"), "{lesion}"),
    ],
)
def test_a_groups_file_names_images_as_a_table_of_labels_does(root, tmp_path, headings, cell):
    rows = [{"name": name, "lesion": lesion} for name, lesion in zip(NAMES, LESIONS, strict=True)]
    pictures(root, ["photos/{lesion}/{name}.jpg".format(**row) for row in rows])
    table(root / "t.csv", image=NAMES, label=LABELS)
    columns = [cell.format(**row) for row in rows], [n // 4 for n in NUMBERS]
    groups = table(tmp_path / "groups.csv", **dict(zip(headings, columns, strict=True)))
    dataset = load_dataset("custom", root, groups=groups, copies="ignore")
    assert (dataset.table["group"].factorize()[0].tolist(), dataset.caveats[0]) == (
        columns[1],
        "groups from a file",
    )


def test_records_keep_long_ids_and_name_what_is_wrong(root):
    pictures(root, ["0.png", "1.png", "2.png"])
    rows = [
        {"file_name": f"{n}.png", "label": ["a"], "patient": id}
        for n, id in enumerate([9**19, 9**19 + 1, None])
    ]
    lines = "\n\n".join(map(json.dumps, rows))
    (root / "t.jsonl").write_text(lines)
    assert seen(read(root)) == (["a"] * 3, [0, 1, 2])
    (root / "t.jsonl").write_text(lines[:-1])
    with pytest.raises(MetadermError, match="row 5: this is not one JSON object"):
        read(root)
    pd.DataFrame({"image": [{"bytes": b"PNG", "path": "0.png"}], "label": [0]}).to_parquet(root / "t.parquet")
    with pytest.raises(MetadermError, match="holds the images themselves"):
        read(root / "t.parquet")


def test_ids_that_name_folders_or_fit_several_files_stop_class_folders(root):
    pictures(root, [f"{patient}/{n}.png" for patient in (7, 9) for n in range(2)])
    table(root / "t.csv", patient_id=[7, 9], age=[30, 40])
    with pytest.raises(MetadermError, match="not classes"):
        read(root)
    table(root / "t.csv", image=["0.png", "1.png"], patient_id=[1, 1])
    with pytest.raises(MetadermError, match=r"row 2: 0\.png: could be any of"):
        read(root)


def test_a_part_whose_images_are_absent_is_reported_and_one_without_labels_is_unlisted(root):
    pictures(root, ["train/a/1.png", "train/b/1.png", "test/9.png"])
    source = read(root)
    assert (seen(source)[0], source.unlisted) == (["a", "b"], ("test/9.png",))
    table(root / "train.csv", image=["a/1.png", "b/1.png"], label=["a", "b"], note=["", ""])
    table(root / "val.csv", image=["c/1.png"], label=["c"])
    table(root / "another_study.csv", image=["x.png"], label=["x"])
    assert list(read(root).missing.values()) == ["c/1.png: the file is missing (row 2 of val.csv)"]
    with pytest.raises(MetadermError, match="--label-column note gives no image a label"):
        read(root, label_column="note")


@pytest.mark.parametrize(("file", "line"), [("t.csv", "{},{}\n"), ("list.txt", "images/{}.jpg {}\n")])
def test_a_table_without_a_header(root, file, line):
    pictures(root, [f"images/{name}.jpg" for name in NAMES])
    (root / file).write_text("".join(map(line.format, NAMES, LABELS)))
    assert seen(read(root))[0] == seen(read(root / file))[0] == LABELS
    (root / file).write_text("".join(map(line.format, NAMES, LESIONS)))
    with pytest.raises(MetadermError, match=r"'column 2'.*--label-column"):
        read(root)


def test_json_and_text_files_are_tables_only_if_they_name_the_images(root):
    pictures(root, [f"{folder}/{name}.jpg" for folder, name in zip("ab" * 6, NAMES, strict=True)])
    (root / "coco.json").write_text(json.dumps({"images": [{"file_name": f"{NAMES[0]}.jpg"}]}))
    (root / "answers.json").write_text(json.dumps([{"image": "elsewhere.jpg", "label": "a"}]))
    (root / "README.txt").write_text('image, label\n"')
    assert set(seen(read(root))[0]) == {"a", "b"}
    rows = [{"image": name, "choice": label} for name, label in zip(NAMES, LABELS, strict=True)]
    (root / "export.json").write_text(json.dumps(rows))
    assert seen(read(root))[0] == LABELS[::2] + LABELS[1::2]


SIDES = {"train": ["acne", "bcc"], "val": ["cyst", "drug rash"], "test": ["eczema", "flea bite"]}


@pytest.mark.parametrize(
    "files",
    [
        {f"splits/{part}.txt": "\n".join(names) for part, names in SIDES.items()},
        {"split.json": json.dumps(SIDES)},
        {"split.json": json.dumps(SIDES, indent=1)},
        {"class_split.csv": "\n".join(f"{name},{part}" for part in SIDES for name in SIDES[part])},
        {
            f"{part}.txt": "\n".join(f"{name}/{v}.png {n}" for n, name in enumerate(names) for v in "xy")
            for part, names in SIDES.items()
        },
        {
            f"{file}.json": json.dumps(
                {"label_names": SIDES["train"], "image_names": [f"{n}/{v}.png" for n in names for v in "xy"]}
            )
            for file, names in zip(("base", "val", "novel"), SIDES.values(), strict=True)
        },
    ],
)
def test_lists_of_classes_or_images_divide_the_classes(root, files):
    pictures(root, [f"images/{name}/{v}.png" for names in SIDES.values() for name in names for v in "xy"])
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    source = read(root)
    assert list(map(list, (source.head, source.validation, source.tail))) == list(SIDES.values())
    assert not read(root, part_column="none").tail


def test_parts_that_write_their_labels_differently_are_not_merged(root):
    files = {part: [f"{part}/{name}/{v}.png" for name in SIDES[part] for v in "xy"] for part in SIDES}
    for part, names in files.items():
        pictures(root, names)
        table(root / f"{part}.csv", file=names, label=[0, 0, 1, 1])
    with pytest.raises(MetadermError, match=r"number its own classes.*--class-level 2"):
        read(root)
    assert list(read(root, class_level=2).tail) == SIDES["test"]
    table(root / "train.csv", file=files["train"], label=list("aabb"))
    with pytest.raises(MetadermError, match=r"as numbers, and train\.csv as names"):
        read(root)


def test_class_folders_for_training_and_a_table_for_the_test_part(root):
    pictures(root, ["train/a/1.png", "train/b/1.png", "test/8.png", "test/9.png"])
    path = table(root / "answers.csv", image=["8.png", "9.png"], label=["b", "a"])
    source = read(root)
    assert (seen(source)[0], source.table["part"].tolist()) == (list("baab"), ["test"] * 2 + ["train"] * 2)
    table(path, image=["a/1.png", "b/1.png"], label=["a", "b"])
    table(root / "sample_submission.csv", image=["8.png", "9.png"], label="a")
    assert read(root).unlisted == ("test/8.png", "test/9.png")


@pytest.mark.parametrize(
    "folders",
    [
        ["benign/nevus", "benign/wart", "malignant/bcc"],
        [f"{source}/{name}" for source in "ABCD" for name in ("acne", "bcc", "cyst", "nevus", "wart")],
        ["train/acne", "holdout/bcc"],
    ],
)
def test_folders_that_may_hold_the_classes_are_asked_about(root, folders):
    pictures(root, [f"{folder}/{n}.png" for folder in folders for n in range(5)])
    with pytest.raises(MetadermError, match="--class-level"):
        read(root)
    assert set(seen(read(root, class_level=2))[0]) == {folder.split("/")[1] for folder in folders}


@pytest.mark.parametrize("mask", ["img_{n}.png", "mask_{n}.png", "img_{n}_mask_1.png", "{n}_contour.png"])
def test_drawings_are_told_from_photographs_by_their_pixels(root, mask):
    photographs = [f"{label}/img_{n}.jpg" for n, label in enumerate(LABELS)]
    pictures(root, photographs)
    pictures(root, [f"{label}/{mask.format(n=n)}" for n, label in enumerate(LABELS)], black=True)
    cut_out = Image.new("RGB", (64, 64))
    cut_out.paste((150, 90, 70), (20, 20, 40, 40))
    cut_out.save(root / "NV/big_lesion.png")
    assert set(read(root).table["id"]) == {*photographs, "NV/big_lesion.png"}


def test_ids_as_a_database_exports_them(root):
    pictures(root, [f"{n}.jpg" for n in range(10, 22)])
    table(root / "labels.csv", id=range(10, 22), lesion_id=PAIRS, dx=LABELS)
    table(root / "lesions.csv", id=range(6), patient_id=[7, 7, 8, 8, 9, 9])
    assert seen(read(root)) == (LABELS, [n // 4 for n in NUMBERS])


def test_marks_whose_headings_speak_of_a_disease_or_of_an_attribute(root):
    pictures(root, [f"{name}.jpg" for name in NAMES])
    labels = [f"{label} disease" for label in LABELS]
    table(root / "t.csv", image=NAMES, age=NUMBERS, **marks(labels, sorted(set(labels))))
    assert seen(read(root))[0] == labels
    pictures(root / "sorted", [f"{label}/{name}.jpg" for label, name in zip(LABELS, NAMES, strict=True)])
    table(root / "sorted/t.csv", image=NAMES, sex_male=[1, 0] * 6, sex_female=[0, 1] * 6)
    with pytest.raises(MetadermError, match="or --class-level 1"):
        read(root / "sorted")


@pytest.mark.parametrize(
    "columns",
    [
        {"label": "acne: 0.3, wart: 0.7"},
        {"label": "acne (30%); wart (70%)"},
        {"label": "[('acne', 0.3), ('wart', 0.7)]"},
        {"label": '[{"name": "acne", "weight": 0.3}, {"name": "wart", "weight": 0.7}]'},
        {"acne": 0.3, "wart": 0.7},
    ],
)
def test_weights_in_any_form(root, columns):
    pictures(root, ["0.png"])
    table(root / "t.csv", image=["0.png"], **columns)
    assert "several labels: 'acne', 'wart'" in said(read(root, label_column=",".join(columns)))
    assert seen(read(root, label_column=",".join(columns), several_labels="heaviest"))[0] == ["wart"]


def test_a_numbered_copy_joins_the_photograph_whose_name_it_extends(root):
    pictures(root, [f"{'ab'[n // 2]}/M{n}_1{end}.jpg" for n in range(4) for end in ("", "_00", "_01")])
    assert seen(read(root))[1] == [n // 3 for n in NUMBERS]


def workbook(path, **sheets):
    with pd.ExcelWriter(path) as writer:
        for title, columns in sheets.items():
            pd.DataFrame(columns).to_excel(writer, sheet_name=title, index=False)
            writer.book[title].sheet_state = "hidden" if title == "hidden" else "visible"
    return path


@pytest.mark.parametrize(
    ("link", "sheets"),
    [
        ({}, {"people": {"image": NAMES[::-1], "patient": PAIRS[::-1]}}),
        ({}, {"hidden": {"image": NAMES, "label": "old", "patient": PAIRS}}),
        ({"lesion_id": NUMBERS}, {"lesions": {"id": NUMBERS, "MRN": PAIRS}}),
        ({"Biopsy no": NUMBERS}, {"key": {"Biopsy no": NUMBERS, "patient_id": PAIRS}}),
        (
            {"Specimen": [f"H{n}" for n in NUMBERS]},
            {"key": {"Lab": [f"H{n}" for n in NUMBERS], "MRN": PAIRS}},
        ),
    ],
)
def test_ids_in_another_sheet_join_groups(root, link, sheets):
    pictures(root, [f"{name}.jpg" for name in NAMES])
    others = {
        "notes": {"Read me": ["Exported in May"]},
        "totals": {"Diagnosis": KINDS, "Images": [4, 4, 2, 2]},
    }
    path = workbook(root / "t.xlsx", **others, photos={"image": NAMES, "label": LABELS, **link}, **sheets)
    for source in (read(path), read(path, sheet="Photos"), read(root, sheet="photos")):
        assert seen(source) == (LABELS, PAIRS)


def test_only_the_chosen_sheet_gives_labels_unless_the_sheets_are_parts(root):
    pictures(root, [f"{name}.jpg" for name in NAMES])
    first, second = ({"image": NAMES[rows], "dx": LABELS[rows]} for rows in (slice(8), slice(8, None)))
    path = workbook(root / "t.xlsx", kept=first, excluded=second)
    with pytest.raises(MetadermError, match=r"kept, excluded\. Choose one with --sheet"):
        read(path)
    with pytest.raises(MetadermError, match="kept"):
        read(root, sheet="kpet")
    table(root / "ids.csv", image=NAMES, patient=PAIRS)
    workbook(root / "ages.xlsx", only={"image": NAMES, "age": NUMBERS})
    assert seen(read(root, sheet="kept")) == (LABELS[:8], PAIRS[:8])
    parts = read(workbook(path, train=first, test=second)).table["part"]
    assert parts.tolist() == ["train"] * 8 + ["test"] * 4


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "jsonl", "json"])
def test_a_large_table_is_read_whole_and_once(root, suffix, monkeypatch):
    pictures(root, [f"{name}.jpg" for name in NAMES])
    frame, path = pd.DataFrame({"image": NAMES, "label": LABELS}), root / f"t.{suffix}"
    if "json" in suffix:
        frame.to_json(path, orient="records", lines=suffix == "jsonl")
    else:
        getattr(frame, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(path, index=False)
    lengths, listing = [], find_tables.Listing.of
    monkeypatch.setattr(find_tables, "LARGE_BYTES", 1)
    monkeypatch.setattr(find_tables, "SAMPLE_ROWS", 4)
    monkeypatch.setattr(
        find_tables.Listing, "of", lambda *given: lengths.append(len(given[1])) or listing(*given)
    )
    assert (seen(read(root))[0], lengths.count(len(NAMES))) == (LABELS, 1)


PEOPLE = [f"{first} {last}" for first in ("Ann", "Bo", "Cy") for last in ("Lee", "Wu")]
BY_PERSON = [f"{PEOPLE[n // 2].replace(' ', '_')}/{name}.jpg" for n, name in enumerate(NAMES)]


@pytest.mark.parametrize(
    "columns",
    [
        {"Name": PEOPLE, "Diagnosis": LABELS[::2]},
        {"patient": [", ".join(name.split()[::-1]) for name in PEOPLE], "label": LABELS[::2]},
        {"who": PEOPLE, "age": range(6), "class": LABELS[::2]},
        {"Name": [*PEOPLE, *"abcdefg"], "dx": [*LABELS[::2], *LABELS[:7]]},
    ],
)
def test_a_table_gives_diagnoses_to_folders_that_are_named_after_people(root, columns):
    pictures(root, BY_PERSON)
    table(root / "people.csv", **columns)
    labels, groups = seen(read(root))
    assert (labels[:12], groups[:12]) == (LABELS, PAIRS)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"Name": PEOPLE, "Sex": list("fmmfmm")}, "not classes"),
        ({"image": NAMES, "subject": np.repeat(PEOPLE, 2)}, "not classes"),
        ({"image": NAMES, "MRN": PAIRS}, "not classes"),
        ({"image": NAMES, "final_diagnosis": LABELS}, "--label-column final_diagnosis, or --class-level 1"),
        ({"Name": PEOPLE, "category": LABELS[::2]}, "--label-column category, or .* --class-level 1"),
        ({"subtype": PEOPLE, "disease": LABELS[::2]}, ""),
        ({"code": PEOPLE, "diagnosis": list("abcdef")}, ""),
        ({"image": NAMES, "disease_group": LABELS}, ""),
    ],
)
def test_a_table_of_people_stops_class_folders_and_one_of_classes_does_not(root, columns, cause):
    pictures(root, BY_PERSON)
    table(root / "t.csv", **columns)
    if cause:
        with pytest.raises(MetadermError, match=cause):
            read(root)
    assert "/: Ann_Lee, Ann_Wu, Bo_Lee" in said(read(root, class_level=1 if cause else None))


def test_a_diagnosis_inside_each_persons_folder_is_asked_about(root):
    pictures(root, [name.replace("/", f"/{KINDS[n // 2 % 3]}/") for n, name in enumerate(BY_PERSON)])
    with pytest.raises(MetadermError, match="--class-level 2 for the inner"):
        read(root)
    assert seen(read(root, class_level=2))[1] == PAIRS


@pytest.mark.parametrize(
    ("names", "lists"),
    [
        (["mel", "nv", "acne", "acne vulgaris", "lentigo maligna melanoma"], ["mel nv"]),
        (["mel", "nv", "seb_k"], ["nv mel", "mel nv seb_k", "nv seb_k", "nv rare"]),
        (["0", "1", "4"], ["0 2", "2 13"]),
        (["lentigo", "lentigo maligna", "melanoma", "lentigo maligna melanoma"], []),
        (["keloid", "scar", "keloid scar", "a b", "c d", "e f", "g h"], []),
    ],
)
def test_spaces_separate_diagnoses_that_also_stand_alone(root, names, lists):
    files = [f"{name}.jpg" for name in NAMES[: len(names + lists)]]
    pictures(root, files)
    table(root / "train.csv", image=files[1 : len(names)], labels=names[1:])
    table(root / "test.csv", image=[files[0], *files[len(names) :]], labels=[names[0], *lists])
    assert seen(read(root))[0] == names + [""] * len(lists)
    combined = [" + ".join(sorted(cell.split())) for cell in lists]
    assert seen(read(root, several_labels="combined"))[0] == names + combined


def test_a_table_of_all_images_beside_one_for_each_part(root):
    pictures(root, [f"{name}.jpg" for name in NAMES])
    pd.DataFrame({"image": NAMES, "dx": LABELS, "patient": PAIRS}).to_csv(root / "all.tab", sep="\t")
    for part, rows in (("train", slice(8)), ("test", slice(8, None))):
        table(root / f"{part}_split.csv", image=NAMES[rows], dx=LABELS[rows])
    source = read(root)
    assert (seen(source), source.table["part"].tolist()) == ((LABELS, PAIRS), ["train"] * 8 + ["test"] * 4)


def test_ids_that_begin_the_names_of_files(root):
    subjects = [f"AA{n}" for n in (10, 11, 1, 2, 3, 4)]
    pictures(root, [f"images/{subjects[n // 2]}_{n % 2}.jpg" for n in NUMBERS])
    table(root / "label.csv", subject_id=[*subjects, "AA5"], condition=[*LABELS[::2], "NV"])
    table(root / "split.csv", subject_id=subjects, split=["Train"] * 4 + ["Test"] * 2)
    source = read(root)
    assert (seen(source), source.table["part"].tolist()) == ((LABELS, PAIRS), ["train"] * 8 + ["test"] * 4)
    assert "1 row whose subject_id begins no file" in said(source)


def test_a_patient_that_is_written_once_for_a_block_of_rows(root):
    pictures(root, [f"{name}.jpg" for name in NAMES])
    patients = [f"H{n}" if n % 2 == 0 else "" for n in NUMBERS]
    assert seen(read(table(root / "t.csv", patient=patients, photo=NAMES, dx=LABELS)))[1] == PAIRS
    for cells, labels in (([cell or "unknown" for cell in patients], LABELS), (patients, KINDS * 3)):
        assert seen(read(table(root / "t.csv", patient=cells, photo=NAMES, dx=labels)))[1] == list(NUMBERS)
    table(root / "t.csv", patient=NUMBERS, lesion=patients, photo=NAMES, dx=LABELS)
    assert seen(read(root))[1] == list(NUMBERS)


def test_the_fields_of_objects_in_cells_are_columns(root):
    pictures(root, [f"{name}.jpg" for name in NAMES])
    objects = [json.dumps({"diagnosis": LABELS[n], "patient": PAIRS[n], "note": f"n{n}"}) for n in NUMBERS]
    table(root / "via.csv", filename=NAMES, file_attributes=objects, region_attributes="{}")
    assert seen(read(root)) == (LABELS, PAIRS)
    table(root / "via.csv", filename=NAMES, meta=objects, label=LABELS[::-1])
    assert seen(read(root)) == (LABELS[::-1], PAIRS)
