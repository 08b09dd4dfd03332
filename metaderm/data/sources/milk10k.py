"""MILK10k (MILK study team, 2025): a clinical close-up and a dermoscopic image of each of 5,240 lesions."""

from pathlib import Path

from metaderm.data.folders import nearest, only, stem
from metaderm.data.options import DataOptions
from metaderm.data.source import LESION, Source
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
from metaderm.data.tables.files import read_table
from metaderm.errors import MetadermError
from metaderm.text import folded

METADATA, SUPPLEMENT = "MILK10k_Training_Metadata.csv", "MILK10k_Training_Supplement.csv"
LESIONS = 5240
HEAD = (
    "Basal cell carcinoma",
    "Seborrheic keratosis",
    "Squamous cell carcinoma, Invasive",
    "Melanoma Invasive",
    "Nevus, NOS, Compound",
    "Melanoma in situ",
    "Squamous cell carcinoma in situ, Bowens disease",
    "Nevus",
    "Keratoacanthoma",
    "Lichen planus like keratosis",
    "Solar or actinic keratosis",
    "Nevus, NOS, Junctional",
)
# None of these is a disease of another dataset's tail, so settings may be chosen on them.
VALIDATION = (
    "Nevus, NOS, Dermal",
    "Solar lentigo",
    "Inflammatory or infectious diseases",
    "Nevus, Acral",
    "Nevus, Reed",
    "Blue nevus",
)
TAIL = (
    "Nevus, Congenital",
    "Dermatofibroma",
    "Hemangioma",
    "Nevus, Combined",
    "Melanoma metastasis",
    "Nevus, Spitz",
    "Nevus, Recurrent or persistent",
    "Angiokeratoma",
    "Mucosal melanotic macule",
    "Pyogenic granuloma",
)
# Lesions that share a photograph with another, as the search for copies finds on the whole dataset.
SHARED_PHOTOS = {
    "IL_1943704": "IL_1275816",
    "IL_2734125": "IL_1562251",
    "IL_2717072": "IL_1711365",
    "IL_5835237": "IL_1808002",
    "IL_6365837": "IL_2779245",
    "IL_9590648": "IL_2812139",
    "IL_6934051": "IL_3134757",
    "IL_8280553": "IL_4715886",
    "IL_7996799": "IL_6684225",
    "IL_9247349": "IL_6755192",
    "IL_8987309": "IL_6967466",
}
_MODALITIES = {"dermoscopic": "dermoscopic", "clinical: close-up": "clinical"}
_CAVEATS = {"dermoscopic": (), "clinical": ("clinical images only",), "both": ("both kinds of photo",)}
# The MONET_* columns are left out: they are a model's scores of the image, not facts about the patient.
_ATTRIBUTES = ("age_approx", "sex", "skin_tone_class", "site", "image_manipulation")


def read(place: Path, options: DataOptions) -> Source:
    if not (found := nearest(place, METADATA.lower().__eq__)):
        raise not_found("milk10k", place, METADATA)
    path = only(found, METADATA)
    if not (supplements := nearest(path.parent, SUPPLEMENT.lower().__eq__)):
        raise not_found("milk10k", path.parent, SUPPLEMENT)
    supplement = only(supplements, SUPPLEMENT)
    rows = read_table(path, ("isic_id", "lesion_id", "image_type"), _ATTRIBUTES, encoding=options.encoding)
    diagnoses = read_table(
        supplement, ("isic_id", "diagnosis_full"), ("diagnosis_confirm_type",), encoding=options.encoding
    )
    for listed, file, filled in ((rows, path, "lesion_id"), (diagnoses, supplement, "diagnosis_full")):
        listed["isic_id"] = [stem(name).upper() for name in listed["isic_id"]]
        require_filled(listed, "isic_id", file, unique=True)
        require_filled(listed, filled, file)
    for row, image in rows["isic_id"][~rows["isic_id"].isin(diagnoses["isic_id"])].items():
        raise MetadermError(f"{supplement} has no diagnosis for {image} ({path.name}, row {row}).")

    spelled = {folded(label): label for label in (*HEAD, *VALIDATION, *TAIL)}
    diagnoses["label"] = [spelled.get(folded(label), label) for label in diagnoses.pop("diagnosis_full")]
    table = rows[[name for name in _ATTRIBUTES if name in rows]].assign(
        id=rows["isic_id"],
        group=rows["lesion_id"].str.upper(),
        modality=known_values(rows, "image_type", _MODALITIES, path).map(_MODALITIES),
    )
    table = table.join(diagnoses.set_index("isic_id").filter(["label", "diagnosis_confirm_type"]), on="id")
    if "skin_tone_class" in table:
        table["skin_tone_class"] = skin_types(table, "skin_tone_class", path)

    images = images_by_stem(files_under(path.parent, place))
    table = with_files(table, [images.pop(name.lower(), None) for name in table["id"]], place)
    modality = options.modality or "dermoscopic"
    if modality != "both":
        table = table[table["modality"] == modality]
    return Source(
        "milk10k",
        table.assign(**{LESION: table["group"]}, group=table["group"].replace(SHARED_PHOTOS)),
        head=HEAD,
        tail=TAIL,
        validation=VALIDATION,
        split_rule="the 12 diagnoses with at least 100 lesions are the head, 6 others are validation classes "
        "and 10 rare ones the tail",
        caveats=_CAVEATS[modality],
        missing=missing_files("milk10k", table, path, place),
        unlisted=tuple(sorted(images.values())),
        full_count=LESIONS * (2 if modality == "both" else 1),
        full_side=450,
        revision=2,
    )
