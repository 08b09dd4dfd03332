"""Naming each method by the settings in which it differs from its neighbours, and from its paper."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from metaderm.config.settings import assignment
from metaderm.leaderboard.collect import grouped
from metaderm.learners.catalog import AS_PUBLISHED
from metaderm.results.record import EXTERNAL, FIXED_FLOORS, UNTRAINED, Record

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


def method_labels(records: Sequence[Record]) -> dict[str, str]:
    """By each record's key. One label means that they differ in nothing but data, episodes and seed."""
    labels: dict[str, str] = {}
    for family in grouped(records, lambda r: (r.learner, r.backbone, r.preset == EXTERNAL)).values():
        first = family[0]
        # The same under every preset, and on every device.
        if first.is_floor and first.learner in FIXED_FLOORS:
            labels |= {record.key: first.learner for record in family}
            continue
        presets = grouped(family, lambda record: record.preset)
        for preset, members in presets.items():
            traits = [_traits(record) for record in members]
            names = dict.fromkeys(name for own in traits for name in own)
            distinct = [json.loads(text) for text in {json.dumps(own) for own in traits}]
            varying = [
                name for name in names if any(own.get(name) != traits[0].get(name) for own in distinct)
            ]
            if all(own.settings.get("train_ways") == own.ways for own in members):  # it follows the test's
                varying = [name for name in varying if name != "train_ways"]
            named = len(presets) > 1 or preset == EXTERNAL
            for record, own in zip(members, traits, strict=True):
                changes = " ".join(assignment(name, own[name]) for name in varying if name in own)
                labels[record.key] = ", ".join(
                    filter(None, [first.learner, first.backbone, preset * named, changes])
                )
    return labels
