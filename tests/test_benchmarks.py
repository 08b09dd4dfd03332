"""Every script in benchmarks/ runs, at a tiny size on generated data. Its figures then mean nothing.

To add a script, add a line to RUNS. In a command, {data} is the folder of generated datasets, which is also
$METADERM_DATA, and {runs} holds models trained on its ISIC 2018.
"""

import contextlib
import io
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image

import metaderm
from metaderm.config.settings import single
from metaderm.models.checklist.seven_point import CRITERIA

FOLDER = Path(__file__).parents[1] / "benchmarks"
TINY = "--set size=16 --set steps=2"
ISIC, FITZPATRICK, ARRAYS = "{data}/isic2018", "{data}/fitzpatrick17k", "{data}/arrays.npz"
FEW_SHOT = "{runs}/few-shot"
# A command, a pattern that its output must hold, and any further fixtures that it needs.
RUNS = [
    (f"accuracy/ablate_best.py {ISIC} --set size=32 --set episodes=4", r"on the head +\d"),
    (
        "accuracy/candidates.py --datasets isic2018 --shots 5 --episodes 2 --set size=32",
        r"reference +3 +5 +\d",
    ),
    ("accuracy/checklist.py speed --sizes 16 --repeats 1", r"gating weights: \d+ ms"),
    ("accuracy/checklist.py rule {data}/tables/derm7pt/release_v0/meta/meta.csv", "on 2 of 2 rows"),
    (f"accuracy/checklist.py gates --seeds 0 1 --classes 2 3 --images 40 {TINY}", r"all \| \d+ \| \d+"),
    (f"speed/commands.py --images 150 --classes 4 --scales 1 {TINY}", r"explain +\d", "in_one_process"),
    (f"accuracy/confounds.py {ISIC} --set size=32 --set episodes=9", r"vienna +DF, VASC"),
    (f"accuracy/loaders.py {ISIC} open_clip:clip=local-dir:clip", r"clip +1.0000 +\S+ +1.0000", "clip_here"),
    ("accuracy/coverage.py --trials 1", r"Derm7pt-like +5 +\d"),
    (f"accuracy/duplicates.py {ISIC} {{data}}/pairs.csv", '"known_pairs": 1'),
    (f"accuracy/fine_classes.py {TINY}", r"balanced accuracy +\d"),
    ("accuracy/flaws.py {runs}/paper --episodes 2 --lesion-episodes 4", "query-batch statistics"),
    (
        f"accuracy/from_scratch.py --datasets isic2018 --seeds 0 1 {TINY} --set filters=[2] --set episodes=4",
        r"all three +[-+]\d",
    ),
    ("speed/generate_copies.py {data}/tables copies", "pad-ufes-20: 2 images"),
    (
        f"speed/gpu.py --device cpu --data {ARRAYS} --seconds 0 {TINY} --set filters=[2] --set adapt_steps=1",
        r"(?s)finetune +\de.*adapt-paper +\d",
    ),
    ("faults/kills.py --kills 1", "1 kills, all resumed"),
    (
        "speed/large_dataset.py --images 40 --classes 4",
        "400 images: .* 196 groups, truly 196",
        "in_one_process",
    ),
    ("speed/measure.py --version", r"metaderm \S+\n[\d.]+ s, [\d.]+ GB"),
    (
        f"accuracy/omniglot.py {{data}}/characters.npz --episodes 1 {TINY} --set filters=[2]",
        r"random weights +\d",
    ),
    (
        f"accuracy/ood.py flags {ARRAYS} {FEW_SHOT} {{runs}}/tree --draws 2",
        r"(?s)2-way 1-shot +\d.*mean over classes",
    ),
    (f"accuracy/ood.py threshold {ARRAYS} {FEW_SHOT}", r"to a head image +\d"),
    (f"accuracy/ood.py speed {FEW_SHOT}", r"scan +[\d.]+ ms"),
    ("peers.py --help", "--tiny"),  # .ci/run runs its jobs, which need the peers installed
    ("faults/planted.py 'support among the queries'", "queries: tests/episodes/"),
    (f"accuracy/pneumonia.py {ARRAYS} --steps 1 --networks 2", "blur, three times"),
    ("accuracy/skin_tone.py gap --trials 2", "2 trials"),
    (
        f"faults/slurm.py . {TINY} --set episodic.steps=4 --set supervised.steps=2 --set episodes=4",
        "5 of 6",
        "slurm",
    ),
    ("accuracy/taxonomy_settings.py steps=1", r"\d steps=1"),
]
SEPARATE = {"faults/kills.py"}  # it forks, which is not safe after torch has run here
HELPERS = "speed/peers"  # what peers.py runs, in the peers' environment


