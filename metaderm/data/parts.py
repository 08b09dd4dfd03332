"""The parts of a dataset, which are train, validation and test, and the names that they go by."""

import re

from metaderm.text import folded, name_words

_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# By `folded` name. The few-shot field also speaks of base and novel classes.
PARTS = {"": "", **_WORDS, "dev": "validation", "eval": "validation", "base": "train", "novel": "test"}


def part_named(name: str) -> str:
    """The part that a file or folder is named for, as `ISIC_2019_Training_Input` is, or ''."""
    parts = {_WORDS[word] for word in name_words(name).split() if word in _WORDS}
    alone = re.sub("(classes|set)$", "", folded(name.partition(".")[0]))
    return parts.pop() if len(parts) == 1 else PARTS.get(alone, "")


def part_of_path(path: str) -> str:
    """The part that the innermost such name in a relative path stands for, or ''."""
    return next(filter(None, map(part_named, reversed(path.split("/")))), "")
