"""Times metaderm against learn2learn with e2cnn, and against easyfsl, on the CPU.

    python benchmarks/peers.py [--data DATA/isic2018] [--jobs step-standard,score] [--json]

The peers get an environment of their own, which shares this one's torch so that both sides use the same
kernels. Building learn2learn needs a C compiler. All jobs take about 25 minutes on two cores,
or 16 with --rounds 1.
"""

import argparse
import json
import os
import site
import subprocess
import sys
import tarfile
import tempfile
import venv
from pathlib import Path

from platformdirs import user_cache_path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ["cython", "setuptools>=68", "wheel", "gym", "cvxpy", "requests"]
PEERS = ["qpth", "easyfsl==1.5.0"]  # without their dependencies, which would replace numpy


def build_environment(folder: Path) -> Path:
    python = folder / "bin" / "python"
    if (folder / "ready").exists():
        return python
    print(f"Building the peers in {folder}", file=sys.stderr)
    venv.create(folder, with_pip=True, clear=True, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "shared.pth").write_text("\n".join(site.getsitepackages()))

    def call(*words: object, where: Path = folder) -> None:
        subprocess.run([python, "-m", *map(str, words)], cwd=where, check=True, stdout=sys.stderr)

    call("pip", "install", "-q", *TOOLS)
    call("pip", "install", "-q", "--no-deps", *PEERS)
    with tempfile.TemporaryDirectory() as name:
        call(
            "pip",
            "download",
            "-q",
            "--no-deps",
            "--no-build-isolation",
            "learn2learn==0.2.0",
            where=Path(name),
        )
        with tarfile.open(next(Path(name).glob("*.tar.gz"))) as archive:
            archive.extractall(name, filter="data")
        source = Path(name, "learn2learn-0.2.0")
        call("cython", "-3", *source.glob("learn2learn/data/*.pyx"))  # its generated C predates Python 3.11
        call("pip", "install", "-q", "--no-deps", "--no-build-isolation", source)
    (folder / "ready").touch()
    return python


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--data", default="", help="ISIC 2018. Without it, generated images give timings only."
    )
    parser.add_argument("--jobs", default="", help="a comma list; all by default")
    parser.add_argument("--rounds", type=int, default=3, help="of each job but to-accuracy, which has 3")
    parser.add_argument(
        "--validation", action="store_true", help="--data is MILK10k, and its validation classes are tested"
    )
    parser.add_argument("--json", action="store_true", help="print one object from each job to its ratio")
    parser.add_argument(
        "--tiny", action="store_true", help="only check that the jobs run; the figures mean nothing"
    )
    parser.add_argument("--environment", type=Path, default=user_cache_path("metaderm-peers"))
    arguments = parser.parse_args()
    python = build_environment(arguments.environment.absolute())
    command = [python, "-m", "benchmarks.speed.peers.main", json.dumps(vars(arguments), default=str)]
    sys.exit(subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}).returncode)


if __name__ == "__main__":
    main()
