"""The options that the commands which make a study share, and how they print it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from metaderm.cli import options

if TYPE_CHECKING:
    from metaderm.results.exhibits import Section

Found = TypeVar("Found")


@dataclass(frozen=True)
class Examined:
    """The model that an audit examines, and its data."""

    model: options.Model
    dataset: options.RunDataset = None
    data: options.Data = None
    learner: options.WhichLearner = None
    backbone: options.WhichBackbone = None


@dataclass(frozen=True)
class Seeded:
    seed: options.Seed = 0
    device: options.Device = "auto"


@dataclass(frozen=True)
class Common:
    """The options of every command that makes a study."""

    assignments: options.Set = None
    out: options.Out = Path("runs")
    as_json: options.Json = False

    def call(self, function: Callable[..., Found], *groups: object) -> Found:
        """Each field of these groups of options is the function's keyword of the same name."""
        from metaderm.config.settings import single

        keywords = {name: value for group in groups for name, value in vars(group).items()}
        return function(**keywords, settings=single(self.assignments), out=self.out)

    def show(self, study: "Section") -> None:
        from metaderm.progress import note
        from metaderm.reports.tables import format_study
        from metaderm.results.study import Study
        from metaderm.store.layout import study_path

        print(study.model_dump_json(indent=1) if self.as_json else format_study(study))
        if isinstance(study, Study):
            path = study_path(self.out, study.name)
            note(f"Saved {path}. For the plots: metaderm leaderboard {self.out} --out report.html")
