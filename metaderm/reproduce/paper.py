"""`metaderm reproduce mahajan2020`: run the paper's grid on the data at hand, and test its claims."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from metaderm.config.settings import Settings, sectioned
from metaderm.data.catalog import default_folder
from metaderm.errors import MetadermError, check_range, unknown
from metaderm.leaderboard.collect import grouped
from metaderm.progress import note
from metaderm.reproduce.claims import judge_claims
from metaderm.reproduce.estimate import Estimator
from metaderm.reproduce.grid import (
    DATASETS,
    Grid,
    best_rates,
    lasting_classes,
    validation_scores,
)
from metaderm.reproduce.tables import comparison_table, search_table
from metaderm.results.exhibits import Section, Table, Value
from metaderm.results.request import DataRequest, open_dataset, recorded_command
from metaderm.results.study import Study, write_study
from metaderm.runs.bench import listed
from metaderm.runs.executors.options import Execution
from metaderm.runs.sweep import plan_sweep, run_jobs
from metaderm.store.keys import content_key
from metaderm.store.layout import out_folder

PAPERS = {"mahajan2020": "Mahajan et al., 2020"}


def reproduce_paper(
    paper: str = "mahajan2020",
    dataset: str | Sequence[str] = DATASETS,
    data: str | Path | None = None,
    *,
    preset: str = "standard",
    seed: int | str | Sequence[int] = (0, 1, 2),
    settings: Settings | None = None,
    search: bool = False,
    dry_run: bool = False,
    out: str | Path = "runs",
    **execution: Any,
) -> Study | Section:
    """Run the grid with each seed, as the paper describes it and with our methods, and compare.

    Args:
        paper: Its name.
        dataset: Which of its datasets to run. Those that are not at hand are skipped.
        data: A folder with a folder for each dataset, or one dataset's own.
        preset: quick, standard or paper.
        seed: The seeds, each of which draws its own training, parts and episodes.
        settings: Changes to the preset.
        search: First choose each method's learning rate on validation classes.
        dry_run: Only list the jobs, and estimate their time.
        out: The folder for the records and the study.
        execution: Fields of `Execution`.
    """
    if paper not in PAPERS:
        raise unknown("paper", paper, PAPERS)
    started, where, seeds, names = (
        time.monotonic(),
        Execution(**execution),
        listed("seed", seed),
        listed("dataset", dataset),
    )
    for number in seeds:
        check_range("seed", number, 0, 2**32 - 1)
    folder = Path(out).expanduser().absolute() if dry_run else out_folder(out)
    grids, notes = _grids(names, data, preset, sectioned(settings or {}), seeds, folder)
    reduced = preset != "paper" or bool(settings)
    title = f"{PAPERS[paper]}, " + (
        f"at reduced budget ({preset} preset)" if reduced else "at the paper's sizes"
    )
    if dry_run:
        return _dry_run(title, grids, where, notes, search)
    searched = run_jobs([job for grid in grids for job in grid.search_jobs()], where) if search else []
    scores = {name: validation_scores(part) for name, part in grouped(searched, lambda r: r.dataset).items()}
    jobs = [job for grid in grids for job in grid.test_jobs(best_rates(scores.get(grid.dataset.name, {})))]
    records = run_jobs(jobs, where)
    verdicts = judge_claims(records)
    claims = Table(
        title="Claims",
        columns=["dataset", "methods", "claim", "difference in accuracy", "p", "verdict"],
        rows=[
            [
                v.dataset,
                v.version,
                v.claim,
                v.difference,
                Value(value=v.p, unit="number", digits=3),
                v.verdict,
            ]
            for v in verdicts
        ],
        notes=[
            "Paired differences, averaged over the 2-way cells. p has Holm's correction for the four claims."
        ],
    )
    present, listed_seeds = [grid.dataset for grid in grids], ",".join(map(str, seeds))
    listed_names = ",".join(loaded.name for loaded in present)
    study = Study(
        title=title,
        exhibits=[
            *(comparison_table(PAPERS[paper], grid, n, records) for grid in grids for n in grid.questions),
            claims,
            *([search_table(scores)] if search else []),
        ],
        notes=[
            f"Percent. ± is the 95% interval over lesions and over seeds {listed_seeds}, each of which "
            "draws its own training, parts and episodes; sd is the spread over those seeds.",
            *["One seed cannot decide a claim."] * (len(seeds) == 1),
            *notes,
        ],
        kind="reproduction",
        data=DataRequest(name=listed_names, options={"data": None} if data else {}),
        preset=preset,
        key=content_key([record.key for record in records]),
        command=recorded_command(
            f"reproduce {paper}", [], settings, dataset=listed_names,
            data=Path(data) if data else None, preset=preset, seed=listed_seeds, search=search,
        ),
        dataset="+".join(loaded.name for loaded in present),
        caveats=tuple(dict.fromkeys(caveat for loaded in present for caveat in loaded.caveats)),
        settings={"preset": preset, "seeds": seeds} | dict(settings or {}),
        device=records[0].device,
        seconds=round(time.monotonic() - started, 1),
        values={
            f"{v.dataset}{f', {v.version}' * (v.version != 'ours')}: {v.claim}": v.difference
            for v in verdicts
        },
    )  # fmt: skip
    return write_study(study, folder)


def _place(name: str, data: str | Path | None) -> Path | None:
    return (
        None
        if data is None
        else inside
        if (inside := Path(data).expanduser() / name).exists()
        else Path(data)
    )


def _grids(names: list[str], data: str | Path | None, *shared: Any) -> tuple[list[Grid], list[str]]:
    """A grid for each dataset that can be read, and a line on each thing that is left out."""
    grids, notes = [], []
    for name in names:
        if name not in DATASETS:
            raise unknown("dataset of this paper", name, DATASETS)
        try:
            loaded, request = open_dataset(name, _place(name, data), {})
        except MetadermError as error:
            note(f"Skipping {name}. {error}")
            found = (_place(name, data) or default_folder(name)).exists()
            notes.append(
                f"Skipped {name}: " + ("no complete copy could be read." if found else "it is not at hand.")
            )
            continue
        if options := lasting_classes(loaded):
            dropped = ", ".join(sorted(set(loaded.tail) - set(options["tail"])))
            notes.append(f"{name}: too small for 5 shots, so left out at every number of shots: {dropped}.")
            loaded, request = open_dataset(name, _place(name, data), options)
        grids.append(Grid(loaded, request, *shared))
    if not grids:
        raise MetadermError(
            f"None of {', '.join(names)} could be read. See --data, or `metaderm data fetch`."
        )
    return grids, notes


def _dry_run(title: str, grids: list[Grid], where: Execution, notes: list[str], search: bool) -> Section:
    table = Table(title="Jobs", columns=["learner", "backbone", "rate", "ways", "seed", "seconds"], rows=[])
    estimator, total, count = Estimator(), 0.0, 0
    for grid in grids:
        stages = {"search": grid.search_jobs()} if search else {}
        for stage, jobs in (stages | {"test": grid.test_jobs({})}).items():
            table.rows.append(f"{grid.dataset.title}: {stage}")
            for plans in plan_sweep(jobs, where):
                job, seconds = plans[0].job, estimator.seconds(plans)
                rate = job.variant if stage == "search" else "the search's" if search else "the preset's"
                table.rows.append(
                    [job.learner, job.backbone, rate, job.samplings[0].ways, job.seed, round(seconds)]
                )
                total, count = total + seconds, count + 1
    time_text = f"{total / 3600:,.1f} hours" if total > 5400 else f"{total / 60:.0f} minutes"
    summary = f"{count} jobs: about {time_text}, one at a time on this machine. Stored work counts as none."
    return Section(title=title, exhibits=[table], notes=[summary, *notes])
