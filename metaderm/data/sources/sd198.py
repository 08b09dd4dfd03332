"""SD-198 (Sun et al., 2016), with the class split of SCAN (Li et al., arXiv 2207.01072)."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from metaderm.data.folders import is_image, nearest, only, stem
from metaderm.data.grouping.groups import joined
from metaderm.data.options import DataOptions
from metaderm.data.source import ORIGIN, Source
from metaderm.data.sources.published import files_under, not_found, with_files
from metaderm.data.tables.files import read_table
from metaderm.text import some

CLASSES = Path(__file__).with_name("sd198_classes.csv")
_SERIAL = re.compile(r"(\d+)[HV]B", re.IGNORECASE)


def _key(name: str) -> str:
    """Archives and file systems mangle the quotes and brackets in class names."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def read(place: Path, options: DataOptions) -> Source:
    classes = read_table(CLASSES)
    spelled = {_key(label): label for label in classes["class"]}
    if not (found := nearest(place, lambda name: _key(name) in spelled)):
        raise not_found("sd198", place, "folders named after its classes")
    folder = only([path.parent for path in found], "SD-198's classes")
    depth = len(folder.relative_to(place).parts)
    files, unlisted = {}, []
    for file in filter(is_image, files_under(folder, place)):
        label, *inside = file.split("/")[depth:]
        name = f"{spelled.get(_key(label))}/{stem(file)}"
        if _key(label) in spelled and len(inside) == 1 and name not in files:
            files[name] = file
        else:
            unlisted.append(file)

    # Without the list, a missing image shows only in the count.
    listing = folder.parent / "images.txt"
    listed = listing.read_text("utf-8-sig", errors="replace") if listing.is_file() else ""
    expected = {
        f"{spelled[_key(label)]}/{stem(name.strip())}"
        for label, name in re.findall(r"^\s*\d+\s+(.+)[/\\](.+)$", listed, re.MULTILINE)
        if _key(label) in spelled
    }
    ids = sorted(expected | files.keys())
    table = pd.DataFrame({"id": ids, "label": [name.partition("/")[0] for name in ids]}, dtype=object)
    table = with_files(table.assign(group=groups(ids)), [files.get(name) for name in ids], place)
    absent = sorted(set(spelled.values()) - set(table["label"]))

    def side(name: str) -> tuple[str, ...]:
        return tuple(classes["class"][classes["side"] == name])

    return Source(
        "sd198",
        table,
        head=side("head"),
        tail=side("tail"),
        validation=side("validation"),
        split_rule="SCAN's 20 base classes are the head; the 70 classes with under 20 images are the tail",
        test_share=0.5,
        notes=(f"SD-198 classes that this copy lacks: {some(absent)}.",) if absent else (),
        missing={
            name: f"{name}: the file is missing (images.txt)" for name in table["id"][table[ORIGIN].isna()]
        },
        unlisted=tuple(unlisted),
        full_count=6584,
        full_side=260,
    )


def groups(ids: list[str]) -> np.ndarray:
    """SD-198 has no patient ids, so groups come from the file names, given as CLASS/STEM.

    One serial number is one photograph, in whichever class. Consecutive numbers in a class are usually one
    patient. Any other name is a group of its own.
    """
    names, serials = [], {}
    for row, name in enumerate(ids):
        label, _, file = name.partition("/")
        if serial := _SERIAL.match(file):
            serials[label, int(serial[1])] = row
        names.append(serial[1] if serial else name)
    pairs = [
        (row, serials[label, number + 1])
        for (label, number), row in serials.items()
        if (label, number + 1) in serials
    ]
    return joined(names, np.array(pairs, dtype=int).reshape(-1, 2))
