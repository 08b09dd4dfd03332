import csv
import html
import io
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from metaderm import format_leaderboard, make_leaderboard
from metaderm.leaderboard.collect import collect

RESULTS = Path(__file__).parents[2] / "results"


def test_markdown_keeps_text_as_text(awkward, result):
    page = MarkdownIt().enable("table").render(format_leaderboard(awkward, "markdown"))
    assert {f"{name}, net" for name in result.names} <= set(
        map(html.unescape, re.findall("<td>(.*)</td>", page))
    )
    assert "<b>" not in page


def test_csv_has_numbers_and_no_formula(awkward):
    rows = list(csv.DictReader(io.StringIO(format_leaderboard(awkward, "csv"))))
    assert "'=1+1, net" in [row["method"] for row in rows]
    first = awkward.boards[0].entries[0]
    assert float(rows[0]["accuracy"]) == pytest.approx(first.accuracy.value, abs=1e-6)
    assert float(rows[0]["accuracy high"]) == pytest.approx(first.accuracy.high, abs=1e-6)
    assert min(float(row["difference"] or 0) for row in rows) < 0


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(awkward, result):
    result("[1] *\\input{x} ^~# é β-net 网 Bowen\u2019s ≥5 µm, 37°", 1, 2)
    found = collect([result.folder, RESULTS])
    paper = {"benchmark": "rare-skin", "caption": "100% of $x_1$ {", "label": "tab:x_1"}
    boards = [
        make_leaderboard([*found.records, *found.studies]),
        make_leaderboard(found.records, pivot=True, show_published=True),
        make_leaderboard([], **paper),
    ]
    Path("table.tex").write_text("".join(format_leaderboard(board, "latex") for board in boards), "utf-8")
    document = (
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}\end{document}"
    )
    Path("paper.tex").write_text(document)
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"], capture_output=True
    )
    assert done.returncode == 0, done.stdout[-1500:]
    assert r"\toprule" in (text := Path("table.tex").read_text("utf-8")) and r"Bowen's $\geq$5" in text


def rows_of(board):
    return [row for row in board.tables()[0].exhibits[0].rows if not isinstance(row, str)]


def test_a_table_for_a_paper_needs_no_editing(result, metaderm):
    for learner, skill in (("a", 1), ("bb", 3), ("ccc", 2), ("color", 4)):
        result(learner, skill, 1), result(learner, skill, 5)
    assert [row[0] for row in rows_of(make_leaderboard(result.folder, pivot=True))] == [
        "bb, net", "ccc, net", "a, net", "color",
    ]  # fmt: skip
    words = ["leaderboard", str(result.folder), "--pivot", "--format", "latex"]
    words += [
        "--rename",
        "a=Ours & co",
        "--order",
        "Ours & co",
        "--caption",
        "50% fewer",
        "--label",
        "tab:a_b",
    ]
    lines = metaderm(*words).splitlines()
    rows = [line for line in lines if r"$\pm$" in line and line.endswith(r"\\")]
    assert [row.split(" & ")[0] for row in rows] == [r"Ours \& co", "bb, net", "ccc, net", "color"]
    assert [row.count(r"\textbf") for row in rows] == [0, 2, 0, 0]
    assert {r"\caption{50\% fewer}", r"\label{tab:a_b}"} <= set(lines) and lines[-1] == r"\end{table}"
    assert "Mahajan" not in "".join(lines) and "Mahajan" in metaderm(*words, "--show-published")
    assert "--label takes" in metaderm(*words, "--label", "x}\\input{y")
    assert "these records make 2" in metaderm("leaderboard", str(result.folder), "--caption", "One")


def test_every_chart_is_saved(result, metaderm):
    result("a", 1), result("bb", 2)
    metaderm("leaderboard", str(result.folder), "--charts", "figures", "--chart-format", "svg")
    page = metaderm("leaderboard", str(result.folder), "--format", "html")
    files = list(Path("figures").iterdir())
    assert len(files) == page.count("<figure") == 5
    assert all("<svg" in file.read_text("utf-8") for file in files)
    metaderm("leaderboard", str(result.folder), "--plot", "shots.pdf")
    assert Path("shots.pdf").read_bytes().startswith(b"%PDF")
