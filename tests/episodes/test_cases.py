"""Episodes of whole cases, and of one kind of photo."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from metaderm import Dataset, MetadermError, Sampling, load_dataset, sample_episodes
from metaderm.episodes.exchange import read_suite
from metaderm.scoring.predictions import read_predictions

CASES = Sampling(shots=2, unit="case")


@pytest.fixture
def photos():
    """Patients with lesions 1 and 2, of one diagnosis. Every third lesion lacks its clinical photo."""
    rows = pd.DataFrame(
        {
            "label": "abcde"[lesion // 12],
            "patient_id": lesion // 2,
            "lesion": 1 + lesion % 2,
            "image_type": kind,
        }
        for lesion in range(60)
        for kind in ["Dermoscopy", "clinical"][: 2 if lesion % 3 else 1]
    )
    rng = np.random.default_rng(0)
    rows["image"] = [f"{number}.png" for number in rng.permutation(len(rows))]
    for name in rows["image"]:
        Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(name)
    return rows


def read(rows, **options):
    return Dataset.from_frame(rows, tail="c,d,e", copies="ignore", group_pattern="none", **options)


def listing(rows, dataset, sampling, count=30):
    table = sample_episodes(dataset, sampling, count).table(dataset)
    return table.merge(rows.drop(columns="label"), on="image")


@pytest.mark.parametrize("protocol", ["strict", "mahajan2020", "imagewise"])
def test_a_shot_or_query_is_all_photos_of_one_lesion(photos, protocol):
    table = listing(photos, read(photos), replace(CASES, protocol=protocol))
    lesions = {frozenset(images) for _, images in photos.groupby(["patient_id", "lesion"])["image"]}
    assert {frozenset(images) for _, images in table.groupby(["episode", "role", "case"])["image"]} <= lesions
    assert set(table[table["role"] == "support"].groupby(["episode", "label"])["case"].nunique()) == {2}
    assert not table.duplicated(["episode", "image"]).any()
    most_of_one_patient = table.groupby(["episode", "patient_id"])["case"].nunique().max()
    assert most_of_one_patient == (1 if protocol == "strict" else 2)


def test_patients_are_not_taken_for_lesions(photos):
    unusual = photos.rename(columns={"lesion": "spot"})
    with pytest.raises(MetadermError, match="--case-column"):
        sample_episodes(read(unusual), CASES)
    assert np.array_equal(read(unusual, case_column="Spot").cases, read(photos).cases)
    assert len(set(read(unusual, case_column="group").cases)) == 30


def test_a_row_with_a_column_for_each_kind_of_photo_is_a_case(photos):
    wide = photos.pivot(index=["label", "patient_id", "lesion"], columns="image_type", values="image")
    dataset = read(wide.reset_index().drop(columns="lesion"), image_column="clinical,Dermoscopy")
    assert np.array_equal(dataset.cases, read(photos).cases)
    assert listing(photos, dataset, Sampling(shots=2)).equals(
        listing(photos, read(photos), Sampling(shots=2))
    )


def test_lesions_joined_into_one_group_stay_two_cases():
    Path("groups.csv").write_text("image,group\n" + "".join(f"demo-{row:07d},one\n" for row in range(20)))
    joined, plain = load_dataset("demo", groups="groups.csv"), load_dataset("demo")
    assert joined.table["group"].nunique() < plain.table["group"].nunique() == len(set(joined.cases))


@pytest.mark.parametrize(
    ("protocol", "modality", "kinds"), [("strict", None, 1), ("strict", "both", 2), ("mahajan2020", None, 2)]
)
def test_kinds_of_photo_meet_only_where_asked(photos, protocol, modality, kinds):
    dataset, sampling = read(photos, modality=modality), Sampling(protocol, shots=2)
    table = listing(photos, dataset, sampling)
    assert table.groupby("episode")["image_type"].nunique().max() == kinds
    assert table["image_type"].nunique() == 2
    assert table[table["episode"] < 7].equals(listing(photos, dataset, sampling, 7))
    if kinds == 2:  # as if the kinds were not known
        blind = read(photos.drop(columns="image_type"))
        assert table.equals(listing(photos, blind, sampling))


def test_one_kind_can_be_chosen_and_too_few_of_each_names_the_way_out(photos):
    assert set(read(photos, modality="dermoscopic").table["image_type"]) == {"Dermoscopy"}
    assert set(read(photos, modality="clinical").table["image_type"]) == {"clinical"}
    confounded = photos[(photos["label"] == "c") == (photos["image_type"] == "clinical")]
    with pytest.raises(MetadermError, match="--modality both"):
        sample_episodes(read(confounded), Sampling(ways=3, shots=2))


def test_a_file_of_cases_is_read_back_and_checked(photos):
    dataset = read(photos)
    table = sample_episodes(dataset, CASES, 4).table(dataset)
    table[::-1].to_csv(path := Path("episodes.csv"), index=False)
    assert read_suite(path, dataset, CASES) == (CASES, 4, None)
    with pytest.raises(MetadermError, match="Add --unit case"):
        read_suite(path, dataset, Sampling())
    edited = read_suite(path, dataset, replace(CASES, episode_seed=1))[2].table(dataset)
    assert sorted(edited.to_numpy().tolist()) == sorted(table.to_numpy().tolist())
    second_photo = table.index[table["image"] != table["case"]][0]
    table.loc[second_photo, "role"] = {"support": "query", "query": "support"}[table["role"][second_photo]]
    table.to_csv(path, index=False)
    with pytest.raises(MetadermError, match="both its support and its queries"):
        read_suite(path, dataset, CASES)


def test_a_case_is_answered_under_any_photo_and_several_answers_are_averaged(photos):
    dataset = read(photos)
    episodes = sample_episodes(dataset, CASES, 4)
    queries = listing(photos, dataset, CASES, 4).query("role == 'query'")
    rows = queries.merge(
        queries[["episode", "label"]].drop_duplicates().set_axis(["episode", "class"], axis=1)
    )
    sureness = np.where(rows["image_type"] == "clinical", 0.6, 0.8)
    rows["probability"] = np.where(rows["label"] == rows["class"], sureness, 1 - sureness)
    for given, expected in ((rows, {0.7, 0.8}), (rows[rows["image_type"] != "clinical"], {0.8})):
        given.to_csv(path := Path("mine.csv"), index=False)
        right = np.take_along_axis(read_predictions(path, dataset, episodes), episodes.target[..., None], -1)
        assert set(right[episodes.target >= 0].ravel().round(6)) == expected
