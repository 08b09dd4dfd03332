"""Writes results/README.md from the records in results/records.

python benchmarks/results_page.py
"""

from pathlib import Path

from metaderm import format_results, read_record

RESULTS = Path(__file__).resolve().parents[1] / "results"
INTRODUCTION = """# Results

Generated from `records/` by `python benchmarks/results_page.py`. Each record's `command` made it, on a CPU.
ISIC 2018 is a copy reduced to 200x150 (ViDIR Group, Medical University of Vienna; CC BY-NC 4.0).
Fitzpatrick17k is a partial copy: 4,087 images of 21 labels, at most 224 px on the short side (Groh et al.,
2021; CC BY-NC-SA 3.0). Rows with 100 episodes have the first 100 of the others' 600.
"""


def page() -> str:
    records = [read_record(file) for file in sorted((RESULTS / "records").glob("*.json"))]
    records.sort(key=lambda record: (record.dataset != "isic2018", record.with_head, record.ways))
    return f"{INTRODUCTION}\n```\n{format_results(records)}\n```\n"


if __name__ == "__main__":
    (RESULTS / "README.md").write_text(page(), encoding="utf-8")
