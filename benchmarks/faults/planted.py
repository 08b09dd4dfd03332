"""Plants each fault in a copy of the source, and checks that a test fails.

python benchmarks/faults/planted.py [NAME...]
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The file, its right text, the wrong one, and the tests that should notice.
FAULTS = {
    "support among the queries": (
        "episodes/sampler.py",
        "        complete = (support >= 0)",
        "        query[-1] = support[0]\n        complete = (support >= 0)",
        "episodes",
    ),
    "a tail image in training": (
        "runs/plan.py",
        "job.dataset, f.train,",
        "job.dataset, __import__('numpy').union1d(f.train, f.test[:1]),",
        "runs/test_bench.py",
    ),
    "batch statistics from queries": (
        "learners/adaptive.py",
        "        network.eval()\n        return state",
        "        return state",
        "learners/test_adaptation.py",
    ),
    "a reversed Reptile step": (
        "learners/reptile.py",
        "(weight - state[name][0])",
        "(state[name][0] - weight)",
        "learners/test_adaptation.py",
    ),
    "a wrong filter rotation": (
        "backbones/gconv.py",
        "(moved[element].reshape(9, 1)",
        "(moved[element ^ 2 if element == 1 else element].reshape(9, 1)",
        "backbones",
    ),
    "a model's key without lr": (
        "learners/method.py",
        "code, keyed(recipe),",
        "code, keyed(replace(recipe, lr=1)),",
        "runs/test_bench.py",
    ),
    "an embedding's key without the view": (
        "backbones/embed.py",
        "content_key(kind, encoder.key",
        "content_key(kind == 'maps', encoder.key",
        "runs/test_backbone_kinds.py",
    ),
    "a taxonomy model's key without its recipe": (
        "studies/taxonomy/train.py",
        "recipe.revision, keyed(recipe),",
        "recipe.revision,",
        "models/test_taxonomy.py",
    ),
}


def first_failure(folder, tests):
    command = [sys.executable, "-m", "pytest", "-qx", "-n0", "--tb=no", tests]
    environment = os.environ | {"PYTHONPATH": str(folder)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return next((line.split()[1] for line in done.stdout.splitlines() if line.startswith("FAILED")), None)


def failing_test(file, right, wrong, tests):
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("metaderm", "tests"):
            shutil.copytree(ROOT / name, Path(scratch, name))
        shutil.copy(ROOT / "pyproject.toml", scratch)
        source = Path(scratch, "metaderm", file)
        if source.read_text().count(right) != 1:
            sys.exit(f"{file} has changed: plant this fault anew.")
        source.write_text(source.read_text().replace(right, wrong))
        found = first_failure(scratch, f"tests/{tests}")
    if found and first_failure(ROOT, found):
        sys.exit(f"{found} fails without the fault too.")
    return found


if __name__ == "__main__":
    missed = 0
    for name in sys.argv[1:] or FAULTS:
        found = failing_test(*FAULTS[name])
        missed += not found
        print(f"{name}: {found or 'NO TEST FAILS'}", flush=True)
    sys.exit(missed)
