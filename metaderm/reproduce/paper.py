"""`metaderm reproduce mahajan2020`: run the paper's grid on the data at hand, and test its claims."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from metaderm.config.settings import Settings, sectioned
from metaderm.data.catalog import default_folder
from metaderm.errors import MetadermError, check_range, unknown
from metaderm.progress import note
from metaderm.reproduce.claims import judge_claims
from metaderm.reproduce.estimate import Estimator
from metaderm.reproduce.grid import DATASETS, Grid, lasting_classes
from metaderm.reproduce.tables import claims_table, comparison_table, search_table
from metaderm.results.exhibits import Section, Table
from metaderm.results.request import DataRequest, open_dataset
from metaderm.results.study import Study
from metaderm.runs.bench import listed
from metaderm.runs.executors.options import Execution
from metaderm.runs.select import choose_winners, contest
from metaderm.runs.sweep import plan_sweep, run_jobs
from metaderm.studies.draft import Draft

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
    where, seeds, names = Execution(**execution), listed("seed", seed), listed("dataset", dataset)
    for number in seeds:
        check_range("seed", number, 0, 2**32 - 1)
    folder = Path(out).expanduser().absolute()
    grids, notes = _grids(names, data, preset, sectioned(settings or {}), seeds, folder)
    reduced = preset != "paper" or bool(settings)
    budget = f"reduced budget ({preset} preset)" if reduced else "the paper's sizes"
    title = f"{PAPERS[paper]}, at {budget}"
    if dry_run:
        return _dry_run(title, grids, where, notes, search)
    draft = Draft(f"reproduce {paper}", folder, settings)
    trials = [job for grid in grids if search for job in grid.search_jobs()]
    winners = choose_winners(trials, where, "accuracy") if search else {}
    jobs = [replace(job, **winners.get(contest(job), {})) for grid in grids for job in grid.test_jobs()]
    # The search's table says how the rates were chosen, so the other tables need no note on it.
    records = run_jobs([replace(job, selection=None) for job in jobs], where)
    verdicts, listed_seeds = judge_claims(records), ",".join(map(str, seeds))
    compared = [comparison_table(PAPERS[paper], grid, n, records) for grid in grids for n in grid.questions]
    draft.add(
        {f"{v.dataset}{f', {v.version}' * (v.version != 'ours')}: {v.claim}": v.difference for v in verdicts},
        [*compared, claims_table(verdicts), *([search_table(winners)] if search else [])],
        f"Percent. ± is the 95% interval over lesions and over seeds {listed_seeds}, each of which "
        "draws its own training, parts and episodes; sd is the spread over those seeds.",
        *["One seed cannot decide a claim."] * (len(seeds) == 1),
        *notes,
    )
    present = [grid.dataset.name for grid in grids]
    request = DataRequest(name=",".join(present), options={"data": None} if data else {})
    draft.words = request.words
    return draft.save(
        title,
        ([record.key for record in records],),
        {"preset": preset, "seed": listed_seeds, "search": search},
        kind="reproduction",
        data=request,
        preset=preset,
        dataset="+".join(present),
        caveats=tuple(dict.fromkeys(caveat for grid in grids for caveat in grid.dataset.caveats)),
        settings={"preset": preset, "seeds": seeds} | draft.settings,
        device=records[0].device,
    )


def _grids(names: list[str], data: str | Path | None, *shared: Any) -> tuple[list[Grid], list[str]]:
    """A grid for each dataset that can be read, and a line on each thing that is left out."""
    grids, notes = [], []
    for name in names:
        if name not in DATASETS:
            raise unknown("dataset of this paper", name, DATASETS)
        inside = data and Path(data).expanduser() / name
        place = inside if inside and inside.exists() else data
        try:
            loaded, request = open_dataset(name, place, {})
        except MetadermError as error:
            note(f"Skipping {name}. {error}")
            found = Path(place or default_folder(name)).exists()
            reason = "no complete copy could be read" if found else "it is not at hand"
            notes.append(f"Skipped {name}: {reason}.")
            continue
        if options := lasting_classes(loaded):
            dropped = ", ".join(sorted(set(loaded.tail) - set(options["tail"])))
            notes.append(f"{name}: too small for 5 shots, so left out at every number of shots: {dropped}.")
            loaded, request = open_dataset(name, place, options)
        grids.append(Grid(loaded, request, *shared))
    if not grids:
        raise MetadermError(
            f"None of {', '.join(names)} could be read. See --data, or `metaderm data fetch`."
        )
    return grids, notes


def _dry_run(title: str, grids: list[Grid], where: Execution, notes: list[str], search: bool) -> Section:
    table = Table(title="Jobs", columns=["learner", "backbone", "rate", "ways", "seed", "seconds"])
    estimator, total, count = Estimator(), 0.0, 0
    for grid in grids:
        stages = {"search": grid.search_jobs()} if search else {}
        for stage, jobs in (stages | {"test": grid.test_jobs()}).items():
            table.rows.append(f"{grid.dataset.title}: {stage}")
            for plans in plan_sweep(jobs, where):
                job, seconds = plans[0].job, estimator.seconds(plans)
                rate = job.variant if stage == "search" else "the search's" if search else "the preset's"
                ways = job.samplings[0].ways
                table.rows.append([job.learner, job.backbone, rate, ways, job.seed, round(seconds)])
                total, count = total + seconds, count + 1
    time_text = f"{total / 3600:,.1f} hours" if total > 5400 else f"{total / 60:.0f} minutes"
    summary = f"{count} jobs: about {time_text}, one at a time on this machine. Stored work counts as none."
    return Section(title=title, exhibits=[table], notes=[summary, *notes])
