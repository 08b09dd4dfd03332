"""Start-up times, and how `metaderm bench` grows with ten times the episodes and ten times the images.

    python benchmarks/scaling.py

The images are generated and 64 px, so that decoding hides nothing. It needs a Unix system.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from measure import run_command

from metaderm.reports.tables import aligned


def write_images(path: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    labels = rng.choice(9, (count, 1), p=np.arange(9, 0, -1) / 45)
    arrays = {"images": rng.integers(256, size=(count, 64, 64, 3), dtype=np.uint8), "labels": labels}
    parts = zip(("train", "val", "test"), np.array_split(np.arange(count), 3), strict=True)
    np.savez(
        path, **{f"{part}_{name}": array[rows] for part, rows in parts for name, array in arrays.items()}
    )


def main() -> None:
    rows = [["command", "seconds", "peak GB"]]

    def measure(name: str, *words: object) -> None:
        _, seconds, gigabytes = run_command(*words)
        rows.append([name, f"{seconds:.2f}", f"{gigabytes:.2f}"])

    measure("--help", "--help")
    for images, episodes in ((3000, 5000), (3000, 50_000), (30_000, 5000)):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["METADERM_CACHE"] = scratch
            write_images(Path(scratch, "images.npz"), images)
            words = [
                "bench",
                "--dataset",
                "medmnist",
                "--data",
                Path(scratch, "images.npz"),
                "--out",
                scratch,
            ]
            words += ["--learner", "protonet", "--shots", 5, "--set", "steps=20", "--episodes", episodes]
            measure(f"bench, {images:,} images, {episodes:,} episodes", *words)
    print(aligned(rows))


if __name__ == "__main__":
    main()
