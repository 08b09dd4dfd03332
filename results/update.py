"""Trim the records, and write all that is made from results/records: python results/update.py"""

import json
import re
from pathlib import Path

from metaderm import Record, format_leaderboard, make_leaderboard
from metaderm.leaderboard.collect import collect, current
from metaderm.leaderboard.overall_table import overall_table
from metaderm.leaderboard.reference import write_reference
from metaderm.reports.leaderboard import save_shots_plot
from metaderm.reports.tables import as_markdown
from metaderm.results.benchmark import DEFAULT, find_benchmark
from metaderm.store.documents import write_document

RESULTS = Path(__file__).parent
README = RESULTS.parent / "README.md"
GENERATED = re.compile(r"(?<=<!-- written by results/update.py -->\n).*(?=<!-- end -->)", re.S)


def trim(path: Path) -> None:
    """Drop the terms that only a comparison on fewer episodes would need, which are most of a record."""
    content = json.loads(path.read_bytes())
    episodes = str(content["episodes"])
    for name in ("group_terms", "joint_terms"):
        content[name] = {episodes: content[name][episodes]}
    write_document(content, path)


def reference(records: list[Record]) -> list[Record]:
    """The records that come with the package."""
    benchmark = find_benchmark(DEFAULT)
    return [record for record in current(records) if benchmark.counts(record)]


def pages(records: list[Record]) -> dict[Path, str]:
    board = make_leaderboard(records)
    table = overall_table(board.overall, None, board.layout)
    brief = as_markdown(table.model_copy(update={"notes": [" ".join(table.notes)]}))
    readme = GENERATED.sub(lambda _: f"{brief}\n", README.read_text(encoding="utf-8"))
    everything = f"{as_markdown(table)}\n\n{format_leaderboard(board, 'markdown')}"
    return {README: readme, RESULTS / "LEADERBOARD.md": everything}


if __name__ == "__main__":
    for path in RESULTS.glob("**/records/*.json"):
        trim(path)
    committed = collect([RESULTS / "records"]).records
    write_reference(reference(committed))
    for path, text in pages(committed).items():
        path.write_text(text, encoding="utf-8")
    (plot := RESULTS / "isic2018.png").unlink(missing_ok=True)
    isic = [record for record in committed if (record.dataset, record.ways) == ("isic2018", 2)]
    with_three = {(record.learner, record.backbone) for record in isic if record.shots == 3}
    save_shots_plot(make_leaderboard([r for r in isic if (r.learner, r.backbone) in with_three]), plot)
