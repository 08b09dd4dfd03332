"""PAD-UFES-20 (Pacheco et al., 2020): phone images with patient data."""

from pathlib import Path

from metaderm.data.folders import nearest, only, stem
from metaderm.data.options import DataOptions
from metaderm.data.source import Source
from metaderm.data.sources.published import (
    files_under,
    images_by_stem,
    known_values,
    missing_files,
    not_found,
    require_filled,
    skin_types,
    with_files,
)
from metaderm.data.tables.files import attribute_name, read_table

HEAD, TAIL = ("BCC", "ACK", "NEV", "SEK"), ("SCC", "MEL")
_REQUIRED = ("img_id", "diagnostic", "patient_id")


def read(place: Path, options: DataOptions) -> Source:
    if not (found := nearest(place, "metadata.csv".__eq__)):
        raise not_found("pad-ufes-20", place, "metadata.csv")
    path = only(found, "metadata.csv")
    rows = read_table(path, _REQUIRED, encoding=options.encoding)
    require_filled(rows, "img_id", path, unique=True)
    require_filled(rows, "patient_id", path)
    table = rows.drop(columns=list(_REQUIRED)).rename(columns=attribute_name)
    table = table.rename(columns={"fitspatrick": "fitzpatrick_scale"})
    table = table.assign(
        id=rows["img_id"].map(stem).str.upper(),
        label=known_values(rows, "diagnostic", HEAD + TAIL, path),
        group=rows["patient_id"].str.upper(),  # a lesion id is unique only within its patient
    )
    if "fitzpatrick_scale" in table:
        table["fitzpatrick_scale"] = skin_types(table, "fitzpatrick_scale", path)
    images = images_by_stem(files_under(path.parent, place))
    table = with_files(table, [images.pop(name.lower(), None) for name in table["id"]], place)
    return Source(
        "pad-ufes-20",
        table,
        head=HEAD,
        tail=TAIL,
        split_rule="the tail is the rarest third of the classes in the complete dataset",
        missing=missing_files("pad-ufes-20", table, path, place),
        unlisted=tuple(sorted(images.values())),
        full_count=2298,
        full_side=257,
    )
