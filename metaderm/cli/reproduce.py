"""`metaderm reproduce`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metaderm.cli import options
from metaderm.cli.groups import with_option_groups
from metaderm.cli.show import show_study
from metaderm.data.options import DataOptions, changed
from metaderm.errors import MetadermError
from metaderm.runs.executors.options import Execution

Code = Annotated[str | None, Option(help="For a record: the user's code or file that made it.")]


@with_option_groups
def reproduce(
    what: Annotated[str, Argument(help="mahajan2020, or a record's file.")],
    *,
    dataset: Annotated[
        str | None, Option(help="For a paper: some of its datasets. Default: all at hand.")
    ] = None,
    data: Annotated[
        Path | None,
        Option(help="The dataset's folder, or one with a folder for each. Default: $METADERM_DATA."),
    ] = None,
    preset: Annotated[
        str | None, Option(help="For a paper: quick, standard or paper. Default: standard.")
    ] = None,
    seed: Annotated[
        str | None, Option(help="For a paper: seeds of training and splits. Default: 0,1,2.")
    ] = None,
    search: Annotated[
        bool, Option("--search", help="For a paper: first choose learning rates on validation classes.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="For a paper: list the jobs, and estimate the time.")
    ] = False,
    learner: Code = None,
    backbone: Code = None,
    suite: options.Suite = None,
    assignments: options.Set = None,
    out: options.Out = Path("runs"),
    as_json: options.Json = False,
    reading: DataOptions,
    execution: Execution,
) -> None:
    """Run a paper's experiments and test its claims, or run one of our records again.

    Example: metaderm reproduce mahajan2020 --preset quick --dry-run
    """
    from metaderm.config.settings import single

    for_paper = {
        "dataset": dataset,
        "preset": preset,
        "seed": seed,
        "search": search or None,
        "dry_run": dry_run or None,
    }
    for_record = {"learner": learner, "backbone": backbone, "suite": suite}
    for_record |= changed(vars(reading))
    is_record = what.endswith(".json") or Path(what).is_file()
    own, other = (for_record, for_paper) if is_record else (for_paper, for_record)
    for name in (name for name, value in other.items() if value is not None):
        raise MetadermError(
            f"--{name.replace('_', '-')} does not apply to a {'record' if is_record else 'paper'}."
        )
    given: dict = {name: value for name, value in own.items() if value is not None} | vars(execution)
    if is_record:
        from metaderm.reproduce.rerun import reproduce_record as run
    else:
        from metaderm.reproduce.paper import reproduce_paper as run  # type: ignore[assignment]
    show_study(run(what, data=data, settings=single(assignments), out=out, **given), out, as_json)
