import json
import os
import shutil
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from metaderm import Dataset, MetadermError, format_results, load_dataset
from metaderm.data.folders import image_files
from metaderm.data.images import pictures
from metaderm.data.load import labelled_images
from metaderm.data.tables.filters import matching_rows


def save(rows, path, separator=","):
    path.write_text("".join(separator.join(row) + "\n" for row in rows), encoding="utf-8")
    return path


def column(dataset, name):
    return dict(zip(dataset.table["image"], dataset.table[name], strict=True))


def test_a_table(clinic):
    rows, path = clinic
    dataset = load_dataset("custom", path)
    assert dataset.table[["image", "label", "group", "age"]].to_numpy().tolist() == rows[1:]
    assert (dataset.head, dataset.tail) == (("NA", "nevus"), ("Bowen's disease", "café spot"))
    assert dataset.caveats == ()
    assert load_dataset("custom", path.parent).table.equals(dataset.table)


def test_a_table_as_a_spreadsheet_saves_it(clinic):
    rows, path = clinic
    clean = load_dataset("custom", path)
    lines = [
        "\ufeffExport;;;",
        ";;;",
        " File Name ;DIAGNOSIS;Patient-ID;AGE ",
        *map(";".join, rows[:0:-1]),
        ";;;",
    ]
    path.write_bytes("\r\n".join(lines).encode())
    assert load_dataset("custom", path).table.equals(clean.table)


@pytest.mark.parametrize(
    "spell",
    [
        lambda image: image.replace("/", "\\"),
        lambda image: image.removesuffix(".jpg"),
        lambda image: image.removeprefix("photos/").removesuffix(".jpg"),
        lambda image: f"./{image.upper()}",
        lambda image: "C:\\Users\\me\\" + image.replace("/", "\\"),
    ],
)
def test_spellings_of_an_image(clinic, spell):
    rows, path = clinic
    dataset = load_dataset("custom", save([rows[0], *([spell(row[0]), *row[1:]] for row in rows[1:])], path))
    assert column(dataset, "label") == {row[0]: row[1] for row in rows[1:]}


def test_a_name_is_never_matched_to_another_folders_file(clinic, photos):
    rows, path = clinic
    photos(path.parent, ["visit2/x.jpg", "visit3/x.jpg"])
    save([*rows, ["visit1/x.jpg", "nevus", "", ""], ["x", "nevus", "", ""], ["/", "nevus", "", ""]], path)
    with pytest.raises(
        MetadermError,
        match=r"/: no file is named.*\n.*visit1/x.jpg: the file is missing \(row 20\)\n.*x: could be any",
    ):
        load_dataset("custom", path)


def test_a_cell_may_name_a_visits_folder(tmp_path, photos):
    photos(
        tmp_path / "store", ["v1/a.jpg", "v1/b.PNG", "v2/a.jpg", unicodedata.normalize("NFD", "é 3/a.jpg")]
    )
    table = save([["folder", "dx"], ["v1", "x"], ["V2\\", "y"], ["é 3", "y"]], tmp_path / "t.tsv", "\t")
    with pytest.raises(MetadermError, match="--image-root"):
        load_dataset("custom", table, image_root=tmp_path / "store" / "v2")
    dataset = load_dataset("custom", table, image_root=tmp_path / "store")
    assert sorted(dataset.table.groupby(["group", "label"]).size()) == [1, 1, 2]


def test_two_possible_labels_stop_the_load(clinic):
    rows, path = clinic
    save([["image", "label", "patient_id", "Diagnosis"], *rows[1:]], path)
    with pytest.raises(MetadermError, match=r"'label' and 'Diagnosis'.*--label-column"):
        load_dataset("custom", path)
    assert len(load_dataset("custom", path, label_column="diagnosis").classes) == 18


