"""Finding what an earlier run learned, and how well its probabilities were calibrated."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from metaderm.errors import MetadermError
from metaderm.progress import note
from metaderm.results.record import Record, model_path, read_record
from metaderm.store.documents import DamagedRecord


@dataclass(frozen=True)
class EarlierRun:
    model: Path
    record: Record  # the one that was named; in a folder, the one with the fewest ways and the most shots
    record_path: Path
    temperatures: dict[int, float]  # by shots, from validation runs of the same method and data


def _method(record: Record) -> tuple[object, ...]:
    data = record.dataset, record.head, record.caveats, record.protocol
    return data, record.learner, record.backbone, record.settings, record.revisions, record.user_files


def _same_data(validation: Record, run: Record) -> bool:
    if validation.calibrates:
        return validation.calibrates in (run.head_pixels, run.calibrates)
    return validation.class_sizes == run.class_sizes  # all that a record without `calibrates` tells


def _temperatures(run: Record, records: Iterable[Record]) -> dict[int, float]:
    alike = [other for other in records if _method(other) == _method(run) and _same_data(other, run)]
    # The last wins.
    alike.sort(key=lambda other: (bool(other.calibrates), other.ways == run.ways, other.seed == run.seed))
    return {other.shots: other.temperature for other in alike if other.temperature}


def _readable_records(out: Path) -> dict[Path, Record]:
    records = {}
    for file in sorted((out / "records").glob("*.json")):
        try:
            records[file] = read_record(file)
        except DamagedRecord as error:
            note(f"{error} It is passed over.")
    return records


def find_run(path: Path, learner: str | None = None, backbone: str | None = None) -> EarlierRun:
    """From one record, or from an `--out` folder in which the learner and backbone single out one model."""
    if not path.exists():
        raise MetadermError(f"There is no run or model at {path}.")
    out = path if path.is_dir() else path.absolute().parent.parent
    records = _readable_records(out)
    if not path.is_dir():
        candidates = {path: read_record(path)}
    else:
        candidates = {
            file: record
            for file, record in records.items()
            if record.split == "test"
            and record.models
            and (record.learner == Path(learner).name if learner else not record.is_floor)
            and (backbone is None or record.backbone == Path(backbone).name)
        }
    ranked = sorted(candidates.items(), key=lambda item: (-item[1].ways, item[1].shots, item[1].episodes))
    validations = [record for record in records.values() if record.temperature]
    # A network that learns nothing is one model for all datasets, but each may calibrate it in its own way.
    distinct = {
        (record.models, bool(_temperatures(record, validations)) and record.head_pixels): file
        for file, record in ranked
    }
    if not distinct:
        raise MetadermError(
            f"{path} holds no such run. Name an --out folder of `metaderm bench`, or a record in it."
        )
    if len(distinct) > 1:
        listed = "".join(f"\n  {file}\n    {candidates[file].command}" for file in [*distinct.values()][:20])
        names = {(candidates[file].learner, candidates[file].backbone) for file in distinct.values()}
        advice = "Choose with --learner and --backbone, or give" if len(names) > 1 else "Give"
        raise MetadermError(
            f"{path} holds {len(distinct)} models. {advice} one of these records as --model:{listed}"
        )
    chosen = candidates[chosen_path := distinct.popitem()[1]]
    if not chosen.models:
        raise MetadermError(f"{path} was scored from another program's predictions, so it has no model here.")
    if not (model := model_path(out, chosen.models[0])).exists():
        raise MetadermError(
            f"The model of {path} should be {model}, which is missing. Make it with: {chosen.command}"
        )
    return EarlierRun(model, chosen, chosen_path.absolute(), _temperatures(chosen, validations))
