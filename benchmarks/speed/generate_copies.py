"""Write SD-198, Derm7pt and PAD-UFES-20 at full scale, as noise under their real file names.

    python benchmarks/speed/generate_copies.py TABLES OUT

TABLES holds the datasets' own tables: sd198/images.txt, derm7pt/release_v0/meta/*.csv and
pad_ufes_20/metadata.csv. The copies exercise the loaders. Accuracy on them is no result: it must be chance.
"""

import argparse
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from metaderm.data.tables.files import read_table

Files = dict[Path, tuple[int, int]]  # width and height
GRAIN = 16  # pixels; finer noise would vanish when an image is reduced


def sd198(tables: Path, out: Path) -> Files:
    root = shutil.copytree(tables, out / "sd-198", copy_function=shutil.copyfile, dirs_exist_ok=True)
    names = [line.split(" ", 1)[1] for line in (tables / "images.txt").read_text().splitlines()]
    # Sizes must not follow the names: the class could then be read from the grain.
    large = np.random.default_rng(0).random(len(names)) < 0.67
    return {
        root / "images" / name: (1640, 1130) if big else (260, 448)
        for name, big in zip(names, large, strict=True)
    }


def derm7pt(tables: Path, out: Path) -> Files:
    root = shutil.copytree(
        tables / "release_v0", out / "release_v0", copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    meta = read_table(root / "meta" / "meta.csv")
    names = sorted({*meta["clinic"], *meta["derm"]})
    return {root / "images" / name.replace("FCl/", "FCL/"): (768, 512) for name in names}  # as on disk


def pad_ufes_20(tables: Path, out: Path) -> Files:
    out.mkdir(parents=True, exist_ok=True)
    names = read_table(shutil.copyfile(tables / "metadata.csv", out / "metadata.csv"))["img_id"]
    return {out / f"imgs_part_{row % 3 + 1}" / name: (640, 640) for row, name in enumerate(names)}


def write_noise(path: Path, size: tuple[int, int], seed: tuple[int, int]) -> None:
    width, height = size
    noise = np.random.default_rng(seed).integers(0, 256, (height // GRAIN, width // GRAIN, 3), np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noise).resize(size, Image.Resampling.NEAREST).save(path, quality=80, compress_level=1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    sources = [
        ("sd198", "sd198", sd198),
        ("derm7pt", "derm7pt", derm7pt),
        ("pad-ufes-20", "pad_ufes_20", pad_ufes_20),
    ]
    for number, (name, folder, plan) in enumerate(sources):
        files = plan(arguments.tables / folder, arguments.out / name)
        for copied in (arguments.out / name).glob("**/"):
            copied.chmod(0o755)  # the tables' folder may be read-only
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(write_noise, files, files.values(), [(number, row) for row in range(len(files))]))
        print(f"{arguments.out / name}: {len(files):,} images")


if __name__ == "__main__":
    main()
