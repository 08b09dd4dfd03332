"""Time and peak memory of `metaderm data check` on a custom dataset, and on one ten times as large.

    python benchmarks/speed/large_dataset.py [--images 10000] [--json]

Each run starts from an empty cache, so it reads the table, hashes, decodes and caches every image, and
finds the copies. The images are small, so that decoding does not hide work that grows faster than the data.
It needs about 3 GB of temporary space, and a Unix system.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import numpy as np
from measure import run_command
from PIL import Image

SIZE = (96, 72)
CLASSES = 30
COPY_EVERY = 100
_Y, _X = np.mgrid[-1 : 1 : SIZE[1] * 1j, -1 : 1 : SIZE[0] * 1j]
# All images share a dark centre, as dermoscopic ones do. That is what crowds a hash's buckets.
_LESION = (190 - 80 * np.exp(-3 * (_X**2 + _Y**2))).astype(np.float32)


def photograph(seed: int) -> Image.Image:
    generator, grey = np.random.default_rng(seed), _LESION
    for cells, strength in ((7, 12), (22, 6)):
        noise = Image.fromarray(strength * generator.standard_normal((cells, cells), np.float32))
        grey = grey + np.asarray(noise.resize(SIZE, Image.Resampling.BICUBIC))
    return Image.fromarray((grey[..., None] * np.float32([1.1, 0.85, 0.75])).clip(0, 255).astype(np.uint8))


def write_dataset(folder: Path, count: int, classes: int) -> None:
    """Two images to a patient. One image in COPY_EVERY is a turned copy of another patient's."""
    shares = 1 / np.arange(1, classes + 1)
    labels = np.random.default_rng(0).choice(classes, count, p=shares / shares.sum())
    lines = ["image,label,patient_id,age"]
    for number in range(count):
        copied = number % COPY_EVERY == COPY_EVERY - 1
        source = number - 10 * copied
        image, path = photograph(source), folder / f"{number // 1000:03d}" / f"{number:06d}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        (image.transpose(Image.Transpose.ROTATE_90) if copied else image).save(path, quality=80)
        lines.append(f"{path.stem},class {labels[source // 2]},P{number // 2},{20 + number // 2 % 60}")
    (folder / "labels.csv").write_text("\n".join(lines))


def check(folder: Path, cache: Path) -> dict[str, float]:
    os.environ["METADERM_CACHE"] = str(cache)
    output, seconds, gigabytes = run_command(
        "data", "check", "--dataset", "custom", "--json", "--data", folder
    )
    report = json.loads(output)
    return {
        "images": report["images"],
        "groups": report["groups"],
        "seconds": round(seconds, 1),
        "peak_gb": round(gigabytes, 2),
    }


def measure(count: int, classes: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        data, cache = Path(scratch, "data"), Path(scratch, "cache")
        write_dataset(data, count, classes)
        first, again = check(data, cache), check(data, cache)
    return first | {"seconds_again": again["seconds"], "true_groups": (count + 1) // 2 - count // COPY_EVERY}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--images", type=int, default=10_000, help="in the smaller dataset")
    parser.add_argument("--classes", type=int, default=CLASSES)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    runs = [measure(scale * arguments.images, arguments.classes) for scale in (1, 10)]
    ratio = round(runs[1]["seconds"] / runs[0]["seconds"], 1)
    if arguments.json:
        print(json.dumps({"runs": runs, "time_ratio": ratio}))
        return
    for run in runs:
        print(
            f"{run['images']:>9,} images: {run['seconds']} s ({run['seconds_again']} s when repeated), "
            f"{run['peak_gb']} GB; {run['groups']:,} groups, truly {run['true_groups']:,}"
        )
    print(f"Ten times the images take {ratio} times as long.")


if __name__ == "__main__":
    main()
