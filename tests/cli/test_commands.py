import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

TINY = ["--shots", "1", "--episodes", "4", "--set", "size=16", "--set", "filters=[2]", "--set", "steps=2"]
SECRET = "Zyxwv"


@pytest.fixture
def clinic():
    """A table of photographs in which the folder, the files and the patients all bear a planted name."""
    rng, rows = np.random.default_rng(0), []
    Path(SECRET).mkdir()
    for label, count in {"acne": 9, "wart": 8, "cyst": 7, "=rare": 5, "NA": 4}.items():
        for _ in range(count):
            rows.append((f"{SECRET}_{len(rows)}.png", label, f"{SECRET}-{len(rows)}", "arm"))
            Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(
                Path(SECRET, rows[-1][0])
            )
    pd.DataFrame(rows, columns=["image", "label", "patient", "site"]).to_csv(
        f"{SECRET}/{SECRET}.csv", index=False
    )
    return f"{SECRET}/{SECRET}.csv"


def test_bench_prints_json_and_labels_the_demo(metaderm):
    results = json.loads(metaderm("bench", "--dataset", "demo", "--json", "--seed", "0,1", *TINY))
    assert [result["learner"] for result in results[::2]] == [
        "reptile",
        "protonet",
        "finetune",
        "color",
        "untrained",
    ]
    needed = {
        "dataset",
        "protocol",
        "learner",
        "backbone",
        "ways",
        "shots",
        "seed",
        "episodes",
        "accuracy",
        "auc",
    }
    assert all(needed <= result.keys() and result["caveats"] == ["synthetic"] for result in results)
    assert "demo (synthetic)" in metaderm("bench", "--dataset", "demo", *TINY)


def test_a_recorded_command_gives_its_record(metaderm):
    import shlex

    words = ["--dataset", "demo", "--learner", "finetune", "--protocol", "imagewise", "--ways", "3", *TINY]
    for result in json.loads(metaderm("bench", *words, "--set", "finetune.adapt_lr=0.01", "--json")):
        again = json.loads(metaderm(*shlex.split(result["command"])[1:], "--json", "--out", "again"))[0]
        assert (again["key"], again["accuracy"]) == (result["key"], result["accuracy"])


def test_exported_episodes_are_those_that_bench_uses(metaderm):
    (result,) = json.loads(metaderm("bench", "--dataset", "demo", "--learner", "color", "--json", *TINY[:4]))
    metaderm("episodes", "--dataset", "demo", "--out", "episodes.csv", *TINY[:4])
    exported = pd.read_csv("episodes.csv")
    assert list(exported) == ["episode", "role", "image", "label", "group"]
    assert exported.equals(pd.read_csv(f"runs/episodes/{result['listing']}.csv.gz"))


def test_records_and_tables_hold_no_file_names_or_patients(metaderm, clinic):
    words = ["--dataset", "custom", "--data", str(Path(clinic).absolute()), "--where", f"patient!={SECRET}-0"]
    shown = metaderm(
        "bench", *words, "--image-root", SECRET, "--learner", "protonet", "--out", f"{SECRET}_out", *TINY
    )
    records = [file.name + file.read_text() for file in Path(f"{SECRET}_out/records").glob("*.json")]
    assert len(records) == 3
    assert "protonet" in shown
    assert all(SECRET.lower() not in text.lower() for text in [shown, *records])


def test_predict_in_each_format(metaderm, clinic):
    metaderm("bench", "--dataset", "demo", "--learner", "protonet", *TINY)
    image = f"{SECRET}/{SECRET}_0.png"
    assert "not a diagnosis" in metaderm(
        "predict", "--model", "runs", "--support", clinic, "--save", "c.safetensors", image
    )
    (result,) = json.loads(metaderm("predict", "--model", "c.safetensors", "--json", image))
    assert set(result["probabilities"]) == {"acne", "wart", "cyst", "=rare", "NA"}
    assert result["label"] == max(result["probabilities"], key=result["probabilities"].get)
    table = metaderm("predict", "--model", "c.safetensors", "--format", "csv", SECRET)
    assert len(table.splitlines()) == 34
    assert ",=rare" not in table


def test_a_missing_dataset_says_where_to_get_and_put_it(metaderm):
    message = metaderm("bench", "--dataset", "sd198", "--ways", "4", "--shots", "5")
    assert all(text in message for text in ("Error:", "xiaopingwu.cn", "sd198"))
    assert not Path("runs").exists()


def test_list_and_cache(metaderm):
    listed = metaderm("list")
    assert all(name in listed for name in ("isic2018", "reptile", "p4m", "mahajan2020", "quick"))
    metaderm("data", "check", "--dataset", "demo", "--json")
    before = metaderm("cache")
    assert metaderm("cache", "--clear") == f"Cleared {before}"
    assert before.count(" 0.0 MB") < metaderm("cache").count(" 0.0 MB") == before.count(" MB")


def imports(*words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "metaderm", *words], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_and_a_repeat_import_nothing_heavy(metaderm):
    assert not imports("bench", "--help") & {"numpy", "pandas", "torch"}
    assert "torch" not in imports("episodes", "--dataset", "demo", "--out", "episodes.csv")
    metaderm("bench", "--dataset", "demo", "--learner", "protonet", *TINY)
    assert not imports("bench", "--dataset", "demo", "--learner", "protonet", *TINY) & {"timm", "sklearn"}


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_resumes_to_the_same_numbers(metaderm, stop):
    words = ["bench", "--dataset", "demo", "--learner", "protonet", "--json", *TINY, "--set", "steps=150"]
    hurried = (
        "import signal; signal.signal(2, signal.default_int_handler); "  # a background job ignores SIGINT
        "from metaderm.training import loop; loop.CHECKPOINT_SECONDS = 0; import metaderm.__main__"
    )
    with subprocess.Popen(
        [sys.executable, "-c", hurried, *words], stderr=subprocess.PIPE, text=True
    ) as child:
        while child.poll() is None and not any(Path("runs").glob("models/training/*.checkpoint")):
            time.sleep(0.01)
        child.send_signal(stop)
        assert "Traceback" not in child.communicate()[1]
    assert any(Path("runs").glob("models/training/*.checkpoint"))
    resumed, whole = (json.loads(metaderm(*words, "--out", out))[0] for out in ("runs", "whole"))
    assert (resumed["auc"], resumed["calibration_error"]) == (whole["auc"], whole["calibration_error"])
