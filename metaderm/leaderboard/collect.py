"""Reading folders of records, and choosing among them."""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from metaderm.errors import MetadermError, unknown
from metaderm.learners.catalog import FIXED_FLOORS, FLOORS
from metaderm.progress import note
from metaderm.results.record import Record, read_record
from metaderm.results.study import Study, read_study
from metaderm.store.documents import DamagedRecord
from metaderm.text import comma_list

PUBLISHED = "published under other protocols, and not ranked"
MAX_FILES = 50_000
METHOD_FILTERS = ("learner", "backbone", "preset", "seed")  # the floors stay, whatever these say
FILTERS = ("dataset", "protocol", "split", "ways", "shots", *METHOD_FILTERS)
Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def by_division(items: Iterable[Item], division: Callable[[Item], str]) -> dict[str, list[Item]]:
    """In the order that tables show: the floors and published figures last."""
    divisions = grouped(items, division).items()
    return dict(sorted(divisions, key=lambda item: (item[0] == PUBLISHED, item[0] == "floor", item[0])))


@dataclass(frozen=True)
class Collection:
    records: list[Record]
    studies: list[Study]
    damaged: list[str]  # file names


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise MetadermError(f"There is no folder or record at {path}.")
    found = [path] * path.is_file() + [
        file
        for file in path.rglob("*.json")
        if not any(part[0] == "." for part in file.relative_to(path).parts)
    ]
    if len(found) > MAX_FILES:
        raise MetadermError(
            f"{path} holds more than {MAX_FILES:,} records, the limit. Name folders within it."
        )
    return sorted(found)


def _read(file: Path) -> Record | Study:
    """Told apart by content, before the format is checked: each kind counts its own formats."""
    try:
        content = file.read_bytes()
        is_study = b'"exhibits"' in content and "exhibits" in json.loads(content)
    except (ValueError, TypeError):
        is_study = False  # either reader names the damage
    return read_study(file) if is_study else read_record(file)


def collect(sources: Iterable[str | Path | Record | Study]) -> Collection:
    """A damaged file is named and left out. One of a newer format stops everything."""
    found: list[Record | Study] = []
    damaged = []
    for source in sources:
        if isinstance(source, Record | Study):
            found.append(source)
            continue
        for file in _files(Path(source).expanduser()):
            try:
                found.append(_read(file))
            except DamagedRecord as error:
                note(f"{error} It is left out.")
                damaged.append(file.name)
    # A copy counts once, and a result that was scored again counts in its newer form.
    distinct = {result.key: result for result in sorted(found, key=lambda result: result.format)}.values()
    records = [result for result in distinct if isinstance(result, Record)]
    return Collection(records, [result for result in distinct if isinstance(result, Study)], damaged)


def _values(record: Record, name: str) -> set[str]:
    """What a filter may call the record."""
    return {str(getattr(record, name)), *[record.name] * (name == "learner" and bool(record.name))}


def filtered(records: list[Record], filters: Mapping[str, Any]) -> list[Record]:
    """Each filter is a value, a sequence or a comma list."""
    for name, given in filters.items():
        if name not in FILTERS:
            raise unknown("filter", name, FILTERS)
        if given is None:
            continue
        present = {value for record in records for value in _values(record, name)}
        whole = isinstance(given, int) or (isinstance(given, str) and given in present)
        wanted = {str(given)} if whole else set(comma_list(given))
        for value in sorted(wanted - present):
            raise unknown(f"--{name} among these records:", value, present)
        # The untrained floor has a backbone, a preset and a seed of its own.
        floors = FLOORS if name == "learner" else FIXED_FLOORS if name in METHOD_FILTERS else ()
        records = [r for r in records if _values(r, name) & wanted or (r.is_floor and r.learner in floors)]
    return records


def _revisions(record: Record) -> dict[tuple[str, str], int]:
    owners = {"learner": record.learner, "recipe": record.learner, "backbone": record.backbone}
    parts = {(part, owners.get(part, "")): number for part, number in record.revisions.items()}
    return parts | {("dataset", record.dataset): record.dataset_revision}


def current(records: list[Record]) -> list[Record]:
    """Without those whose learner, recipe, backbone or dataset has a later revision among the records."""
    latest: dict[tuple[str, str], int] = {}
    for record in records:
        for part, number in _revisions(record).items():
            latest[part] = max(number, latest.get(part, 0))
    return [record for record in records if all(latest[part] == n for part, n in _revisions(record).items())]
