"""Naming each method by the settings in which it differs from its neighbours, and from its paper."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from metaderm.config.settings import assignment
from metaderm.errors import MetadermError, unknown
from metaderm.leaderboard.collect import grouped
from metaderm.learners.catalog import AS_PUBLISHED, FIXED_FLOORS, UNTRAINED
from metaderm.results.record import EXTERNAL, Record
from metaderm.text import and_list, some

WITH_A_NETWORK = ("best", "portable", "zeroshot", "clap")  # learners that choose their backbone
EXPOSURES = {  # by a record's `saw_test_set`
    True: ("(!)", "Pretrained on this dataset: it may have seen the test images."),
    None: ("(?)", "Whether its pretraining holds the test images is unknown."),
}
_PRETRAINED = re.compile(r"\b(?:timm|hf|open_clip):([^\s,]+)")
_OWNER_OR_TAG = re.compile(r"[^+]*/|\.[a-z]\w*")

# Older records lack these settings. That alone does not make theirs another method.
BEFORE_THEY_EXISTED = {"pair_views": False, "lora": 0, "lora_share": 0.5, "network_sizes": [], "int8": False}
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
                f"Our {and_list(names)} add{'s' * (len(names) == 1)} to the published method: "
                f"{and_list(additions)}. "
                f"For the method as published, run {and_list([AS_PUBLISHED[name] for name in names])}."
            )
    selected = [(r.name or r.learner, r.selection) for r in records if r.selection]
    notes += dict.fromkeys(
        f"{name} ({selection.chosen}) was chosen among {len(selection.scores)} settings by {selection.rule} "
        "on validation classes."
        for name, selection in selected
    )
    if any(record.learner == UNTRAINED and record.is_floor for record in records):
        notes.append("untrained is the same network, readout and whitening with initial weights.")
    return notes


def _additions(record: Record) -> tuple[str, ...]:
    return tuple(name for name, has in ADDITIONS.items() if has(record.settings))


def _traits(record: Record) -> dict[str, Any]:
    """All that may tell two methods of one name apart."""
    traits = record.settings | {
        n: record.settings.get(n, before) for n, before in BEFORE_THEY_EXISTED.items()
    }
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


def _changes(records: Sequence[Record], brief: bool) -> list[str]:
    """For each record, the settings in which these records differ. If `brief`, just enough of them."""
    traits = [_traits(record) for record in records]
    if all(record.settings.get("train_ways") == record.ways for record in records):  # it follows the test's
        traits = [trait | {"train_ways": None} for trait in traits]
    distinct = [json.loads(text) for text in dict.fromkeys(map(json.dumps, traits))]

    def kinds(names: list[str]) -> int:
        return len({json.dumps([trait.get(name) for name in names]) for trait in distinct})

    varying: list[str] = []
    for name in dict.fromkeys(name for trait in distinct for name in trait):
        known = varying * brief
        varying += [name] * (kinds([*known, name]) > kinds(known))
    changes = [
        " ".join(assignment(name, trait[name]) for name in varying if name in trait) for trait in traits
    ]
    if (
        brief and records[0].is_floor
    ):  # each variant of a method brings its own floor; one of them is the usual
        usual = Counter(changes).most_common(1)[0][0]
        return ["" if change == usual else change for change in changes]
    return changes


def without_tags(text: str) -> str:
    """The text with each pretrained backbone called by its architecture alone."""
    return _PRETRAINED.sub(lambda found: _OWNER_OR_TAG.sub("", found[1]), text)


def _namesake_labels(name: str, records: Sequence[Record], brief: bool) -> dict[str, str]:
    """A display name stands alone where that is enough. A learner's name is followed by its backbone."""
    if _is_fixed_floor(records[0]):  # the same under every preset, and on every device
        return {record.key: name for record in records}
    labels = {}
    families = grouped(records, lambda record: (record.backbone, record.preset == EXTERNAL))
    alone = len(families) == 1 and bool(records[0].name or (brief and records[0].learner in WITH_A_NETWORK))
    for (backbone, external), family in families.items():
        network = "" if alone else without_tags(backbone) if brief else backbone
        presets = grouped(family, lambda record: record.preset)
        for preset, members in presets.items():
            words = [name, network, preset * (len(presets) > 1 or (external and not alone))]
            for record, changes in zip(members, _changes(members, brief), strict=True):
                labels[record.key] = ", ".join(filter(None, [*words, changes]))
    return labels


def method_labels(records: Sequence[Record], brief: bool = False) -> dict[str, str]:
    """By each record's key. One label means that they differ in nothing but data, episodes and seed.

    Args:
        records: All that are shown together.
        brief: Whether to shorten the labels, which may then be equal for two methods.
    """
    names = dict(zip((record.key for record in records), short_names(records), strict=True))
    namesakes = grouped(records, lambda r: (bool(r.name), _is_fixed_floor(r), names[r.key]))
    labels: dict[str, str] = {}
    for (*_, name), members in sorted(namesakes.items()):
        found = _namesake_labels(name, members, brief)
        while set(found.values()) & set(labels.values()):  # a display name that spells another's label
            name = f"{name} ({members[0].learner})"
            found = _namesake_labels(name, members, brief)
        labels |= found
    return labels


def short_labels(records: Sequence[Record], labels: Mapping[str, str]) -> dict[str, str]:
    """By label, the shortest one that still tells the method from the others."""
    brief = {labels[key]: short for key, short in method_labels(records, brief=True).items()}
    uses = Counter([*brief.values(), *(label for label, short in brief.items() if short != label)])
    return {label: short if uses[short] == 1 else label for label, short in brief.items()}


def _words(*texts: str) -> set[str]:
    return set(" ".join(texts).replace(",", " ").casefold().split())


def labels_meant(methods: Mapping[str, Record], given: str, option: str) -> list[str]:
    """The methods that a user means by a label, by a display name, or by some of their words."""
    tests: list[Callable[[str, Record], bool]] = [
        lambda label, _: given == label,
        lambda _, record: given == record.name,
        lambda label, _: _words(given) <= _words(label),
        lambda label, r: _words(given) <= _words(label, without_tags(label), r.learner, r.backbone),
    ]
    for test in tests:
        if matches := sorted(label for label, record in methods.items() if test(label, record)):
            return matches
    raise unknown(option, given, methods)


def label_meant(methods: Mapping[str, Record], given: str, option: str) -> str:
    matches = labels_meant(methods, given, option)
    if len(matches) > 1:
        raise MetadermError(
            f"--{option} {given} could be {some(map(repr, matches), 10)}. Give the whole label."
        )
    return matches[0]


def exposure_mark(records: Iterable[Record]) -> str:
    """What follows the name of a method whose pretraining may hold the test images."""
    answers = {record.saw_test_set for record in records}
    return next((f" {mark}" for answer, (mark, _) in EXPOSURES.items() if answer in answers), "")


def exposure_notes(records: Iterable[Record]) -> list[str]:
    answers = {record.saw_test_set for record in records}
    return [" ".join(note) for answer, note in EXPOSURES.items() if answer in answers]
