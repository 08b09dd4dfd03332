import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import metaderm
from metaderm import MetadermError
from metaderm.learners.protonet import Episodic, ProtoNet
from metaderm.runs.bench import JobsFailed
from metaderm.runs.method import resolve_method

DOCS = Path(__file__).parents[2] / "docs"
SIGNED = """
import metaderm
from {helper} import SIGN

class Signed(metaderm.Learner):
    def logits(self, task):
        return SIGN * task.query @ task.prototypes.mT
"""


def test_the_documented_example_runs(run):
    code = re.search(r"```python\n(.*?)```", (DOCS / "extending.md").read_text(), re.S)[1]
    assert len(code.splitlines()) < 30
    Path("mine.py").write_text(code)
    (record,) = metaderm.bench(
        "demo", learner="mine.py:Neighbours", backbone="mine.py:Tiny", shots=3, episodes=30,
        settings={"neighbours": 2, "width": 8, "steps": 20, "size": 32},
    )[:1]  # fmt: skip
    assert (record.settings["neighbours"], record.settings["width"]) == (2, 8)
    assert record.accuracy > 0.55


@pytest.mark.parametrize(("reference", "folder"), [("own.py:Signed", "."), ("pack.own:Signed", "pack")])
def test_changed_code_is_never_answered_from_the_store(run, reference, folder):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "__init__.py").touch()
    Path(folder, "own.py").write_text(SIGNED.format(helper="sign" if folder == "." else "pack.sign"))
    scores = []
    for sign in ("+1", "-1"):  # the same size, and perhaps the same second
        Path(folder, "sign.py").write_text(f"SIGN = {sign}")
        scores.append(run(learner=reference)[0].accuracy)
    assert scores[0] > 0.5
    assert sum(scores) == pytest.approx(1)


def test_a_learner_gets_names_masks_and_maps_if_it_asks(run, stripes):
    seen = []

    @dataclass(frozen=True)
    class Curious(metaderm.Learner):
        needs = ("maps", "masks")

        def logits(self, task):
            seen.append(task)
            return task.query @ task.prototypes.mT

    masks = np.zeros((98, 16, 16), np.uint8)
    masks[14:28] = 255  # class c1's alone
    run(stripes(masks=masks), learner=Curious, episodes=3)
    (task,) = seen
    assert task.extras["maps"][1].shape == (3, task.query.shape[1], 4, 4, 4)
    is_c1 = np.array(task.class_names)[:, task.labels] == "c1"
    np.testing.assert_array_equal(task.extras["masks"][0].mean((2, 3)), is_c1)


def test_a_recipe_or_a_file_of_the_users_is_in_the_key():
    def with_new_recipe():
        return resolve_method(ProtoNet(recipe=type("Mine", (Episodic,), {})())).key

    @dataclass(frozen=True)
    class Loaded(metaderm.Backbone):
        file: Path = Path("weights")

    def with_file(text):
        Path("weights").write_text(text)
        return resolve_method("protonet", Loaded).key

    assert with_new_recipe() != with_new_recipe()
    assert with_file("a") == with_file("a") != with_file("bb")


def test_broken_plugins_get_a_message(run):
    Path("broken.py").write_text(
        "import metaderm\nclass Flat(metaderm.Learner):\n    logits = lambda _, t: t.query"
    )
    for reference, cause in (("absent.py:X", "Could not load"), ("broken.py:X", "no subclass")):
        with pytest.raises(MetadermError, match=cause):
            run(learner=reference)
    with pytest.raises(JobsFailed, match="scores have shape"):
        run(learner="broken.py:Flat")
