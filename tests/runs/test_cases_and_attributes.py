"""What learners make of whole cases, and of attributes."""

import json
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from metaderm import Learner, MetadermError, Sampling, bench, read_record, reproduce_record, sample_episodes
from metaderm.audits.subject import open_subject
from metaderm.compute import Compute
from metaderm.data.attributes import attribute_vectors
from metaderm.learners.cases import photo_episodes, pooled
from metaderm.learners.solve import solve
from metaderm.results.trial import Trial

CASES = Sampling(shots=2, unit="case")
SEEN = []


@dataclass(frozen=True)
class Spy(Learner):
    needs = ("attributes",)

    def logits(self, task):
        SEEN.append(task)
        return task.query @ task.prototypes.mT


@pytest.fixture
def cases(stripes):
    """Lesions of one or two photos. The site gives away the class."""
    dataset = stripes(case_column="group")
    dataset = dataset.take(np.flatnonzero(np.arange(len(dataset)) % 6))
    ages = (20 + dataset.cases * 7 % 60).astype(str)
    columns = {"age_approx": ages, "body_site": dataset.table["label"] + " arm", "dx_type": "histo"}
    return replace(dataset, table=dataset.table.assign(**columns))


def answers(model, dataset, episodes, **options):
    batches = solve(model, dataset, episodes, Compute(), **options)
    numbers, values = (np.concatenate(side) for side in zip(*batches, strict=True))
    return values[numbers.argsort()]


def test_pooling_keeps_the_length_and_leaves_a_lone_photo():
    vectors = torch.tensor([[2.0, 0], [3, 4], [0, 2]])
    assert torch.allclose(pooled(vectors, np.array(["b", "a", "b"])), torch.tensor([[3, 4], [2**0.5] * 2]))


def test_a_case_is_the_mean_of_its_photos_embeddings(run, cases):
    (record,) = run(cases, Spy, unit="case", attributes="age")
    model, episodes, task = record.open_model(learner=Spy), record.open_episodes(cases), SEEN[-1]
    with torch.no_grad():
        photos = model.space(model.encoder(torch.tensor(cases.pixels(16)[:]).permute(0, 3, 1, 2) / 255))
    for rows, embedding in zip(episodes.query.ravel(), task.query.flatten(0, 1), strict=True):
        total = photos[torch.tensor(cases.table["group"] == cases.table["group"][rows])].sum(0)
        assert torch.allclose(embedding, total / total.norm(), atol=1e-4)
    assert task.extras["attributes"][1].shape[:2] == task.query.shape[:2]


def test_a_learner_that_fine_tunes_gets_every_photo_of_a_case(run, cases):
    (record,) = run(cases, "finetune", unit="case", settings={"adapt_steps": 1, "adapt_layers": "all"})
    model, episodes = record.open_model(), sample_episodes(cases, replace(CASES, shots=1), 12)
    ours = answers(model, cases, episodes)
    parts = list(photo_episodes(episodes))
    assert sorted(of_photos.shots for _, of_photos, _ in parts) == [1, 2]
    for numbers, of_photos, _ in parts:
        for number, support, query, odds in zip(
            numbers, of_photos.support, of_photos.query, answers(model, cases, of_photos), strict=True
        ):
            assert set(support.ravel()) == set(np.flatnonzero(np.isin(cases.cases, episodes.support[number])))
            assert (cases.cases[support] == episodes.support[number]).all()
            for case, probabilities in zip(episodes.query[number], ours[number], strict=True):
                mean = np.exp(np.log(odds[(cases.cases[query] == case) & (query >= 0)]).mean(0))
                assert probabilities == pytest.approx(mean / mean.sum())


def test_units_have_their_own_suites_and_share_a_training(run, cases):
    (by_case,), (by_image,) = (run(cases, unit=unit) for unit in ("case", "image"))
    assert (by_case.unit, by_image.unit) == ("case", "image") and "--unit case" in by_case.command
    assert by_case.suite != by_image.suite and by_case.question != by_image.question
    assert by_case.models == by_image.models
    assert open_subject("runs", cases).result.unit == "image"
    with pytest.raises(MetadermError, match="examines single photos"):
        open_subject(by_case, cases).fitted(np.arange(4))


