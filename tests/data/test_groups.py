"""No patient is on both sides of an episode, however the ids are written."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from metaderm import Dataset, MetadermError, Sampling, load_dataset, sample_episodes
from metaderm.data.grouping.ids import matched_ids
from metaderm.results.request import open_dataset

PATIENTS = 24
SPELLINGS = [
    str,
    "{}.0".format,
    "{:09d}".format,
    "{:.2f}".format,
    "{:.6E}".format,
    "{:,}".format,
    " {} ".format,
]
CODES = ["AB-{}".format, "ab{}".format, "Ab {:09d}".format, "AB_{}".format]
PLACEHOLDERS = ["", "unknown", "#N/A", "N/A", "nan", "NULL", "-", "?", "Not recorded", "#REF!", "-1"]
HEADINGS = [
    "patient_id",
    "Subject",
    "MRN",
    "Hospital number",
    "case_no",
    "Lesion ID",
    "Chart",
    "Patientennummer",
]
NAMES = [
    "patient{p}_visit{v}.png",
    "Patient-{p:07d}/IMG_{v}.png",
    "export/subject_{p}/left/{v}.png",
    "p{p}_{v}.png",
    "{p}/{v}.png",
    "shot{p}_jpg.rf.{v:032x}.png",
]


def write(folder, names, **columns):
    """A flat colour for each name, so that no two are copies, and a table of the columns."""
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (number, len(folder.name), 9)).save(folder / name)
    if columns:
        pd.DataFrame({"image": names, **columns}).to_csv(folder / "labels.csv", index=False)
    return folder


def clinic(folder, name="{n}.png", **columns):
    """24 patients in 4 classes, with 3 photos each. A column is a function of the patient and the view."""
    rows = [(p, v) for p in range(PATIENTS) for v in range(3)]
    cells = {heading: [cell(p, v) for p, v in rows] for heading, cell in columns.items()}
    names = [name.format(p=p, v=v, n=3 * p + v) for p, v in rows]
    return write(folder, names, label=["abcd"[p % 4] for p, _ in rows], **cells)


def groups(folder, **options):
    return load_dataset("custom", folder, **options).table["group"].nunique()


@pytest.mark.parametrize("seed", range(30))
def test_no_episode_leaks_or_the_command_stops(tmp_path, seed):
    generator = np.random.default_rng(seed)

    def any_of(choices):
        return choices[generator.integers(len(choices))]

    numbers = generator.choice(any_of([60, 10**6]), PATIENTS, replace=False) + 1
    patients = np.repeat(numbers, generator.integers(2, 5, PATIENTS)).tolist()
    labels = [f"kind{numbers.tolist().index(patient) % 4}" for patient in patients]
    layout, options = ("columns", "columns", "file", "table of names", "class folders")[seed % 5], {}
    name = any_of(NAMES) if seed % 5 > 2 else "{v}.png"
    names = [
        f"{label}/" + name.format(p=p, v=v) for v, (p, label) in enumerate(zip(patients, labels, strict=True))
    ]
    columns = {} if layout == "class folders" else {"dx": labels}
    if layout == "columns":
        # Each patient is known in one column at least; elsewhere an id may be missing.
        headings = generator.choice(HEADINGS, generator.integers(1, 4), replace=False).tolist()
        sure = {patient: any_of(headings) for patient in patients}
        for offset, heading in enumerate(headings):
            spellings = any_of([SPELLINGS, CODES])
            columns[heading] = [
                any_of(spellings)(p + offset)
                if sure[p] == heading or generator.random() < 0.3
                else any_of(PLACEHOLDERS)
                for p in patients
            ]
        columns["visit"] = generator.integers(1, 4, len(names))
    data = write(tmp_path / "data", names, **columns)
    if layout == "file":
        options["groups"] = tmp_path / "groups.csv"
        spelled = [any_of(SPELLINGS)(patient) for patient in patients]
        pd.DataFrame({"image": names, "group": spelled}).to_csv(options["groups"], index=False)

    try:
        dataset = load_dataset("custom", data, **options)
    except MetadermError as error:
        assert {"Chart", "Patientennummer"} & set(columns)
        answer = str(error).split("If so, add --group-column ")[1].split(". If not")[0].strip("'")
        dataset = load_dataset("custom", data, group_column=answer)
    assert dataset.table["group"].nunique() == PATIENTS
    drawn = sample_episodes(dataset, Sampling(shots=2), 20).table(dataset)
    drawn["patient"] = drawn["image"].map(dict(zip(names, patients, strict=True)))
    assert not drawn.duplicated(["episode", "patient"]).any()


@pytest.mark.parametrize(
    "spellings",
    [
        ["7", "7.0", "7,00", "007", "'7", '="007"', "#7", "P7", "p-007", "\uff17"],
        ["100000", "1E+05", "1.00e5", "100,000", "100.000", "100 000", "100,000.00"],
        ["123456789012", "1.23457E+11"],
        ["123456789012", "1,23E+11"],
        ["943 476 5919", "9434765919", "943-476-5919"],
        ["José Díaz", "JOSE  DIAZ"],
        ["1.10", "1.1"],
        ["110101199003071234", "110101199003071000"],
    ],
)
def test_spellings_of_one_id(spellings):
    assert set(matched_ids(spellings)) == {min(spellings)}


def test_different_ids_stay_apart():
    cells = [
        "0",
        "7.00",
        "700",
        "70",
        "A7",
        "B7",
        "7A",
        "1_11",
        "11_1",
        "1E+05",
        "100001",
        "王",
        "李",
        "9" * 5000,
    ]
    cells += ["12345678901234567890", "12345678901234567891", "Nancy", "Notley", "1e999"]
    assert matched_ids(cells).tolist() == cells
    assert not matched_ids([*PLACEHOLDERS, "not stated", "No MRN", "#N/D", "Err:502", "\\N", "XXX"]).any()


def test_two_cell_formats_of_one_number(tmp_path):
    sheet = openpyxl.Workbook().active
    for row in [("image", "label", "patient"), *((f"{n}.png", 3 + n // 4, n // 2) for n in range(8))]:
        sheet.append(row)
    for row in range(2, 10, 2):
        sheet.cell(row, 3).number_format, sheet.cell(row, 2).number_format = "0000", "0.0"
    sheet.parent.save(write(tmp_path, [f"{n}.png" for n in range(8)]) / "labels.xlsx")
    assert groups(tmp_path) == 4


def test_labels_3_and_3_point_0_are_one_class(tmp_path):
    write(tmp_path, [f"{n}.png" for n in range(6)], label=["3", "3.0", "3", "4.0", "3.5", "30"])
    dataset = load_dataset("custom", tmp_path, tail="3.0,4")
    assert (dataset.classes, dataset.tail) == (("3", "3.5", "30", "4.0"), ("3", "4.0"))


def test_columns_chain_but_equal_numbers_in_two_columns_do_not(tmp_path):
    clinic(tmp_path, patient_id=lambda p, v: p if v < 2 else "", lesion_id=lambda p, v: p + 1 if v else "")
    assert groups(tmp_path) == PATIENTS
    assert groups(tmp_path, group_column="patient_id") == 2 * PATIENTS


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("lesion_id", lambda p, v: v + 1),
        ("lesion_id", lambda p, v: 100 + p // 2),
        ("visit", lambda p, v: f"2024-03-{(p + v) % 28 + 1:02d}"),
        ("group", lambda p, v: ("treated", "control")[p % 2]),
        ("hospital_id", lambda p, v: p % 3),
        ("patient_age", lambda p, v: 30 + p // 2),
        ("Number of lesions", lambda p, v: p // 2),
        ("postcode", lambda p, v: 10000 + p // 2),
    ],
)
def test_counters_dates_and_categories_join_no_patients(tmp_path, heading, cell):
    assert groups(clinic(tmp_path, patient=lambda p, v: p, **{heading: cell})) == PATIENTS


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("Chart", lambda p, v: p if p < 2 else ""),
        ("HN", lambda p, v: f"H{p:04d}"),
        ("Hospital number", lambda p, v: p if p % 2 else 0),
        ("PESEL", lambda p, v: p),
        ("Clinic number", lambda p, v: p),
        ("USUBJID", lambda p, v: p // 2),
        ("Who", lambda p, v: f"Ann {chr(65 + p)}"),
        ("token", lambda p, v: f"3fa9c2{p // 2:04x}"),
    ],
)
def test_a_possible_id_is_asked_about_beside_other_ids(tmp_path, heading, cell):
    clinic(tmp_path, lesion_id=lambda p, v: f"{p}-{v}", **{heading: cell})
    with pytest.raises(MetadermError, match=f"If so, add --group-column '?lesion_id,{heading}"):
        load_dataset("custom", tmp_path)
    assert groups(tmp_path, group_column="lesion_id") == 3 * PATIENTS


@pytest.mark.parametrize(
    ("name", "count", "real"),
    [
        ("patients2023/Patient{p}Visit{v}.png", PATIENTS, True),
        ("patient_3fa9{p:04x}_{v}.png", PATIENTS, True),
        ("case{p}_{v}.png", PATIENTS, False),
        ("IMG_{p}_aug{v}.png", PATIENTS, False),
        ("{p:04d}_{v}.png", PATIENTS, False),
        ("S{p:03d}_V{v}_left.png", PATIENTS, False),
        ("IMG_{p} ({v}).png", PATIENTS, False),
        ("2021-{p:03d}_{v}.png", PATIENTS, False),
        ("{p}/day{p}-{v}/1.png", PATIENTS, False),
        ("view{v}/{p}.png", PATIENTS, False),
        ("IMG_202103{p:02d}_{v}.png", 3 * PATIENTS, False),
        ("ISIC_{n:07d}_downsampled.png", 3 * PATIENTS, False),
        ("patient_photos/{n}.png", 3 * PATIENTS, False),
        ("skin_crop_{n}.png", 3 * PATIENTS, False),
        ("{n}_lesion{v}.png", 3 * PATIENTS, False),
    ],
)
def test_ids_in_names(tmp_path, name, count, real):
    dataset = load_dataset("custom", clinic(tmp_path, name))
    assert (dataset.table["group"].nunique(), "no group ids" not in dataset.caveats) == (count, real)
    assert groups(tmp_path, group_pattern="none") == 3 * PATIENTS


@pytest.mark.parametrize(
    "name",
    [
        "{label}/{number}_{n}.png",
        "{label}/{n}_{number}.png",
        "{label}/IMG_{n}.png",
        "{label}/{label}-{kind}-{n}.png",
        "class{number}/class{number}_{kind}_{n}.png",
        "{label}/clinic2_crop_{number}{n}.png",
        "{label}/{number}{n}_p1.png",
        "{part}/{label}/{number}{half}.png",
        "{label}/{year}_{n}.png",
    ],
)
def test_ordinary_names_join_nothing(tmp_path, name):
    names = [
        name.format(
            label=label, number=number, n=n, kind=("mild", "severe")[n % 2], half=n // 2,
            part=("train", "test")[n % 2], year=2000 + n // 2,
        )
        for number, label in enumerate(["acne", "cyst", "mole", "scar", "wart"])
        for n in range(12)
    ]  # fmt: skip
    assert groups(write(tmp_path, names)) == 60


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("bmi", lambda p, v: 20 + p / 7),
        ("taken", lambda p, v: f"2024-03-{p + 1:02d}"),
        ("diameter", lambda p, v: (3 * p + v) % 23),
        ("hospital_name", lambda p, v: "ABC"[p % 3]),
    ],
)
def test_measurements_and_categories_are_not_asked_about(tmp_path, heading, cell):
    assert groups(clinic(tmp_path, **{heading: cell})) == 3 * PATIENTS


def test_folders_of_visits_do_not_lift_the_caveat(tmp_path):
    write(tmp_path, [f"{label}/visit{v}/{n}.png" for label in "abc" for v in range(4) for n in range(7)])
    assert load_dataset("custom", tmp_path).caveats == ("no group ids",)


def test_folders_of_views_give_way_to_patients_in_the_names(tmp_path):
    write(tmp_path, [f"{'abc'[p % 3]}/{view}/patient{p}.png" for p in range(24) for view in ("close", "far")])
    assert groups(tmp_path) == 24


def test_numbers_that_restart_in_each_class_do_not_join_the_classes(tmp_path):
    assert (
        groups(write(tmp_path, [f"{c}/case{n}_{v}.png" for c in "abc" for n in range(5) for v in "xy"])) == 15
    )


def test_a_pattern_settles_unclear_names_and_stays_out_of_records(tmp_path):
    clinic(tmp_path, "patient_2021-{p}_{v}.png")
    with pytest.raises(MetadermError, match=r"patient_2021-0_0.png.*--group-pattern"):
        load_dataset("custom", tmp_path)
    dataset, request = open_dataset("custom", tmp_path, {"group_pattern": r"2021-(\d+)"})
    assert (dataset.table["group"].nunique(), dataset.caveats) == (PATIENTS, ())
    assert "2021" not in repr(request)
    for pattern, cause in (("(", "not a regular expression"), ("nobody", "finds no id")):
        with pytest.raises(MetadermError, match=cause):
            load_dataset("custom", tmp_path, group_pattern=pattern)


def test_the_caveat_stays_until_most_images_have_an_id(tmp_path):
    names = [f"{label}/{n}.png" for label in "abcd" for n in range(4)]
    data, path = write(tmp_path / "data", [*names, "a/smith/9.png"]), tmp_path / "groups.csv"
    assert load_dataset("custom", data).caveats == ("no group ids",)
    audit = [name.replace("1", "0") for name in names]
    for cells, stays in (("", True), ("unknown", True), (audit, True), (range(16), False)):
        pd.DataFrame({"image": names, "group": cells}).to_csv(path, index=False)
        assert ("no group ids" in load_dataset("custom", data, groups=path).caveats) == stays
    pixels, labels = np.zeros((8, 2, 2), np.uint8), list("aaabbbcd")
    assert Dataset.from_arrays(pixels, labels, [1, *[None] * 7]).caveats == ("no group ids",)
    assert Dataset.from_arrays(pixels, labels, [*range(6), None, None]).caveats == ("tail without group ids",)


def test_a_groups_file_may_shorten_the_images_names(tmp_path):
    data = write(tmp_path / "data", ["a/1.png", "a/2.png", "b/2.png", "b/x.png"])
    (tmp_path / "groups.csv").write_text("image,group\n1,p\nX.PNG,P\n2.png,p\n")
    dataset = load_dataset("custom", data, groups=tmp_path / "groups.csv")
    assert dataset.table["group"].factorize()[0].tolist() == [0, 1, 2, 0]
    assert "Not in the dataset: 2.png" in " ".join(dataset.notes)


@pytest.mark.parametrize("heading", ["patient", "MRN", "lesion_id"])
def test_training_leaves_out_the_tails_patients_in_any_spelling(tmp_path, heading):
    test = write(
        tmp_path / "test", ["1.png", "2.png"], label=["x", "y"], patient=["7", "8"], lesion_id=[7, 8]
    )
    names, ids = [f"t{n}.png" for n in range(6)], ["7.0", "008", "unknown", "9", "10", "11"]
    train = write(tmp_path / "training", names, label=list("ababab"), **{heading: ids})
    both = load_dataset("custom", test, train_on="custom", train_data=train, head="a,b")
    assert both.table["image"][2:].tolist() == [f"train:{name}" for name in names[2:]]


@pytest.mark.parametrize("name", ["patient{p}_{v}.png", "case{p}_{v}.png", "{p}_jpg.rf.{v}.png"])
def test_training_leaves_out_the_tails_patients_by_their_names(tmp_path, name):
    def folders(place, patients, views):
        return write(place, [f"{label}/" + name.format(p=p, v=v) for label, p in patients for v in views])

    test = folders(tmp_path / "test", zip("xy", (7, 8), strict=True), "12")
    train = folders(tmp_path / "training", zip("aab", (7, 9, 10), strict=True), "34")
    both = load_dataset("custom", test, train_on="custom", train_data=train, head="a,b")
    assert both.table["label"].value_counts().to_dict() == dict.fromkeys("abxy", 2)
