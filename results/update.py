"""Write all that is made from results/records: python results/update.py"""

import re
from pathlib import Path

from metaderm import Record, format_leaderboard, make_leaderboard
from metaderm.leaderboard.collect import collect, current
from metaderm.leaderboard.overall_table import overall_table
from metaderm.leaderboard.reference import trimmed, write_reference
from metaderm.reports.leaderboard import save_shots_plot
from metaderm.reports.tables import as_markdown
from metaderm.results.benchmark import DEFAULT, find_benchmark

RESULTS = Path(__file__).parent
README = RESULTS.parent / "README.md"
GENERATED = re.compile(r"(?<=<!-- written by results/update.py -->\n).*(?=<!-- end -->)", re.S)


def reference(records: list[Record]) -> list[Record]:
    """The records that come with the package."""
    benchmark = find_benchmark(DEFAULT)
    return [trimmed(record, benchmark.episodes) for record in current(records) if benchmark.counts(record)]


def pages(records: list[Record]) -> dict[Path, str]:
    board = make_leaderboard(records)
    table = overall_table(board.overall, None, board.layout)
    brief = as_markdown(table.model_copy(update={"notes": [" ".join(table.notes)]}))
    readme = GENERATED.sub(lambda _: f"{brief}\n", README.read_text(encoding="utf-8"))
    everything = f"{as_markdown(table)}\n\n{format_leaderboard(board, 'markdown')}"
    return {README: readme, RESULTS / "LEADERBOARD.md": everything}


if __name__ == "__main__":
    committed = collect([RESULTS / "records"]).records
    write_reference(reference(committed))
    for path, text in pages(committed).items():
        path.write_text(text, encoding="utf-8")
    (plot := RESULTS / "isic2018.png").unlink(missing_ok=True)
    save_shots_plot(make_leaderboard(committed, dataset="isic2018", ways=2), plot)
