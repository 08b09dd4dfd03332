import re
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import metaderm
from metaderm import MetadermError
from metaderm.config.plugins import load_class
from metaderm.learners.method import resolve_method
from metaderm.learners.protonet import Episodic, ProtoNet
from metaderm.results.records import JobsFailed
from metaderm.store.keys import bytes_key, content_key
from metaderm.store.weights import load_weights

DOCS = Path(__file__).parents[2] / "docs"
SIGNED = """
import metaderm
from {helper} import SIGN

class Signed(metaderm.Learner):
    def logits(self, task):
        return SIGN * task.query @ task.prototypes.mT
"""


def test_the_documented_example_runs(run):
    code = re.search(r"```python\n(.*?)```", (DOCS / "tutorials/method.md").read_text(), re.S)[1]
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


LIB = "sys.path.insert(0, str(Path(__file__).parent.parent / 'lib'))"
BY_FILE = """spec = importlib.util.spec_from_file_location("x", Path(__file__).with_name({}))
spec.loader.exec_module(helper := importlib.util.module_from_spec(spec))"""
# The helper's file, and the code that reaches it.
ROUTES = [
    ("lib/{name}.py", LIB + "; import {name} as helper"),
    ("code/{name}.py", "helper = importlib.import_module('{name}')"),
    ("code/plain_{name}/{name}.py", "from plain_{name} import {name} as helper"),
    ("code/{name}.py", BY_FILE.format("'{name}.py'")),
    (
        "code/{name}.py",
        "exec(Path(__file__).with_name('{name}.py').read_text(), vars(helper := type(sys)('x')))",
    ),
]
COMPUTED = [
    ("lib/{name}.py", LIB + "; helper = importlib.import_module('{name}_'[:-1])"),
    ("code/{name}.py", BY_FILE.format("'{name}_'[:-1] + '.py'")),
]
REACHING = """
import importlib.util, sys
from pathlib import Path
import metaderm

def sign():
{route}
    return helper.SIGN

{early}

class Signed(metaderm.Learner):
    def logits(self, task):
        return sign() * task.query @ task.prototypes.mT
"""


@pytest.fixture
def reaching(monkeypatch):
    """Writes code/own.py, which reaches a helper as it loads or only as it runs. Returns the helper."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(file, route, early):
        name = f"sign_{Path.cwd().name}"
        helper = Path(file.format(name=name))
        for folder in (helper.parent, Path("code")):
            folder.mkdir(parents=True, exist_ok=True)
        route = textwrap.indent(route.format(name=name), "    ")
        Path("code/own.py").write_text(REACHING.format(route=route, early="sign = sign().__pos__" * early))
        return helper

    return write


@pytest.mark.parametrize(
    ("route", "early"),
    [*((route, True) for route in ROUTES + COMPUTED), *((route, False) for route in ROUTES)],
)
def test_a_helper_is_in_the_key_however_it_is_reached(reaching, route, early):
    helper, task = reaching(*route, early), SimpleNamespace(query=torch.eye(1), prototypes=torch.eye(1))
    keys = []
    for sign in ("+1", "-1", "+1"):
        helper.write_text(f"SIGN = {sign}")
        Path("code/unrelated.py").write_text(f"# {len(keys)}")
        kind, key = load_class("code/own.py:Signed", metaderm.Learner)
        assert kind().logits(task).item() == int(sign)
        keys.append(key)
    assert keys[0] == keys[2] != keys[1]


@pytest.mark.parametrize("route", COMPUTED)
def test_a_helper_that_cannot_be_known_beforehand_is_refused(run, reaching, route):
    reaching(*route, early=False).write_text("SIGN = 1")
    with pytest.raises(JobsFailed, match=r"Import it at the top of own\.py"):
        run(learner="code/own.py:Signed")


def test_two_plugins_keep_their_own_helpers_of_one_name(run):
    for folder, sign in (("one", 1), ("two", -1)):
        Path(folder).mkdir()
        Path(folder, f"{folder}.py").write_text(SIGNED.format(helper="shared_name"))
        Path(folder, "shared_name.py").write_text(f"SIGN = {sign}")
    first, second = run(learner="one/one.py:Signed,two/two.py:Signed")
    assert first.accuracy > 0.5 and first.accuracy + second.accuracy == pytest.approx(1)


def test_the_key_of_plain_imports_is_the_hash_of_each_module_by_name():
    """Saved runs hold this key, and open only while it stays the same."""
    files = {
        "plain": SIGNED.format(helper="kit.inner"),
        "kit": "",
        "kit.inner": "from . import last\nSIGN = 1",
    }
    files["kit.last"] = "import os"
    Path("kit").mkdir()
    for name, text in files.items():
        Path("kit/__init__.py" if name == "kit" else f"{name.replace('.', '/')}.py").write_text(text)
    expected = content_key({name: bytes_key(text.encode()) for name, text in files.items()})
    assert load_class("plain.py:Signed", metaderm.Learner)[1] == expected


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


def test_a_shared_training_does_not_depend_on_the_learner_that_ran_first(run):
    @dataclass(frozen=True)
    class OnTasks(metaderm.ModuleTraining):
        def task_loss(self, network, task, targets):
            return torch.nn.functional.cross_entropy(-torch.cdist(task.query, task.prototypes)[0], targets)

    def trained(features):
        learner = ProtoNet(recipe=OnTasks(), features=features)
        run(learner=learner, out=features)
        files = Path(features, "models", "training").iterdir()
        return {file.name: load_weights(file)[0] for file in files if file.is_file()}

    torch.testing.assert_close(trained("raw"), trained("whitened"))


def test_broken_plugins_get_a_message(run):
    Path("broken.py").write_text(
        "import metaderm\nclass Flat(metaderm.Learner):\n    logits = lambda _, t: t.query"
    )
    for reference, cause in (("absent.py:X", "Could not load"), ("broken.py:X", "no subclass")):
        with pytest.raises(MetadermError, match=cause):
            run(learner=reference)
    with pytest.raises(JobsFailed, match="scores have shape"):
        run(learner="broken.py:Flat")
