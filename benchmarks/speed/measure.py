"""The time and peak memory of one metaderm command.

python benchmarks/speed/measure.py bench --dataset demo
"""

import os
import subprocess
import sys
import tempfile
import time


def run_python(*words: object) -> tuple[str, float, float]:
    """Its output, seconds and peak gigabytes."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, *map(str, words)], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            sys.exit(f"{words} failed")
        output.seek(0)
        return output.read(), seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def run_command(*words: object) -> tuple[str, float, float]:
    return run_python("-m", "metaderm", *words)


if __name__ == "__main__":
    print("{}{:.1f} s, {:.2f} GB".format(*run_command(*sys.argv[1:])))