def test_a_suite_of_images_keeps_its_released_key(table_dataset):
    dataset = table_dataset(list("aabbccdd" * 4), range(32), tail=["c", "d"])
    assert Trial(dataset, Sampling(shots=2), 5).suite == "96aa1abe9d29d0230c714729"


def test_attribute_vectors_measure_agreement(table_dataset):
    ages = [*range(101), 50, 84, 999]
    dataset = table_dataset(["a"] * 104, range(104), tail=[])
    dataset.table["Age"] = [*map(str, ages[:101]), "unknown", "84 years", "999"]
    dataset.table["gender"] = ["F", "f", "M", ""] * 26
    rows = np.arange(104)
    by_age, by_sex = (attribute_vectors(dataset, [name], rows, rows[:101]) for name in ("age", "sex"))
    expected = np.exp(-(((np.array(ages) - 50) / 34) ** 2) / 2) * (rows != 101)
    assert by_age @ by_age[50] == pytest.approx(expected, abs=1e-4)
    assert (by_sex[:4] @ by_sex[:4].T).tolist() == [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0] * 4]


@pytest.mark.parametrize("learner", ["protonet", "finetune"])
def test_attributes_count_as_much_as_their_weight_and_bring_their_floor(cases, learner):
    tiny = {"size": 16, "filters": [3, 4], "steps": 0} | (
        {"adapt_steps": 1, "adapt_layers": "all"} if learner == "finetune" else {}
    )
    variants = {
        "none": {"attributes": []},
        "light": {"attribute_weight": 0},
        "heavy": {"attribute_weight": 9},
    }
    records = bench(
        cases, learner=learner, backbone="plain", shots=1, episodes=6, unit="case", attributes="site",
        settings=tiny, variants=variants,
    )  # fmt: skip
    none, light, heavy = (record for record in records if not record.is_floor)
    assert light.calibration_error == pytest.approx(none.calibration_error, abs=1e-5)
    assert none.accuracy < heavy.accuracy == 1
    assert (none.division, heavy.division) == ("from scratch", "from scratch, with attributes")
    floors = [(record.learner, record.attributes) for record in records if record.is_floor]
    assert floors.count(("attributes", ["site"])) == floors.count(("color", [])) == 1


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [("dx_type", "follows from its diagnosis"), ("Label", "diagnosis"), ("sex", "age_approx"), ("", "needs")]
    + [(name, "follows from its diagnosis") for name in ("Class", "disease_name", "iddx_1")],
)
def test_what_a_learner_may_not_or_cannot_see(run, cases, attributes, cause):
    with pytest.raises(MetadermError, match=cause):
        run(cases, Spy, attributes=attributes)


def test_a_record_of_cases_is_scored_again_and_rerun(metaderm):
    words = ["--dataset", "demo", "--unit", "case", "--shots", "2", "--episodes", "5"]
    (ours,) = json.loads(metaderm("bench", *words, "--learner", "color", "--json"))
    metaderm("episodes", *words, "--out", "episodes.csv")
    assert pd.read_csv("episodes.csv").equals(pd.read_csv(next(Path("runs/episodes").iterdir())))
    declared = shlex.split("--learner mine --pretraining none --inductive --suite episodes.csv --json")
    (theirs,) = json.loads(
        metaderm("score", str(next(Path("runs/predictions").iterdir())), *words, *declared)
    )
    assert (theirs["suite"], theirs["accuracy"], theirs["unit"]) == (ours["suite"], ours["accuracy"], "case")
    record = read_record(next(Path("runs/records").glob("*color*")))
    assert "exactly" in reproduce_record(record.path).notes[0]
    assert isinstance(dataset := record.open_dataset(), torch.utils.data.Dataset)
    assert record.open_episodes(dataset).table(dataset).equals(pd.read_csv("episodes.csv"))
