"""Writes this folder's files. It was run with commit c75cc9b, the last to write format 1, on the path.

python tests/format1/write.py
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

import metaderm

FOLDER = Path(__file__).absolute().parent
TINY = {"size": 16, "filters": [2, 3], "steps": 3}
RUNS = {
    "protonet": {"learner": "protonet", "backbone": "p4m"},
    "reptile": {"learner": "reptile", "backbone": "p4m", "settings": {"adapt_lr": 0.05}},
    "finetune": {"learner": "finetune", "backbone": "c8", "settings": {"adapt_lr": 0.05}},
    "paper": {"learner": "reptile", "backbone": "plain", "preset": "paper", "settings": {"adapt_steps": 3}},
}


def write_images(folder):
    """Twelve images of each of five classes. Returns the files by class."""
    from PIL import Image

    files = {}
    for label, name in enumerate("abcde"):
        (folder / name).mkdir(parents=True)
        files[name] = [folder / name / f"{name}{'x' * number}.png" for number in range(12)]
        for number, file in enumerate(files[name]):
            waves = np.sin((0.5 + 0.4 * label) * np.arange(16) + number)[:, None, None]
            ripples = np.cos(np.arange(48).reshape(16, 3) * (1 + number))
            Image.fromarray((128 + 60 * waves + 40 * ripples).astype(np.uint8)).save(file)
    return files


def fitted(model, files):
    return metaderm.Classifier(model).fit(files["d"][:3] + files["e"][:3], [*"dddeee"])


def queries(files):
    return files["d"][3:6] + files["e"][3:6]


if __name__ == "__main__":
    scratch, expected = Path(), {}
    os.chdir(tempfile.mkdtemp())  # a saved classifier holds its images' paths
    files = write_images(scratch / "images")
    for name, run in RUNS.items():
        options = run | {"settings": TINY | run.get("settings", {}), "shots": 2, "episodes": 4}
        out = scratch / name
        record, _ = metaderm.bench("custom", scratch / "images", copies="ignore", out=out, **options)
        shutil.copy(next(out.glob(f"records/*{record.key[:12]}.json")), FOLDER / f"{name}.json")
        model = shutil.copy(
            out / "models" / f"{record.models[0]}.safetensors", FOLDER / f"{name}.safetensors"
        )
        fitted(model, files).save(FOLDER / f"{name}-classifier.safetensors")
        expected[name] = fitted(model, files).predict_proba(queries(files)).tolist()
    out = scratch / "taxonomy"
    study = metaderm.train_taxonomy(
        "custom", scratch / "images", copies="ignore", preset="quick", folds=2, settings=TINY, out=out
    )
    model = shutil.copy(out / "models" / f"{study.models[0]}.safetensors", FOLDER / "taxonomy.safetensors")
    expected["taxonomy"] = metaderm.Classifier(model).predict_proba(queries(files)).tolist()
    (FOLDER / "probabilities.json").write_text(json.dumps(expected))
