import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from metaderm import format_leaderboard, make_leaderboard, read_study
from metaderm.leaderboard.narrow import for_narrow_screens
from metaderm.leaderboard.report import report_parts
from metaderm.reports.html.glossary import Glossary
from metaderm.reports.scales import colour_limits
from metaderm.results.exhibits import HeatMap, Table, Value

RESULTS = Path(__file__).parents[2] / "results"
in_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")

BEHAVIOUR = """
const table = document.querySelector("table"), header = table.tHead.rows[0].cells[1];
const column = () => [...table.tBodies[1].rows].slice(1).map(row => +row.cells[1].dataset.value);
const cue = getComputedStyle(header.firstChild, "::after").content;
header.firstChild.click(); const down = column();
header.firstChild.click(); const up = column();
let copied; navigator.clipboard.writeText = async text => copied = text;
document.querySelector(".copy").click();
[...document.querySelectorAll("abbr")].find(term => term.textContent === "strict").click();
return {
  down, up, cue, copied, meaning: !meaning.hidden && meaning.textContent,
  drawn: [...document.querySelectorAll("figure")].map(node => node.textContent).join(),
  injected: document.querySelectorAll("b").length, images: document.images.length,
  fetched: performance.getEntriesByType("resource").length,
};
"""
LAYOUT = """
const all = selector => [...document.querySelectorAll(selector)], box = node => node.getBoundingClientRect();
const figure = document.querySelector("td.number"), opening = box(figure).bottom < innerHeight;
for (const folded of all("main details")) folded.open = true;
const accuracies = all(".sortable").filter(table => table.rows[0].cells[0].textContent === "method");
const hidden = accuracies.filter(t => box(t.rows[0].cells[1]).right > box(t.parentNode).right + 1);
for (const frame of all(".scroll")) frame.scrollLeft = 9999;
const names = all(".sortable").map(table => box(table.rows[0].cells[0]).left - box(table.parentNode).left);
scrollTo(0, 9999);
const texts = all("figure *").filter(node => node.firstChild?.nodeType === Node.TEXT_NODE);
return {
  opening, hidden: hidden.length, tables: accuracies.length, names: Math.min(...names),
  sideways: document.documentElement.scrollWidth > innerWidth,
  cut: all(".scroll").filter(frame => frame.scrollWidth > frame.clientWidth + 1).length,
  smallest: Math.min(...texts.map(node => parseFloat(getComputedStyle(node).fontSize))),
  contents: box(document.querySelector("header")).top,
  ground: getComputedStyle(document.body).backgroundColor,
  links: all("nav a").map(link => link.parentNode.firstChild.textContent + link.textContent),
};
"""


def in_frames(page, probe, screens):
    """What the probe returns on each screen. A frame stands for it: no window is as narrow as a phone."""
    report = f"<script>parent.postMessage({{[name]: (() => {{ {probe} }})()}}, '*')</script></body>"
    Path("report.html").write_text(page.replace("</body>", report), "utf-8")
    frames = "".join(
        f"<iframe name={width} src=report.html width={width} height=800 style=color-scheme:{scheme}></iframe>"
        for width, scheme in screens
    )
    listen = "const seen = {}; onmessage = e => document.title = JSON.stringify(Object.assign(seen, e.data))"
    (outer := Path("screens.html").absolute()).write_text(f"<script>{listen}</script>{frames}")
    options = ["--headless", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    options += [
        "--virtual-time-budget=1000",
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]
    command = ["chromium", *options, f"--user-data-dir={outer.parent / 'profile'}", outer.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom, re.S)[1]))
    return [seen[str(width)] for width, _ in screens]


@in_chromium
def test_the_report_works_offline_in_a_browser(awkward, result):
    (seen,) = in_frames(format_leaderboard(awkward, "html"), BEHAVIOUR, [(1280, "light")])
    assert len(seen["up"]) == 4 and seen["up"] == sorted(seen["up"]) == seen["down"][::-1]
    assert "↕" in seen["cue"] and seen["copied"] == "metaderm bench --learner =1+1 --seed 0"
    assert "no lesion appears twice" in seen["meaning"]
    assert all(name in seen["drawn"] for name in result.names)
    assert (seen["injected"], seen["images"], seen["fetched"]) == (0, 0, 0)


@in_chromium
def test_the_committed_results_can_be_read_on_a_laptop_and_on_a_phone():
    page = format_leaderboard(make_leaderboard(RESULTS), "html")
    laptop, phone = in_frames(page, LAYOUT, [(1280, "light"), (390, "dark")])
    for seen in (laptop, phone):
        assert seen["opening"] and not seen["sideways"] and seen["smallest"] >= 12
        assert seen["tables"] > 20 and (seen["hidden"], seen["names"], seen["contents"]) == (0, 0, 0)
        assert len(set(seen["links"])) == len(seen["links"])
    assert laptop["cut"] == 0
    light, dark = (int(re.search(r"\d+", seen["ground"])[0]) for seen in (laptop, phone))
    assert dark < 50 and light > 200


