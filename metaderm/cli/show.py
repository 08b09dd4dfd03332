"""Printing what a command found."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from metaderm.runs.study import Study


def show_study(study: "Study", out: Path, as_json: bool) -> None:
    from metaderm.progress import note
    from metaderm.reports.tables import sections_text
    from metaderm.runs.study import study_path

    print(study.model_dump_json(indent=1) if as_json else sections_text([study]))
    note(f"Saved {study_path(out, study.name)}. For the plots: metaderm leaderboard {out} --out report.html")
