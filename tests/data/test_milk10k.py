import numpy as np
import pandas as pd
import pytest
from PIL import Image

from metaderm import MetadermError, load_dataset
from metaderm.data.sources.milk10k import METADATA, SUPPLEMENT

DIAGNOSES = ["Nevus", "Melanoma in situ", "Nevus, Reed", "nevus, spitz", "Hemangioma", "Exogenous"]


@pytest.fixture
def folder(tmp_path):
    rows = pd.DataFrame(
        {"lesion_id": f"IL_{n // 2}", "image_type": kind, "isic_id": f"ISIC_{99 - n}", "MONET_hair": 0.5}
        | {"skin_tone_class": n // 2, "diagnosis_full": DIAGNOSES[n // 2]}
        for n, kind in enumerate(["clinical: close-up", "dermoscopic"] * len(DIAGNOSES))
    )
    rows.drop(columns="diagnosis_full").to_csv(tmp_path / METADATA, index=False)
    rows[["isic_id", "diagnosis_full"]][::-1].to_csv(tmp_path / SUPPLEMENT, index=False)
    for number, row in rows.iterrows():
        path = tmp_path / "MILK10k_Training_Input" / row["lesion_id"] / f"{row['isic_id']}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(number).integers(256, size=(30, 40, 3), dtype="u1")).save(path)
    return tmp_path


def test_the_default_is_dermoscopic_with_the_fixed_split(folder):
    dataset = load_dataset("milk10k", folder)
    assert dataset.head == ("Melanoma in situ", "Nevus")
    assert dataset.validation == ("Nevus, Reed",)
    assert dataset.tail == ("Hemangioma", "Nevus, Spitz")
    assert set(dataset.table["modality"]) == {"dermoscopic"}
    assert dataset.table.set_index("id").loc["ISIC_98", ["label", "skin_tone_class"]].tolist() == [
        "Nevus",
        "0",
    ]
    assert "MONET_hair" not in dataset.attributes


def test_both_photos_of_a_lesion_share_a_group(folder):
    both = load_dataset("milk10k", folder, modality="both")
    assert both.table.groupby("group")["modality"].nunique().tolist() == [2] * len(DIAGNOSES)
    assert "both kinds of photo" in both.caveats
    assert set(load_dataset("milk10k", folder, modality="clinical").table["modality"]) == {"clinical"}


def test_lesions_that_share_a_photograph_are_one_group_but_two_cases(folder):
    text = (folder / METADATA).read_text()
    (folder / METADATA).write_text(text.replace("IL_3,", "IL_1275816,").replace("IL_4,", "IL_1943704,"))
    dataset = load_dataset("milk10k", folder)
    assert (dataset.table["group"].nunique(), len(set(dataset.lesions.values()))) == (5, 6)


def test_an_image_without_a_diagnosis_is_named(folder):
    pd.read_csv(folder / SUPPLEMENT)[1:].to_csv(folder / SUPPLEMENT, index=False)
    with pytest.raises(MetadermError, match="has no diagnosis for ISIC_88"):
        load_dataset("milk10k", folder)


def test_as_a_custom_dataset_it_has_the_same_images_labels_and_groups(folder):
    built_in = load_dataset("milk10k", folder, modality="both").table.sort_values("image")
    custom = load_dataset("custom", folder, label_column="diagnosis_full").table
    for column in ("image", "label", "group"):
        assert custom[column].str.lower().tolist() == built_in[column].str.lower().tolist()
