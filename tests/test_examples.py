"""Every command and Python example in the docs and in `--help`, run in order on small data."""

import dataclasses
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
from PIL import Image
from typer.main import get_command

from metaderm.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
METHOD_TUTORIAL = ROOT / "docs/tutorials/method.md"
AT_MOST = {"steps": 2, "size": 32, "episodes": 8, "adapt_steps": 1, "inner_steps": 1}
AT_MOST |= {"reference_images": 40, "views": 1, "batch": 8, "module_steps": 2, "train_shots": 4}
# These need a network, a cluster, other processes or data under an agreement. Only their options are checked.
ELSEWHERE = re.compile(r"data fetch|--executor|--jobs|derm7pt|--preset paper|hf:|open_clip:|hf-hub:|dermlip")
STEP = re.compile(
    r"^```python\n(?P<code>.*?)^```|^(?: {4})?metaderm (?P<command>(?!ships|uses)(?:\\\n|[^\n])+)",
    re.M | re.S,
)
ISIC = {"nv": 16, "mel": 14, "bkl": 14, "bcc": 14, "akiec": 12, "vasc": 12, "df": 12}
MILK = dict.fromkeys(
    ["Nevus", "Keratoacanthoma", "Blue nevus", "Nevus, Reed", "Hemangioma", "Nevus, Spitz"], 8
)
CLINIC = {"acne": 16, "eczema": 15, "nevus": 14, "keloid": 13, "melanoma": 9, "wart": 8}


def commands(group=None, words=()):
    group = group or get_command(app)
    yield words, group
    for name, command in getattr(group, "commands", {}).items():
        yield from commands(command, (*words, name))


def _photographs(folder, counts, rng):
    """A table of images of a dark spot on skin, each with its mask."""
    folder.mkdir(parents=True)
    labels, spot = np.repeat(list(counts), list(counts.values())), np.hypot(*np.mgrid[-20:20, -20:20]) < 9
    names = [f"ISIC_{number:07}" for number in range(len(labels))]
    for name in names:
        texture = rng.integers(60, size=(10, 10, 1)).repeat(4, 0).repeat(4, 1)
        pixels = rng.integers(20, size=3) + texture + np.where(spot[..., None], 40, [170, 130, 110])
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{name}.jpg")
        if "isic" in str(folder.parent.name):
            Image.fromarray(spot).save(folder / f"{name}_segmentation.png")
    people = {"sex": ["male", "female"], "age": range(20, 80), "localization": ["back", "face"]}
    drawn = {key: rng.choice(values, len(names)) for key, values in people.items()}
    return pd.DataFrame({"image": names, "label": labels} | drawn)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("examples"), np.random.default_rng(0)
    isic = _photographs(root / "DATA/isic2018/images", ISIC, rng).rename(
        columns={"image": "image_id", "label": "dx"}
    )
    isic.assign(lesion_id=isic.index, dataset=isic.index % 2).to_csv(
        root / "DATA/isic2018/HAM10000_metadata.csv"
    )
    atlas = _photographs(root / "DATA/fitzpatrick17k/images", CLINIC, rng).rename(
        columns={"image": "md5hash"}
    )
    partition = np.where(atlas["label"] == "melanoma", "malignant melanoma", "inflammatory")
    atlas.assign(fitzpatrick_scale=1 + atlas.index % 3, nine_partition_label=partition).to_csv(
        root / "DATA/fitzpatrick17k/fitzpatrick17k.csv"
    )
    milk = _photographs(root / "DATA/milk10k/images", MILK, rng).rename(
        columns={"image": "isic_id", "label": "diagnosis_full"}
    )
    for table in ("Metadata", "Supplement"):
        milk.assign(
            lesion_id=milk.index, image_type="dermoscopic", age_approx=milk["age"], site="back"
        ).to_csv(root / f"DATA/milk10k/MILK10k_Training_{table}.csv")
    shutil.copytree(ROOT / "benchmarks", root / "benchmarks", ignore=shutil.ignore_patterns("*.py*"))
    clinic = _photographs(root / "clinic/photos", CLINIC, rng)
    clinic = clinic.assign(image="photos/" + clinic["image"] + ".jpg", patient=clinic.index)
    clinic.to_excel(root / "clinic/labels.xlsx", index=False)
    for label, rows in clinic.groupby("label"):
        for folder, image in zip(["new_images", *[f"examples/{label}"] * 3], rows["image"], strict=False):
            (root / folder).mkdir(parents=True, exist_ok=True)
            shutil.copy(root / "clinic" / image, root / folder)
    (root / "more/wart").mkdir(parents=True)
    shutil.copy(root / "clinic" / clinic["image"].iloc[-1], root / "more/wart")
    return root


@pytest.fixture
def follow(files, metaderm, monkeypatch, offline_siglip):
    """Runs a text's examples, with short trainings and small random networks in place of pretrained ones."""
    shutil.copytree(files, ".", dirs_exist_ok=True)
    monkeypatch.setenv("METADERM_DATA", str(Path("DATA").absolute()))
    create = timm.create_model

    def shrunk(component, **values):
        return dataclasses.replace(
            component, **values | {k: min(values[k], AT_MOST[k]) for k in values.keys() & AT_MOST}
        )

    def untrained(name, pretrained=False, img_size=None, **options):
        return create(name if "features_only" in options else "test_convnext", **options)

    monkeypatch.setattr("metaderm.config.settings.replace", shrunk)
    monkeypatch.setattr(timm, "create_model", untrained)

    def follow(text):
        namespace = {"__name__": __name__}
        for step in STEP.finditer(text):
            if step["code"] and text[step.end() :].lstrip().startswith("Saved as `mine.py`"):
                Path("mine.py").write_text(step["code"])
            elif step["code"]:
                exec(step["code"], namespace)
            else:
                words = shlex.split(step["command"].replace("\\\n", " "), comments=True)
                records = map(str, Path("runs/records").glob("demo-protonet*"))
                words = [next(records) if word.endswith("RECORD.json") else word for word in words]
                outcome = metaderm(*words, *["--help"] * bool(ELSEWHERE.search(step["command"])))
                assert isinstance(outcome, str) and not outcome.startswith("Error"), (words, outcome)

    return follow


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != METHOD_TUTORIAL and STEP.search(page.read_text("utf-8"))],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_a_pages_examples_run(follow, page):
    follow(page.read_text("utf-8"))


def test_the_method_tutorial_runs_and_its_short_trained_module_ends_in_a_table(follow):
    text = METHOD_TUTORIAL.read_text("utf-8")
    (example,) = [step for step in STEP.finditer(text) if "ModuleLearner" in (step["code"] or "")]
    assert example["code"].count("\n") < 50 and not re.search(r"(from|import) metaderm\.", example["code"])
    follow(text)
    table = " ".join(Path("weightnet.tex").read_text("utf-8").split())
    assert "WeightNet (ours)" in table and "chosen among 2 settings" in table


@pytest.mark.parametrize(
    ("words", "command"), list(commands()), ids=lambda case: " ".join(case) if isinstance(case, tuple) else ""
)
def test_each_help_has_an_example_with_real_options(metaderm, words, command):
    examples = " ".join(command.help.partition("Example: ")[2].split()).split("; ")
    assert examples[-1].startswith(" ".join(["metaderm", *words]))
    for example in examples:
        assert "Usage:" in metaderm(*shlex.split(example)[1:], "--help")
