"""Fitzpatrick17k (Groh et al., 2021). Most of its URLs are dead, so a partial copy is normal."""

from pathlib import Path

from metaderm.data.folders import nearest, only, stem
from metaderm.data.options import DataOptions
from metaderm.data.source import NO_GROUP_IDS, Source
from metaderm.data.sources.published import (
    files_under,
    images_by_stem,
    missing_files,
    not_found,
    require_filled,
    skin_types,
    with_files,
)
from metaderm.data.tables.files import read_table
from metaderm.text import folded

TABLE = "fitzpatrick17k.csv"
# Labels that name one disease, or a disease and a kind of it.
FAMILIES = {
    "acne": ("acne", "acne vulgaris"),
    "basal cell carcinoma": (
        "basal cell carcinoma",
        "basal cell carcinoma morpheiform",
        "solid cystic basal cell carcinoma",
    ),
    "eczema": ("eczema", "dyshidrotic eczema"),
    "melanoma": ("melanoma", "malignant melanoma", "superficial spreading melanoma ssm", "lentigo maligna"),
    "porokeratosis": ("porokeratosis actinic", "disseminated actinic porokeratosis"),
    "psoriasis": ("psoriasis", "pustular psoriasis"),
}
_ATTRIBUTES = (
    "fitzpatrick_scale",
    "fitzpatrick_centaur",
    "nine_partition_label",
    "three_partition_label",
    "qc",
)


def read(place: Path, options: DataOptions) -> Source:
    if not (found := nearest(place, TABLE.__eq__)):
        raise not_found("fitzpatrick17k", place, TABLE)
    path = only(found, TABLE)
    rows = read_table(
        path,
        ("md5hash", "label"),
        (*_ATTRIBUTES, "fitzpatrick", "url", "url_alphanum"),
        encoding=options.encoding,
    )
    if "fitzpatrick_scale" not in rows:  # its name in the first release
        rows = rows.rename(columns={"fitzpatrick": "fitzpatrick_scale"})
    require_filled(rows, "md5hash", path)
    require_filled(rows, "label", path)
    family = {folded(label): name for name, labels in FAMILIES.items() for label in labels}
    table = rows[[name for name in _ATTRIBUTES if name in rows]]
    table = table.assign(id=rows["md5hash"].str.lower(), label=rows["label"].str.lower())
    for scale in table.columns.intersection(["fitzpatrick_scale", "fitzpatrick_centaur"]):
        table[scale] = skin_types(table, scale, path)
    if "url" in rows:
        table["source"] = rows["url"].str.extract(r"//(?:www\.)?([^/]+)", expand=False).fillna("")

    other_names = [stem(name).lower() for name in rows.get("url_alphanum", table["id"])]
    # Download scripts often save an image under its bare name, without an extension.
    images = images_by_stem(files_under(path.parent, place), bare={*table["id"], *other_names})
    files = [
        images.get(name) or images.get(other) for name, other in zip(table["id"], other_names, strict=True)
    ]
    table = with_files(table, files, place)
    absent = missing_files("fitzpatrick17k", table, path, place)
    return Source(
        "fitzpatrick17k",
        table,
        families={
            label: family[folded(label)] for label in table["label"].unique() if folded(label) in family
        },
        revision=2,  # shifted and cropped copies share a group
        caveats=(NO_GROUP_IDS,),
        notes=(f"{len(absent):,} of the {len(table):,} rows of {TABLE} have no image here.",)
        if absent
        else (),
        unlisted=tuple(sorted(set(images.values()).difference(files))),
        full_count=16_577,
        full_side=257,
    )