def test_patient_images_appear_only_on_request(awkward, result):
    assert "data:image" not in format_leaderboard(awkward, "html")
    page = format_leaderboard(awkward, "html", images=[result.dataset])
    assert page.count("data:image/jpeg") == 24 and "holds patient images" in page


def exhibits_of(folder, kind):
    parts = report_parts(make_leaderboard(folder))
    sections = [section for part in parts for section in (part.section, *part.folded)]
    return [exhibit for section in sections for exhibit in section.exhibits if exhibit.kind == kind]


def test_the_report_opens_with_findings_that_follow_the_figures(result):
    result("a", 2), result("bb", 2), result("ccc", 0.5), result("color", 0.1)
    leader, floor = report_parts(make_leaderboard(result.folder))[0].findings
    assert "cannot tell it from" in leader and "ccc" not in leader
    assert "“color”" in floor and floor.endswith("points above it.")


def test_a_method_keeps_its_colour_and_plain_is_dashed(result):
    for dataset, skills in ((result.dataset, (1, 2)), (replace(result.dataset, name="other"), (2, 1))):
        for learner, skill in zip(("a", "bb"), skills, strict=True):
            for backbone in ("plain", "p4m"):
                result(learner, skill, dataset=dataset, backbone=backbone)
    charts = [chart for chart in exhibits_of(result.folder, "chart") if chart.style != "bars"]
    lines = {(series.name, series.colour, series.dashed) for chart in charts for series in chart.series}
    styles = {name: style for name, *style in lines}
    assert len(charts) == len(lines) == 4
    assert styles["a, plain"] == [styles["a, p4m"][0], True] and styles["a, p4m"][1] is False
    assert styles["a, p4m"] != styles["bb, p4m"]


def test_the_shots_chart_marks_where_a_class_drops_out(result):
    table = result.dataset.table
    few = np.where(table["label"] == "=1+1", (table.index % 4).astype(str) + "few", table["group"])
    dataset = replace(result.dataset, table=table.assign(group=few))
    for shots in (1, 3, 5):
        result("a", 1, shots, dataset=dataset)
    chart = exhibits_of(result.folder, "chart")[0]
    assert chart.marks == [5] and "=1+1" in chart.notes[0]
    assert ">5†<" in format_leaderboard(make_leaderboard(result.folder), "html")


def test_pairs_that_never_met_are_empty_and_not_zero(result):
    record = result("a", 9, count=3)
    confusion = exhibits_of(result.folder, "heat map")[0]
    cells = [share for row in confusion.values for share in row]
    met = sum(share is not None for row in record.pair_accuracy for share in row)
    assert cells.count(0) == met and cells.count(None) == len(cells) - met - len(confusion.rows) > 0


@pytest.mark.parametrize("shares", [(0.847, 0.852), (0.99, 1), (0, 0.01), (0.1, 0.9), (0.5, 0.5)])
def test_a_small_range_is_not_stretched_over_all_the_colours(shares):
    names = {"title": "", "row_label": "", "column_label": "", "rows": ["a"], "columns": ["a", "b"]}
    low, high = colour_limits(HeatMap(**names, values=[shares], limits=None))
    assert 0 <= low <= 100 * shares[0] and 100 * shares[1] <= high <= 100 and high - low >= 20


def test_seeds_of_one_study_are_one_part():
    studies = [
        study for path in (RESULTS / "studies").glob("ood*") if "Unknown" in (study := read_study(path)).title
    ]
    (part,) = report_parts(make_leaderboard(studies))
    figures = [study.exhibits[0].rows[0][1].value for study in studies]
    mean = part.section.exhibits[0].rows[0][1]
    assert (mean.value, mean.spread) == pytest.approx((np.mean(figures), np.std(figures, ddof=1)))
    assert len(part.folded) == len(studies) == 3


def test_everyday_words_and_class_codes_are_explained_only_where_they_are_terms():
    say = Glossary(["isic2018"])
    assert say("untrained, plain").count("<abbr") == 2 and "Dermatofibroma" in say("DF")
    assert say("the best of <plain> words") == "the best of &lt;plain&gt; words"
    assert Glossary(["custom"])("DF") == "DF"


def test_a_studys_row_keeps_its_whole_name_beside_its_accuracy():
    rows = [["a", 1, 40, Value(value=0.5)], ["a", 5, 40, Value(value=0.7)]]
    table = for_narrow_screens(Table(title="", columns=["learner", "shots", "images", "accuracy"], rows=rows))
    assert table.columns == ["learner, shots", "accuracy", "images"]
    assert table.rows[1] == ["a, 5-shot", Value(value=0.7), 40]
