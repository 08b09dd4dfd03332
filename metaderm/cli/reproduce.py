"""`metaderm reproduce`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metaderm.cli import options
from metaderm.cli.groups import with_option_groups
from metaderm.cli.studies import Common
from metaderm.config.option import option
from metaderm.data.options import DataOptions, changed
from metaderm.errors import MetadermError
from metaderm.runs.executors.options import Execution
from metaderm.text import flag

Code = Annotated[str | None, Option(help="For a record: the user's code or file that made it.")]
Data = Annotated[
    Path | None, Option(help="The dataset's folder, or one with a folder for each. Default: $METADERM_DATA.")
]


@dataclass(frozen=True)
class ForPaper:
    dataset: str | None = option("For a paper: some of its datasets. Default: all at hand.")
    preset: str | None = option("For a paper: quick, standard or paper. Default: standard.")
    seed: str | None = option("For a paper: seeds of training and splits. Default: 0,1,2.")
    search: bool = option("For a paper: first choose learning rates on validation classes.", False)
    dry_run: bool = option("For a paper: list the jobs, and estimate the time.", False)


@dataclass(frozen=True)
class ForRecord:
    learner: Code = None
    backbone: Code = None
    suite: options.Suite = None


@with_option_groups
def reproduce(
    what: Annotated[str, Argument(help="mahajan2020, or a record's file.")],
    for_paper: ForPaper,
    for_record: ForRecord,
    common: Common,
    reading: DataOptions,
    execution: Execution,
    data: Data = None,
) -> None:
    """Run a paper's experiments and test its claims, or run one of our records again.

    Example: metaderm reproduce mahajan2020 --preset quick --dry-run
    """
    of_paper, of_record = changed(vars(for_paper), ForPaper), changed(vars(for_record) | vars(reading))
    is_record = what.endswith(".json") or Path(what).is_file()
    kind, given, misplaced = ("record", of_record, of_paper) if is_record else ("paper", of_paper, of_record)
    for name in misplaced:
        raise MetadermError(f"{flag(name)} does not apply to a {kind}.")
    if is_record:
        from metaderm.reproduce.rerun import reproduce_record as run
    else:
        from metaderm.reproduce.paper import reproduce_paper as run  # type: ignore[assignment]
    common.show(common.call(partial(run, what, data=data, **given), execution))
