"""Finding the one result that a `--model` path names, and how its probabilities are calibrated."""

from collections.abc import Iterable
from pathlib import Path

from metaderm.errors import MetadermError
from metaderm.progress import note
from metaderm.results.record import Record, read_record
from metaderm.results.study import Study, read_study
from metaderm.store.documents import DamagedRecord
from metaderm.store.layout import find_study

CLASSIFIERS = ("taxonomy", "checklist")


def _method(record: Record) -> tuple[object, ...]:
    data = record.dataset, record.head, record.caveats, record.protocol
    settings = {name: value for name, value in record.settings.items() if not name.startswith("attribute")}
    return data, record.learner, record.backbone, settings, record.revisions, record.user_files


def _same_data(validation: Record, run: Record) -> bool:
    if validation.calibrates:
        return validation.calibrates in (run.head_pixels, run.calibrates)
    return validation.class_sizes == run.class_sizes  # all that a record without `calibrates` tells


def temperatures(
    run: Record, records: Iterable[Record] | None = None, unit: str = "image"
) -> dict[int, float]:
    """By shots, from the validation runs of the same method and data; by default, those in its folder."""
    records = _readable_records(run.path.parents[1]) if records is None else records
    # New photos come without attributes, so runs that saw some do not count.
    records = [other for other in records if other.unit == unit and not other.attributes]
    alike = [other for other in records if _method(other) == _method(run) and _same_data(other, run)]
    # The last wins.
    alike.sort(key=lambda other: (bool(other.calibrates), other.ways == run.ways, other.seed == run.seed))
    return {other.shots: other.temperature for other in alike if other.temperature}


def _readable_records(out: Path) -> list[Record]:
    records = []
    for file in sorted((out / "records").glob("*.json")):
        try:
            records.append(read_record(file))
        except DamagedRecord as error:
            note(f"{error} It is passed over.")
    return records


def _preference(record: Record) -> tuple[int, ...]:
    return record.unit == "image", not record.attributes, -record.ways, record.shots, record.episodes


def _find_record(out: Path, learner: str | None, backbone: str | None) -> Record:
    """Of the one model that the names single out, the record with the fewest ways and the most shots."""
    records = _readable_records(out)
    candidates = [
        record
        for record in records
        if record.split == "test"
        and record.models
        and (
            learner in (record.name, record.learner) or Path(learner).name == record.learner
            if learner
            else not record.is_floor
        )
        and (backbone is None or record.backbone == Path(backbone).name)
    ]
    validations = [record for record in records if record.temperature]
    # A network that learns nothing is one model for all datasets, but each may calibrate it in its own way.
    distinct = {
        (record.models, bool(temperatures(record, validations)) and record.head_pixels): record
        for record in sorted(candidates, key=_preference)
    }.values()
    if not distinct:
        raise MetadermError(
            f"{out} holds no such run. Name an --out folder of `metaderm bench`, or a record in it."
        )
    if len(distinct) > 1:
        listed = "".join(f"\n  {record.path}\n    {record.command}" for record in [*distinct][:20])
        names = {(record.learner, record.backbone) for record in distinct}
        advice = "Choose with --learner and --backbone, or give" if len(names) > 1 else "Give"
        raise MetadermError(
            f"{out} holds {len(distinct)} models. {advice} one of these records as --model:{listed}"
        )
    return next(iter(distinct))


def find_training(path: Path, kinds: tuple[str, ...] = CLASSIFIERS) -> Study | None:
    """The training in an `--out` folder of `train`, or the one whose study is named."""
    study = read_study(file) if (file := find_study(path, kinds)) else None
    if study and study.kind not in kinds:
        raise MetadermError(f"{path} is a {study.kind} study, and this needs a {' or '.join(kinds)} model.")
    return study


def find_result(
    model: str | Path | Record | Study, learner: str | None = None, backbone: str | None = None
) -> Record | Study:
    """A few-shot run or a whole-dataset training. In a folder with both, `learner` chooses the run."""
    if isinstance(model, Record | Study):
        return model
    if not (path := Path(model).expanduser()).exists():
        raise MetadermError(f"There is no run or model at {path}.")
    has_records = any((path / "records").glob("*.json"))
    if not learner and (training := find_training(path)):
        if has_records:
            raise MetadermError(
                f"{path} holds few-shot runs and a {training.kind} classifier. Choose with --learner, "
                f"or name {training.path}."
            )
        return training
    if not has_records and (others := sorted(path.glob("studies/*.json"))):
        raise MetadermError(f"{path} holds no classifier, only {others[0].name}.")
    return _find_record(path, learner, backbone) if path.is_dir() else read_record(path)
