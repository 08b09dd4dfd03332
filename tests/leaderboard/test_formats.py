import csv
import html
import io
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from metaderm import format_leaderboard, make_leaderboard

RESULTS = Path(__file__).parents[2] / "results"
PROBE = """<script>
const table = [...document.querySelectorAll("table")].at(-1), header = table.tHead.rows[0].cells[4];
const column = () => [...table.tBodies[1].rows].slice(1).map(row => +row.cells[4].dataset.value);
header.firstChild.click(); const down = column();
header.firstChild.click(); const up = column();
document.title = JSON.stringify({
  down, up, text: document.body.textContent, charts: document.querySelectorAll("svg").length,
  drawn: [...document.querySelectorAll("svg text")].map(node => node.textContent),
  injected: document.querySelectorAll("b").length, images: document.images.length,
  fetched: performance.getEntriesByType("resource").length,
  overflow: document.documentElement.scrollWidth > innerWidth,
});
</script>"""


@pytest.fixture
def awkward(result):
    """Awkward names for classes, and for methods too, since every format shows those."""
    for skill, name in enumerate(result.names):
        for shots in (2, 4):
            result(name, skill / 2, shots)
    return make_leaderboard(result.folder, baseline="=1+1")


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
@pytest.mark.parametrize("pivot", [False, True])
def test_latex_compiles(awkward, result, pivot):
    result("[1] *\\input{x} ^~# é β-net 网 Bowen\u2019s ≥5 µm, 37°", 1, 2)
    sources = [result.folder, RESULTS]
    Path("table.tex").write_text(format_leaderboard(make_leaderboard(sources, pivot=pivot), "latex"), "utf-8")
    document = (
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}\end{document}"
    )
    Path("paper.tex").write_text(document)
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"], capture_output=True
    )
    assert done.returncode == 0, done.stdout[-1500:]
    assert r"\toprule" in (text := Path("table.tex").read_text("utf-8")) and r"Bowen's $\geq$5" in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_works_offline_in_a_browser(awkward, result):
    page = Path("report.html").absolute()
    page.write_text(format_leaderboard(awkward, "html").replace("</body>", PROBE), "utf-8")
    options = ["--headless", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    options += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *options, f"--user-data-dir={page.parent / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom, re.S)[1]))
    assert len(seen["up"]) == 4 and seen["up"] == sorted(seen["up"]) == seen["down"][::-1]
    assert all(name in seen["text"] and name in seen["drawn"] for name in result.names)
    assert seen["charts"] == 5
    assert (seen["injected"], seen["images"], seen["fetched"], seen["overflow"]) == (0, 0, 0, False)


def test_patient_images_appear_only_on_request(awkward, result):
    assert "data:image" not in format_leaderboard(awkward, "html")
    page = format_leaderboard(awkward, "html", images=[result.dataset])
    assert page.count("data:image/jpeg") == 24 and "holds patient images" in page


def test_the_committed_leaderboard_matches_the_committed_records():
    expected = format_leaderboard(make_leaderboard(RESULTS / "records"), "markdown")
    assert "isic2018 (reduced copy)" in expected and "| clinic |" in expected
    assert (RESULTS / "LEADERBOARD.md").read_text(encoding="utf-8") == expected