def test_ids_that_may_be_one_are_joined_aloud(tmp_path, photos, capsys):
    patients = ["007", "7", "007", "", "", "p1", "P1 "]
    rows = [[f"{n}.png", "ab"[n % 2], "1", patient] for n, patient in enumerate(patients)]
    photos(tmp_path, [row[0] for row in rows])
    table = save([["image", "label", "lesion_id", "patient"], *rows], tmp_path / "t.csv")
    assert load_dataset("custom", table).table["group"].factorize()[0].tolist() == [0, 0, 0, 1, 2, 3, 3]
    assert "'7' as '007'" in capsys.readouterr().err
    assert load_dataset("custom", table, group_column="lesion id").table["group"].nunique() == 1


@pytest.mark.parametrize("heading", ["Fallnummer", "Study ref.", "chartID", "ward_id", "Name"])
def test_ids_under_an_unusual_heading_are_not_passed_over(tmp_path, photos, heading):
    rows = [[f"{n}.png", "ab"[n % 2], str(n // 2), str(n % 2), f"note {n // 2}"] for n in range(8)]
    photos(tmp_path, [row[0] for row in rows])
    table = save([["image", "label", heading, "class_id", "lipid"], *rows], tmp_path / "t.csv")
    with pytest.raises(MetadermError, match=f"'{heading}' may tell patients"):
        load_dataset("custom", table)
    for column, count in ((heading, 4), ("none", 8)):
        assert load_dataset("custom", table, group_column=column).table["group"].nunique() == count
    save([["image", "label", "ward", "class_id", "lipid"], *rows], table)
    assert load_dataset("custom", table).caveats == ("no group ids",)


def test_a_comparison_passes_over_unknown_cells_and_rows_already_dropped():
    table = pd.DataFrame({"age": ["30", "Unknown", "", "90+", "12"]})
    assert matching_rows(table, "age!=90+,age>=18").tolist() == [True, False, False, False, False]
    with pytest.raises(MetadermError, match=r"put age!=90\+ first"):
        matching_rows(table, "age>=18")


def test_labels_that_differ_in_case_or_spacing_are_merged_aloud(clinic, capsys):
    rows, path = clinic
    rows[1][1], rows[12][1] = "Nevus.", "bowen's  Disease"
    assert load_dataset("custom", save(rows, path)).classes == ("Bowen's disease", "NA", "café spot", "nevus")
    assert "'Nevus.' as 'nevus'" in capsys.readouterr().err


def test_all_problems_come_at_once_and_skipping_them_is_partial(clinic):
    rows, path = clinic
    (path.parent / rows[1][0]).unlink()
    (path.parent / rows[2][0]).write_bytes(b"")
    (path.parent / rows[3][0]).write_bytes(b"")
    rows[4][1] = ""
    save([*rows, [rows[5][0], "NA", "", ""], rows[6]], path)
    with pytest.raises(MetadermError) as raised:
        load_dataset("custom", path)
    assert [n for n in range(18) if f"{n:03d}.jpg" in str(raised.value)] == [0, 1, 2, 3, 4]
    dataset = load_dataset("custom", path, skip_bad_images=True)
    assert (len(dataset), dataset.caveats) == (13, ("partial copy",))


def test_parts_and_masks(clinic):
    rows, path = clinic
    (path.parent / "masks").mkdir()
    Image.fromarray(np.uint8([[0, 1], [0, 1]])).save(path.parent / "masks" / "000.png")
    extra = [["split", "mask"], ["Training", "000"], ["VAL", ""], *[["test", ""]] * 16]
    rows = [
        [row[0].removeprefix("photos/").removesuffix(".jpg"), *row[1:], *more]
        for row, more in zip(rows, extra, strict=True)
    ]
    dataset = load_dataset("custom", save(rows, path))
    assert dataset.table["part"][:3].tolist() == ["train", "validation", "test"]
    assert dataset.masks(2, np.array([0]))[0].tolist() == [[0, 255], [0, 255]]
    with pytest.raises(MetadermError, match=r"no lesion mask.*001\.jpg"):
        dataset.masks(2, np.array([0, 1]))
    rows[3][4] = "tset"
    with pytest.raises(MetadermError, match="row 4: split is 'tset'"):
        load_dataset("custom", save(rows, path))


@pytest.mark.parametrize(
    ("where", "kept"),
    [("age>=30", 8), ("label=NEVUS|na, age<28", 8), (["Patient ID!=000", "label!=NA"], 11)],
)
def test_the_row_filter(clinic, where, kept):
    dataset = load_dataset("custom", clinic[1], where=where)
    assert (len(dataset), dataset.caveats) == (kept, ("filtered rows",))


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("label!=nevsu", "no row has"),
        ("agee>3", "Did you mean"),
        ("label>3", "not a number"),
        ("age", "not a condition"),
    ],
)
def test_a_mistaken_filter(clinic, where, cause):
    with pytest.raises(MetadermError, match=cause):
        load_dataset("custom", clinic[1], where=where)


def test_the_label_map_merges_renames_and_drops(clinic, tmp_path_factory):
    names = tmp_path_factory.mktemp("map") / "map.csv"
    save(
        [["From", "To"], ["na", ""], ["café spot", "Nevus"], ["nevus", "Nevus"], ["bowen's disease", "SCC"]],
        names,
    )
    dataset = load_dataset("custom", clinic[1], label_map=names)
    assert dataset.table["label"].value_counts().to_dict() == {"Nevus": 9, "SCC": 4}
    with pytest.raises(MetadermError, match="row 2: Unknown label 'nevsu'"):
        load_dataset("custom", clinic[1], label_map=save([["from", "to"], ["nevsu", "x"]], names))


def test_a_groups_file_adds_to_the_groups(clinic):
    path = save(
        [["image", "group"], ["photos\\000.jpg", "x"], ["photos/017.jpg", "x"]], clinic[1].with_name("g.csv")
    )
    groups = load_dataset("custom", clinic[1], groups=path).table["group"]
    assert groups.index[groups == groups[0]].tolist() == [0, 1, 16, 17]


def test_class_folders_ignore_clutter_and_follow_links(tmp_path, photos):
    root = photos(tmp_path / "export" / "inner", ["a/1.JPG", "a/é 2.png", "b c/1.bmp", "__MACOSX/a/1.jpg"])
    for name in ("a/Thumbs.db", "a/._1.JPG", ".DS_Store"):
        (root / name).write_text("clutter")
    (root / "d").symlink_to(photos(tmp_path / "elsewhere", ["1.webp"]))
    (root / "a" / "loop").symlink_to(root)
    dataset = load_dataset("custom", tmp_path / "export")
    assert dataset.table["label"].tolist() == ["a", "a", "b c", "d"]
    assert (dataset.caveats, dataset.notes) == (
        ("no group ids",),
        (
            "The classes are the names of 3 folders such as inner/a/: a, b c, d. "
            "If these are patients, add a table with the columns patient and diagnosis.",
        ),
    )
    assert image_files([root]) == [tmp_path / "export" / image for image in dataset.table["image"]]


def test_folders_of_parts_and_patients(tmp_path, photos):
    photos(tmp_path, ["train/a/p1/1.jpg", "train/a/p1/2.jpg", "train/b/p1/1.jpg", "Test/b/p2/1.jpg"])
    table = load_dataset("custom", tmp_path).table
    assert table[["part", "label", "group"]].agg("/".join, axis=1).tolist() == [
        "test/b/p2",
        "train/a/p1",
        "train/a/p1",
        "train/b/p1",
    ]
    assert load_dataset("custom", tmp_path, group_column="none").table["group"].is_unique


def test_a_folder_without_labels_says_what_is_needed(tmp_path, photos):
    with pytest.raises(MetadermError, match="class folders"):
        load_dataset("custom", photos(tmp_path, ["1.jpg", "2.jpg"]))


def test_labelled_images_need_no_split_and_cache_nothing(tmp_path, photos):
    table = labelled_images(photos(tmp_path, ["a/1.jpg", "b/1.jpg"]))
    assert table.drop(columns="case").to_numpy().tolist() == [
        [tmp_path / f"{x}/1.jpg", f"{x}/1.jpg", x, f"{x}/1.jpg"] for x in "ab"
    ]
    assert not os.listdir(os.environ["METADERM_CACHE"])  # noqa: PTH208


def test_only_a_replaced_image_is_decoded_again(clinic, texture, monkeypatch):
    rows, path = clinic
    before = load_dataset("custom", path)
    decoded, read = [], pictures.read_image
    monkeypatch.setattr(pictures, "read_image", lambda file, *rest: decoded.append(file) or read(file, *rest))
    replaced = path.parent / rows[4][0]
    stamp = replaced.stat()
    texture(1).save(replaced)
    os.utime(replaced, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    rows[1][1] = "NA"
    after = load_dataset("custom", save(rows, path))
    assert decoded == [str(replaced)]
    assert np.flatnonzero(before.hashes != after.hashes).tolist() == [3]
    assert (after.pixels(64)[3] == read(replaced, 64)).all()


def test_the_data_folder_is_only_read(clinic):
    before = sorted(clinic[1].parent.rglob("*"))
    load_dataset("custom", clinic[1]).pixels(32)
    assert sorted(clinic[1].parent.rglob("*")) == before


def test_what_records_take_holds_no_names(tmp_path, photos):
    secret = "JaneDoe1961"
    rows = [[f"{secret}/{secret}{n}.jpg", "abcd"[n % 4], f"{secret}-{n}"] for n in range(12)]
    root = photos(tmp_path / secret, [row[0] for row in rows[1:]])
    shutil.copy(root / rows[1][0], root / rows[2][0])
    table = save([["image", "label", "patient"], *rows], root / f"{secret}.csv")
    groups = save([["image", "group"], [rows[3][0], secret]], root / f"{secret}-groups.csv")
    dataset = load_dataset("custom", table, skip_bad_images=True, where=f"patient!={secret}-5", groups=groups)
    shared = [dataset.name, dataset.split_rule, dataset.caveats, dataset.missing_groups, dataset.families]
    assert secret in dataset.table.to_csv()
    assert secret not in json.dumps(shared)


def test_a_data_frame(clinic):
    rows, path = clinic
    frame = pd.DataFrame(rows[1:], columns=rows[0]).astype({"age": float})
    assert Dataset.from_frame(frame, path.parent).table.equals(load_dataset("custom", path).table)
    frame["image"] = [path.parent / image for image in frame["image"]]
    frame.loc[:1, "patient_id"] = None
    dataset = Dataset.from_frame(frame, tail=["nevus", "NA"])
    assert (len(dataset), dataset.table["group"].nunique(), dataset.tail) == (18, 10, ("NA", "nevus"))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf8_can_be_saved(tmp_path, photos):
    dataset = load_dataset("custom", photos(tmp_path, [os.fsdecode(b"n\xe6vus/\xe9.jpg"), "wart/1.jpg"]))
    assert rb"n\xe6vus/\xe9.jpg" in dataset.table.to_csv().encode()


def test_a_runs_records_and_table_hold_no_names(tmp_path, photos, run):
    secret = "JaneDoe1961"
    rows = [[f"{secret}{n}.jpg", "abcd"[n % 4], f"{secret}-{n}", secret] for n in range(24)]
    root = photos(tmp_path / secret, [row[0] for row in rows])
    table = save([["image", "label", "patient", "doctor"], *rows], root / f"{secret}.csv")
    records = run(load_dataset("custom", table), out=tmp_path / "out")
    shared = [format_results(records), *(path.read_text() for path in (tmp_path / "out").rglob("*.json"))]
    assert len(shared) > 1
    assert secret not in "".join(shared)
