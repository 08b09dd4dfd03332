"""`metaderm reproduce RECORD`: run one of our results again, and compare."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from metaderm.backbones.catalog import FROM_FILES
from metaderm.backbones.resolve import is_built_in
from metaderm.config.settings import Settings
from metaderm.data.options import DataOptions
from metaderm.errors import MetadermError
from metaderm.learners.catalog import FIXED_FLOORS, LEARNERS
from metaderm.learners.method import resolve_method
from metaderm.results.exhibits import Table
from metaderm.results.record import EXTERNAL, Record, read_record
from metaderm.results.run import Run
from metaderm.results.study import Study, read_study
from metaderm.runs.bench import bench
from metaderm.scoring.paired import LEVEL, difference, p_values
from metaderm.scoring.value import Value
from metaderm.store.keys import content_key
from metaderm.store.migrations import FORMAT_1_SETTINGS
from metaderm.studies.draft import Draft

COMPARED = {"accuracy": "accuracy", "AUC": "auc", "balanced accuracy": "balanced_accuracy", "F1": "f1"}


def _method(
    record: Record, path: Path, learner: str | None, backbone: str | None, settings: Settings
) -> dict[str, Any]:
    if record.preset == EXTERNAL:
        raise MetadermError(
            f"{path} was scored from another program's predictions, so it cannot be run here."
        )
    built_in = {
        "learner": record.learner in LEARNERS,
        "backbone": is_built_in(record.backbone) and record.backbone.partition(":")[0] not in FROM_FILES,
    }
    for kind, given in (("learner", learner), ("backbone", backbone)):
        if not (given or built_in[kind]):
            raise MetadermError(
                f"{path} was made with {getattr(record, kind)}. Name that code or file with --{kind}."
            )
    learner, backbone = learner or record.learner, backbone or record.backbone
    recorded = {name: value for name, value in record.settings.items() if value != "FILE"}
    recorded = {} if record.learner in FIXED_FLOORS else recorded
    # Settings that are newer than the record get the values that were built in when it was made.
    today = resolve_method(learner, backbone, layers=[recorded]).settings
    earlier = {name: value for name, value in FORMAT_1_SETTINGS.items() if recorded and name in today}
    if (record.precision == "bfloat16") != (record.device == "cuda"):  # `auto` might choose otherwise
        recorded["precision"] = record.precision
    for name in ("weights", "names"):
        if record.settings.get(name) == "FILE" and name not in settings:
            raise MetadermError(f"{path} was made with a file of {name}. Name it with --set {name}=FILE.")
    return {"learner": learner, "backbone": backbone, "settings": earlier | recorded | dict(settings)}


def reproduce_record(
    record: str | Path,
    data: str | Path | None = None,
    *,
    learner: str | None = None,
    backbone: str | None = None,
    settings: Settings | None = None,
    suite: str | Path | None = None,
    out: str | Path = "runs",
    **options: Any,
) -> Study:
    """Run a record's method with its settings, seed and episodes, from scratch.

    Args:
        record: Its file.
        data: The dataset's folder or table.
        learner, backbone, settings, suite: Name the code and the files that a record never does.
        out: The folder for the study.
        options: Fields of `DataOptions` and `Execution`.
    """
    draft, path = Draft("reproduce RECORD", out, None), Path(record)
    if path.absolute().parent.name == "studies":
        raise MetadermError(f"{path} is a study. To make it again, run: {read_study(path).command}")
    old = read_record(path)
    if old.own_suite and not suite:
        raise MetadermError(f"{path} was tested on episodes from a file. Name it with --suite.")
    reading = {name: options.pop(name) for name in list(options) if name in DataOptions.__dataclass_fields__}
    reading = old.data.completed(path, data, reading)
    method = _method(old, path, learner, backbone, settings or {})
    scratch = draft.folder / ".reruns" / content_key(old.key)  # only to resume: a rerun is never looked up
    new = bench(
        old.data.name, data, **method, **vars(old.sampling), seed=old.seed,
        episodes=old.episodes, preset=old.preset, suite=suite, out=scratch,
        **reading, **options,
    )[0]  # fmt: skip
    shutil.rmtree(scratch)
    table = Table(title="", columns=["score", "recorded", "now", "difference"])
    for label, field in COMPARED.items():
        before, after = getattr(old, field), getattr(new, field)
        change = Value(value=after - before, unit="points", digits=2)
        table.rows.append([label, Value(value=before, digits=2), Value(value=after, digits=2), change])
    gap, verdict = _verdict(old, new)
    values = {"recorded": Value(value=old.accuracy), "now": Value(value=new.accuracy), "difference": gap}
    draft.add(values, [table], verdict, *_changes(old, new))
    shared = {*Run.model_fields, "dataset", "caveats", "device"} - {"key"}
    run = {name: getattr(new, name) for name in shared}
    title = f"Rerun of {old.learner} with {old.backbone}: {old.dataset}, {old.question}, {old.shots}-shot"
    return draft.save(title, (old.key, new.key), {"data": Path(data) if data else None}, kind="rerun", **run)


def _verdict(old: Record, new: Record) -> tuple[Value, str]:
    if (old.suite, old.terms_layout) != (new.suite, new.terms_layout):
        width = (old.accuracy_interval.groups**2 + new.accuracy_interval.groups**2) ** 0.5
        gap, how = Value.within(new.accuracy - old.accuracy, width, unit="points"), "unpaired"
        agrees = abs(gap.value) <= width
    elif old.episode_accuracy == new.episode_accuracy:
        return Value.within(0, 0, unit="points"), "Reproduced exactly, in every episode."
    else:
        sample, how = difference([new], [old]), "paired"
        gap = Value.within(sample.mean, sample.uncertainty.half_width, unit="points")
        agrees = bool(p_values(sample.mean, sample.uncertainty) >= LEVEL)
    outcome = "Reproduced within" if agrees else "Not reproduced: the accuracy differs by more than"
    return gap, f"{outcome} the {how} 95% interval, ± {100 * ((gap.high or 0) - gap.value):.1f} points."


def _changes(old: Record, new: Record) -> Iterator[str]:
    if (old.pixels, old.head_pixels) != (new.pixels, new.head_pixels):
        then, now = (", ".join(record.caveats) or "complete" for record in (old, new))
        yield f"This is another copy of the data (recorded: {then}; now: {now})."
    if old.suite != new.suite:
        yield "The episodes are not the recorded ones, since the test images, labels or groups differ."
    if old.revisions != new.revisions:
        yield f"The method has changed: revisions {old.revisions} then, {new.revisions} now."
    if old.user_files != new.user_files:
        yield "The code or files given are not the recorded ones."
    if (old.device, old.precision) != (new.device, new.precision):
        yield f"It ran on {old.device} in {old.precision} then, and on {new.device} in {new.precision} now."
