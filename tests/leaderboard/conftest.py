import numpy as np
import pytest

from metaderm import Dataset, Sampling, make_leaderboard
from metaderm.results.saving import save_record
from metaderm.results.trial import Trial

NAMES = ["<b>a&b</b>", "x_y 100%", "p|q $1$", "=1+1"]


@pytest.fixture
def result(tmp_path):
    """Saves the record of a method that is right as often as its `skill` says, and gives it back."""
    pixels = np.random.default_rng(0).integers(256, size=(120, 8, 8, 3), dtype=np.uint8)
    labels = np.repeat([*NAMES, "common", "usual"], 20)
    usual = Dataset.from_arrays(pixels, labels, name="isic2018", tail=NAMES, head="rest", copies="ignore")

    def save(learner, skill, shots=1, count=100, seed=0, dataset=usual, sampling=None, **changes):
        trial = Trial(dataset, Sampling(shots=shots, **(sampling or {})), count)
        episodes = trial.episodes()
        noise = np.random.default_rng([seed, len(learner)]).normal(
            size=(*episodes.query.shape, episodes.ways)
        )
        odds = np.exp(noise + skill * (episodes.target[..., None] == np.arange(episodes.ways)))
        model = f"{learner}{skill}{seed}{changes}"
        key = f"{len(list(tmp_path.rglob('*.json'))):012}"
        described = {
            "key": key, "command": f"metaderm bench --learner {learner} --seed {seed}", "learner": learner,
            "backbone": "net", "preset": "standard", "seed": seed, "transductive": False, "pretraining": "",
            "saw_test_set": False, "models": (model,), "training_curve": [(1, 1.0)], "parameters": 1234,
            "data": {"name": dataset.name},
        }  # fmt: skip
        path = trial.record_path(tmp_path / "runs", "method", "net", key)
        return save_record(trial, episodes, odds / odds.sum(-1, keepdims=True), path, **described | changes)

    save.folder, save.dataset, save.names = tmp_path / "runs", usual, NAMES
    return save


@pytest.fixture
def awkward(result):
    """Awkward names for classes, and for methods too, since every format shows those."""
    for skill, name in enumerate(result.names):
        for shots in (2, 4):
            result(name, skill / 2, shots)
    return make_leaderboard(result.folder, baseline="=1+1")
