"""Naming each method by the settings in which it differs from its neighbours, and from its paper."""

import json
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from metaderm.config.settings import assignment
from metaderm.leaderboard.collect import grouped
from metaderm.learners.catalog import AS_PUBLISHED, FIXED_FLOORS, UNTRAINED
from metaderm.results.record import EXTERNAL, Record

ADDITIONS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "decorrelated colours": lambda settings: settings.get("input_colors") == "decorrelated",
    "filters with little mean": lambda settings: settings.get("filter_mean", 1) < 1,
    "a contrastive loss": lambda settings: settings.get("contrast_weight"),
    "the Muon optimiser": lambda settings: (
        "muon" in (settings.get("optimizer"), settings.get("inner_optimizer"))
    ),
    "a readout of every layer": lambda settings: settings.get("readout", "last") != "last",
    "whitening": lambda settings: settings.get("features") == "whitened",
}


def method_notes(records: Sequence[Record]) -> list[str]:
    """What a table's reader must know of its names: what we add to published methods, and the floor."""
    ours = [record for record in records if record.learner in AS_PUBLISHED and record.preset != EXTERNAL]
    notes = []
    for additions, members in grouped(ours, _additions).items():
        names = sorted({record.learner for record in members})
        if additions:
            notes.append(
                f"Our {_and(names)} add{'s' * (len(names) == 1)} to the published method: {_and(additions)}. "
                f"For the method as published, run {_and([AS_PUBLISHED[name] for name in names])}."
            )
    if any(record.learner == UNTRAINED and record.is_floor for record in records):
        notes.append("untrained is the same network, readout and whitening with initial weights.")
    return notes


def _additions(record: Record) -> tuple[str, ...]:
    return tuple(name for name, has in ADDITIONS.items() if has(record.settings))


def _and(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _traits(record: Record) -> dict[str, Any]:
    """All that may tell two methods of one name apart."""
    traits = dict(record.settings)
    if record.preset == EXTERNAL:
        traits |= {"pretraining": record.pretraining, "transductive": record.transductive}
    revisions = {f"{part}_revision": number for part, number in record.revisions.items()}
    return (
        traits
        | revisions
        | {"files": record.user_files, "device": record.device, "precision": record.precision}
    )


def short_names(records: Sequence[Record]) -> list[str]:
    """Each record's display name, or else its learner. A name that two learners share is followed by each."""
    names = [
        record.learner if _is_fixed_floor(record) else record.name or record.learner for record in records
    ]
    learners = grouped(set(zip(names, (record.learner for record in records), strict=True)), itemgetter(0))
    return [
        f"{name} ({record.learner})" if len(learners[name]) > 1 and name != record.learner else name
        for name, record in zip(names, records, strict=True)
    ]


def _is_fixed_floor(record: Record) -> bool:
    return record.is_floor and record.learner in FIXED_FLOORS


def _changes(records: Sequence[Record]) -> list[str]:
    """For each record, the settings in which these records differ."""
    traits = [_traits(record) for record in records]
    distinct = [json.loads(text) for text in {json.dumps(trait) for trait in traits}]
    varying = [
        name
        for name in dict.fromkeys(name for trait in traits for name in trait)
        if any(other.get(name) != distinct[0].get(name) for other in distinct)
    ]
    if all(record.settings.get("train_ways") == record.ways for record in records):  # it follows the test's
        varying = [name for name in varying if name != "train_ways"]
    return [" ".join(assignment(name, trait[name]) for name in varying if name in trait) for trait in traits]


def _namesake_labels(name: str, records: Sequence[Record]) -> dict[str, str]:
    """A display name stands alone where that is enough. A learner's name is followed by its backbone."""
    if _is_fixed_floor(records[0]):  # the same under every preset, and on every device
        return {record.key: name for record in records}
    labels = {}
    families = grouped(records, lambda record: (record.backbone, record.preset == EXTERNAL))
    for (backbone, external), family in families.items():
        terse = bool(family[0].name) and len(families) == 1
        presets = grouped(family, lambda record: record.preset)
        for preset, members in presets.items():
            words = [name, backbone * (not terse), preset * (len(presets) > 1 or (external and not terse))]
            for record, changes in zip(members, _changes(members), strict=True):
                labels[record.key] = ", ".join(filter(None, [*words, changes]))
    return labels


def method_labels(records: Sequence[Record]) -> dict[str, str]:
    """By each record's key. One label means that they differ in nothing but data, episodes and seed."""
    names = dict(zip((record.key for record in records), short_names(records), strict=True))
    namesakes = grouped(records, lambda r: (bool(r.name), _is_fixed_floor(r), names[r.key]))
    labels: dict[str, str] = {}
    for (*_, name), members in sorted(namesakes.items()):
        found = _namesake_labels(name, members)
        while set(found.values()) & set(labels.values()):  # a display name that spells another's label
            name = f"{name} ({members[0].learner})"
            found = _namesake_labels(name, members)
        labels |= found
    return labels