def write_images(folder, names, rng):
    folder.mkdir(parents=True)
    for name in names:
        noise = rng.integers(100, size=(12, 12, 3), dtype=np.uint8) + np.uint8([140, 90, 70])
        Image.fromarray(noise).resize((48, 48)).save(folder / f"{name}.jpg")


def write_table(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(columns).to_csv(path, index=False)


def write_arrays(path, labels, rng):
    arrays = {f"{part}_labels": values for part, values in labels.items()}
    for part, values in labels.items():
        arrays[f"{part}_images"] = rng.integers(256, size=(len(values), 16, 16), dtype=np.uint8)
    np.savez(path, **arrays)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Noise in the layouts of the real datasets."""
    root, rng = tmp_path_factory.mktemp("generated"), np.random.default_rng(0)
    labels = np.repeat(["nv", "mel", "bkl", "bcc", "akiec", "vasc", "df"], [10] * 4 + [20] * 3)
    ids = [f"ISIC_{number:07}" for number in range(len(labels))]
    write_images(root / "isic2018/HAM10000_images_part_1", ids, rng)
    sources = np.where(labels == "akiec", "rosendahl", "vienna")
    write_table(
        root / "isic2018/HAM10000_metadata.csv", image_id=ids, lesion_id=ids, dx=labels, dataset=sources
    )
    write_table(root / "pairs.csv", from_img=ids[:1], to_img=ids[1:2])

    parents = np.repeat(["benign dermal", "malignant melanoma", "inflammatory"] * 2, [10] * 4 + [6] * 2)
    names, labels = [f"{number:032x}" for number in range(52)], np.repeat(list("abcdef"), [10] * 4 + [6] * 2)
    write_images(root / "fitzpatrick17k/images", names, rng)
    write_table(
        root / "fitzpatrick17k/fitzpatrick17k.csv", md5hash=names, label=labels,
        nine_partition_label=parents, fitzpatrick_scale=rng.integers(1, 7, 52),
    )  # fmt: skip

    write_arrays(root / "arrays.npz", dict.fromkeys(["train", "val", "test"], np.arange(12) % 2), rng)
    characters = {"train": np.arange(2).repeat(12), "test": np.arange(2, 7).repeat(7)}
    write_arrays(root / "characters.npz", characters, rng)

    write_table(
        root / "tables/derm7pt/release_v0/meta/meta.csv", diagnosis=["clark nevus", "melanoma"],
        clinic=["a/1.jpg", "a/2.jpg"], derm=["a/3.jpg", "a/4.jpg"], seven_point_score=[0, 2],
        **dict.fromkeys(CRITERIA, "absent") | {"blue_whitish_veil": ["absent", "present"]},
    )  # fmt: skip
    write_table(root / "tables/pad_ufes_20/metadata.csv", img_id=["1.png", "2.png"], patient_id=[1, 2])
    (root / "tables/sd198").mkdir()
    (root / "tables/sd198/images.txt").write_text("1 Acne/040120VB.jpg\n")
    return root


@pytest.fixture(scope="module")
def runs(data):
    settings = single(["size=16", "steps=2", "filters=[2]"])
    options = {"data": data / "isic2018", "settings": settings}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("METADERM_DATA", str(data))
        patch.setenv("METADERM_CACHE", str(data / "cache"))
        few = {"dataset": "isic2018", "episodes": 2, **options}
        metaderm.bench(learner="protonet", shots=1, out=data / "runs/few-shot", **few)
        metaderm.bench(
            learner="protonet-paper,reptile-paper", protocol="mahajan2020", out=data / "runs/paper", **few
        )
        metaderm.train_taxonomy("isic2018", preset="quick", folds=2, out=data / "runs/tree", **options)
    return data / "runs"


@pytest.fixture
def tiny_hub(monkeypatch, offline_siglip):
    """Every pretrained network is a tiny one with random weights."""
    create = timm.create_model

    def tiny(name, **options):
        if options.get("features_only"):  # the segmenter's encoder, whose stages must be the real ones
            return create(name, **options | {"pretrained": False})
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            return create("test_resnet", channels=(8, 8, 8, 8), stem_width=4, num_classes=0)

    monkeypatch.setattr(timm, "create_model", tiny)


def run_here(*words):
    """What `python WORDS` would print."""
    arguments, output = list(map(str, words)), io.StringIO()
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(output):
        patch.setattr(sys, "argv", arguments[arguments[0] == "-m" :])
        try:
            if arguments[0] == "-c":
                exec(arguments[1], {})
            else:
                (runpy.run_module if arguments[0] == "-m" else runpy.run_path)(
                    sys.argv[0], run_name="__main__"
                )
        except SystemExit as exit:
            assert not exit.code, output.getvalue()
    return output.getvalue()


@pytest.fixture
def in_one_process(monkeypatch):
    """Scripts that time commands would spend this test on importing torch."""
    monkeypatch.syspath_prepend(FOLDER / "speed")
    monkeypatch.setattr("measure.run_python", lambda *words: (run_here(*words), 1.0, 1.0))


@pytest.fixture
def clip_here(clip):
    Path("clip").symlink_to(clip)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    pytest.importorskip("submitit")
    sbatch = shlex.join([sys.executable, str(Path(__file__).with_name("fake_sbatch.py"))])
    commands = {
        "sbatch": f'exec {sbatch} "$@"',
        "srun": "exit 1",  # submitit only looks for it
        "squeue": 'ls "$FAKE_QUEUE/jobs"',
        "scancel": 'cd "$FAKE_QUEUE"; while [ -e "jobs/$2" ] && [ ! -e "waiting-$2" ]; do sleep 0.1; done; '
        'kill -s "${1#--signal=}" "$(cat "jobs/$2")"',
        "scontrol": 'touch "$FAKE_QUEUE/$1-$2"',
    }
    for name, line in commands.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "jobs").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("FAKE_QUEUE", str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("metaderm.runs.executors.cluster.POLL_SECONDS", 0.2)


def test_every_script_has_a_run():
    files = [path.relative_to(FOLDER) for path in FOLDER.rglob("*.py")]
    scripts = {file.as_posix() for file in files if not file.is_relative_to(HELPERS)}
    assert scripts == {command.split()[0] for command, *_ in RUNS}


@pytest.mark.skipif(sys.platform == "win32", reason="several scripts need a Unix system")
@pytest.mark.parametrize("run", RUNS, ids=lambda run: re.split(r" [-{.']", run[0])[0])
def test_a_script_runs(run, data, tiny_hub, request, monkeypatch):
    command, pattern, *fixtures = run
    places = {"data": data, "runs": request.getfixturevalue("runs") if "{runs}" in command else ""}
    script, *words = (word.format(**places) for word in shlex.split(command))
    for name in fixtures:
        request.getfixturevalue(name)
    monkeypatch.setenv("METADERM_DATA", str(data))
    monkeypatch.setenv("METADERM_CACHE", str(data / "cache"))
    monkeypatch.syspath_prepend((FOLDER / script).parent)
    if script in SEPARATE:
        output = subprocess.check_output([sys.executable, FOLDER / script, *words], text=True)
    else:
        output = run_here(FOLDER / script, *words)
    assert re.search(pattern, output), output


def test_every_planted_fault_still_fits_the_source():
    for name, (file, right, *_) in runpy.run_path(str(FOLDER / "faults/planted.py"))["FAULTS"].items():
        assert (FOLDER.parent / "metaderm" / file).read_text().count(right) == 1, name
