"""Printing what a command found."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from metaderm.results.exhibits import Section


def show_study(study: "Section", out: Path, as_json: bool) -> None:
    from metaderm.progress import note
    from metaderm.reports.tables import format_study
    from metaderm.results.study import Study
    from metaderm.store.layout import study_path

    print(study.model_dump_json(indent=1) if as_json else format_study(study))
    if isinstance(study, Study):
        path = study_path(out, study.name)
        note(f"Saved {path}. For the plots: metaderm leaderboard {out} --out report.html")
