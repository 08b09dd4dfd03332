import csv

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metaderm import MetadermError
from metaderm.data.tables import files as tables
from metaderm.data.tables.files import read_table, write_table

EXPECTED = {"image": ["007", "b, c"], "label": ["NA", "naïve"]}


@pytest.mark.parametrize(
    "text",
    [
        'image,label\n007,NA\n"b, c",naïve\n',
        "\ufeffImage ; LABEL\r\n007;NA\r\nb, c;naïve",
        "sep=;\nimage;label\n007;NA\nb, c;naïve\n",
        "Our clinic, 2024, all images\n\nimage\tlabel\t\n\t\t\n007\tNA\t\n\nb, c\t naïve \t\n",
        'image,label\r007,NA\rimage,label\r"b, c",naïve\r',
    ],
)
def test_saved_forms_give_one_table(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert read_table(tmp_path / "t.csv", ("image", "label")).to_dict("list") == EXPECTED


def test_the_index_is_the_row_in_the_file(tmp_path):
    (tmp_path / "t.csv").write_text('title\n\na,b,c\n1,"two\nlines",3\n\n4,5,6\n')
    assert read_table(tmp_path / "t.csv").index.tolist() == [4, 7]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        ("image,label\na,café\n".encode("cp1252"), r"not UTF-8 text \(line 2\)"),
        ("image,label\n".encode("utf-16-le"), "not UTF-8"),
        (b"image,label\na,nevus, blue\n", "row 2: 3 cells"),
        (b'image,label\na,"nevus\nb,wart\n', "row 2"),
        (b"image,label,Label\na,b,c\n", "more than one column"),
        (b"image,kind\na,b\n", "no column label"),
    ],
)
def test_a_doubtful_file_names_the_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(MetadermError, match=rf"t\.csv.*{cause}"):
        read_table(tmp_path / "t.csv", ("image", "label"))


def test_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 5)
    (tmp_path / "t.csv").write_text("image,label\n")
    with pytest.raises(MetadermError, match="limit"):
        read_table(tmp_path / "t.csv")


def test_a_workbook_reads_as_it_shows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the export"])
    page = book.create_sheet("Cases")
    for row in (["Clinic"], [], ["Image", "Label", "patient"], [7, "NA", 12.0], ["b, c", "naïve", None]):
        page.append(row)
    page["A4"].number_format = "000"
    page.merge_cells("C4:C5")
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", ("image", "label"))
    assert table.to_dict("list") == EXPECTED | {"patient": ["12", "12"]}

    book.copy_worksheet(page)["B4"] = "other"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(MetadermError, match=r"Cases, Cases Copy\. Save the right one"):
        read_table(tmp_path / "t.xlsx", ("image", "label"))


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.text("=+-@'\",;é a1", min_size=1).map(str.strip), min_size=1, max_size=6))
def test_written_text_is_no_formula_and_reads_back(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    write_table(pd.DataFrame({"image": cells, "group": "g"}), path)
    with path.open(encoding="utf-8", newline="") as file:
        assert not any(row[0].startswith(tuple("=+-@")) for row in csv.reader(file))
    assert read_table(path, ("image", "group"))["image"].tolist() == cells
