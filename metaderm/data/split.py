"""Which classes are the head and which the tail."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from metaderm.data.labels import one_spelling
from metaderm.data.options import DataOptions
from metaderm.data.source import Source
from metaderm.errors import MetadermError, unknown
from metaderm.text import comma_list, folded, some

RAREST_RULE = "the tail is the rarest third of the classes by image count, rounded up and at least 2"


@dataclass(frozen=True)
class ClassSplit:
    head: tuple[str, ...]
    tail: tuple[str, ...]
    validation: tuple[str, ...]
    rule: str


def rarest_third(counts: Mapping[str, int], families: Mapping[str, str]) -> list[str]:
    """The tail. A family counts as the sum of its classes and moves as one; ties go by name."""
    units: dict[str, list[str]] = {}
    for label in sorted(counts):
        units.setdefault(families.get(label, label), []).append(label)
    tail: list[str] = []
    for unit in sorted(units.values(), key=lambda unit: sum(counts[label] for label in unit)):
        if len(tail) < max(2, math.ceil(len(counts) / 3)):
            tail += unit
    return tail


def divided_by_parts(source: Source) -> Source:
    """Where the parts hold different classes, they are the head, the validation classes and the tail."""
    table = source.table
    labels = table["label"].map(one_spelling(table["label"]))
    train, validation, test = (
        set(labels[(table["part"] == part).to_numpy()]) - {""} for part in ("train", "validation", "test")
    )
    last = "test" if test else "validation"
    test = test or validation
    if not train or len(tail := test - train) < max(2, len(test) / 2):
        return replace(source, unseen=tuple(sorted(test - train)) if train else ())
    rule = f"the train part's classes are the head, and the {last} part's other classes the tail"
    return replace(
        source,
        table=table.assign(part=table["part"].where(labels.isin(train), "")),  # the tail needs support too
        head=tuple(sorted(train)),
        tail=tuple(sorted(tail)),
        validation=tuple(sorted(validation - train - tail)),
        split_rule=rule,
        notes=(*source.notes, f"The parts hold different classes: {rule}."),
    )


def split_classes(source: Source, present: Collection[str], options: DataOptions) -> ClassSplit:
    """Split the classes that have images. The rule counts rows, so that it holds for every partial copy."""
    counts, families = Counter(label for label in source.table["label"] if label), source.families

    def rest(taken: Sequence[str]) -> list[str]:
        closed = {families.get(label, label) for label in taken}
        return [label for label in sorted(counts) if families.get(label, label) not in closed]

    head, tail, rule = list(source.head), list(source.tail), source.split_rule
    if not tail:
        tail = rarest_third(counts, families)
        head = rest(tail)
        rule = RAREST_RULE + ("; overlapping labels stay together" if families else "")

    named_head, named_tail = _named(options.head, present), _named(options.tail, present)
    if named_head and named_tail:
        head, tail, rule = named_head, named_tail, "head and tail named by the user"
    elif named_head:
        head, tail, rule = named_head, rest(named_head), "head named by the user; the rest is the tail"
    elif named_tail:
        head, tail, rule = rest(named_tail), named_tail, "tail named by the user; the rest is the head"
    elif options.head and options.tail:
        raise MetadermError("Only one of --head and --tail can be 'rest'.")
    elif options.head:
        head, rule = rest(tail), "the dataset's default tail; the rest is the head"
    elif options.tail:
        tail, rule = rest(head), "the dataset's default head; the rest is the tail"

    if not (options.head or options.tail) and (unseen := sorted(set(source.unseen) & set(head))):
        raise MetadermError(
            f"The train part lacks {some(unseen)}, but it has most other classes, so the parts may or "
            "may not divide the classes. Name the classes to test on with --tail, or add "
            "--part-column none to test on the rarest third."
        )
    if both := sorted(set(head) & set(tail)):
        raise MetadermError(f"A class cannot be in both the head and the tail: {some(both)}.")
    if apart := sorted((counts.keys() & head) - set(rest(tail))):
        raise MetadermError(f"{some(apart)} in the head overlaps a label in the tail. Keep them on one side.")
    validation = () if set(source.validation) & {*head, *tail} else source.validation

    def kept(labels: Sequence[str]) -> tuple[str, ...]:
        return tuple(sorted(label for label in labels if label in present))

    return ClassSplit(kept(head), kept(tail), kept(validation), rule)


def _named(names: str | Sequence[str] | None, classes: Collection[str]) -> list[str]:
    """The classes that an option names, as the dataset spells them. Empty for 'rest' or no option."""
    spelled = {folded(label): label for label in classes}
    wanted = comma_list(names or ())
    if isinstance(names, str) and folded(names) in spelled:  # one class, perhaps with a comma
        wanted = [names]
    elif wanted == ["rest"]:
        return []
    for name in wanted:
        if folded(name) not in spelled:
            raise unknown("class", name, classes)
    return sorted({name if name in classes else spelled[folded(name)] for name in wanted})
