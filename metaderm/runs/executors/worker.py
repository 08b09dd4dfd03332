"""The program behind `--jobs`: runs the one job that its parent pickles to its input."""

import os
import pickle
import sys
import threading

from metaderm.runs.executors.portable import run_job


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end closes, even after SIGKILL
    os._exit(1)


if __name__ == "__main__":
    job = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    run_job(job)
