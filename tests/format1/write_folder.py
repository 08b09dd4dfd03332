"""Writes the folder `out`. It was run with commit c75cc9b, the last to write format 1, on the path.

python tests/format1/write_folder.py
"""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import metaderm

FOLDER = Path(__file__).absolute().parent
TINY = {"size": 16, "filters": [2], "steps": 2}
DATA = {"copies": "ignore", "tail": "d,e", "where": "label=a|b|c|d|e"}
SUITE = "episodes --dataset custom --data images --copies ignore --tail d,e --shots 2 --episodes 3"


def masked():
    pixels = np.random.default_rng(0).integers(80, 200, (20, 16, 16, 3), dtype=np.uint8)
    masks = np.zeros((20, 16, 16), np.uint8)
    masks[:, 4:12, 4:12] = 255
    return metaderm.Dataset.from_arrays(pixels, list("abcd") * 5, masks=masks, tail="c,d")


if __name__ == "__main__":
    os.chdir(tempfile.mkdtemp())
    files = runpy.run_path(str(FOLDER / "write.py"))["write_images"](Path("images"))
    common = {"dataset": "custom", "data": "images", **DATA}
    subprocess.run([sys.executable, "-m", "metaderm", *SUITE.split(), "--out", "suite.csv"], check=True)
    metaderm.bench(
        **common, learner="protonet", backbone="plain", shots=1, with_head=True, episodes=3, settings=TINY,
        out="out/few-shot",
    )  # fmt: skip
    metaderm.audit_robustness(
        "out/few-shot", data="images", where=DATA["where"], perturbation="blur", out="out/audit"
    )
    metaderm.train_checklist(**common, preset="quick", settings={"steps": 2, "size": 32}, out="out/checklist")
    tiny = {"steps": 1, "size": 16, "decoder": [2], "encoder": "test_resnet", "duplicates": "none"}
    metaderm.train_segmenter(masked(), preset="quick", settings=tiny, out="segmenter")
    expected = metaderm.Classifier("out/checklist").classify(files["d"][0])[0]
    Path("out/checklist.json").write_text(json.dumps([expected.probabilities, expected.distance]))
    shutil.copy("suite.csv", "out")
    shutil.copytree("segmenter/studies", "out/segmenter/studies")  # its model is too large to keep
    shutil.copytree("out", FOLDER / "out", ignore=shutil.ignore_patterns(".locks", "training", "unfinished"))
