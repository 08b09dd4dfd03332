"""Naming each method by the settings in which it differs from its neighbours."""

import json
from collections.abc import Sequence
from typing import Any

from metaderm.leaderboard.collect import grouped
from metaderm.runs.record import EXTERNAL, Record
from metaderm.runs.settings import assignment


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
        if first.is_floor:  # the same under every preset, and on every device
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
