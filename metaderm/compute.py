"""Where arithmetic runs: the device, its precision, and the CPU's worker threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from metaderm.errors import MetadermError, unknown
from metaderm.precision import float32_kernels
from metaderm.store.rows import Rows

MAX_WORKERS = 8  # beyond this, threads mostly wait for the interpreter's lock
PRECISIONS = ("auto", "float32", "bfloat16")


@dataclass(frozen=True)
class Compute:
    device: str = "cpu"
    precision: str = "float32"

    @property
    def kind(self) -> str:
        return self.device.partition(":")[0]

    def batch_bytes(self) -> int:
        """The memory that one batch of work may plan with.

        It does not follow what is free, since the size of a batch changes its rounding.
        """
        on_cuda = self.kind == "cuda"
        return torch.cuda.get_device_properties(self.device).total_memory // 4 if on_cuda else 1 << 30

    def hold(self, pixels: Rows) -> Rows | torch.Tensor:
        """On an accelerator, pixels stay on the device if they fit."""
        fits = self.kind != "cpu" and len(pixels) * pixels[0].nbytes < self.batch_bytes()
        return send(pixels[:], self.device) if fits else pixels

    @contextmanager
    def workers(self, tasks: int) -> Iterator[Callable[..., Iterator[Any]]]:
        """A `map` for independent tasks. On a CPU, a core for each beats splitting every small operation."""
        cores = torch.get_num_threads()
        count = min(tasks, cores, MAX_WORKERS) if self.kind == "cpu" else 1
        with float32_kernels(torch.device(self.device)):  # it is global, and workers would race to restore it
            if count <= 1:
                yield map
                return
            torch.set_num_threads(cores // count)
            pool = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(cores // count,))
            try:
                yield pool.map
            finally:
                pool.shutdown(cancel_futures=True)
                torch.set_num_threads(cores)


def send(values: np.ndarray | torch.Tensor, device: torch.device | str) -> torch.Tensor:
    """Copy values to a device, without waiting for its earlier work where that is safe.

    CUDA has read the host's memory when the call returns. MPS may read it later, after it has been freed.

    Args:
        values: Of any shape.
        device: Their new place.
    """
    return torch.as_tensor(values).to(device, non_blocking=torch.device(device).type == "cuda")


@contextmanager
def one_thread() -> Iterator[None]:
    """For many small operations. Threads gain little there, and on a busy machine they stall."""
    cores = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(cores)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's generator, and leave the caller's as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def _has_bfloat16() -> bool:
    """Whether this machine's CUDA cards compute in it. Older ones, such as the T4, only emulate it."""
    cards = range(torch.cuda.device_count())
    return torch.cuda.is_available() and all(
        torch.cuda.get_device_capability(card) >= (8, 0) for card in cards
    )


def plan_compute(device: str, precision: str = "auto") -> Compute:
    """Settle the precision for a device, which may be on another machine.

    Args:
        device: Such as "cpu" or "cuda:1".
        precision: Of training. `auto` is bfloat16 on CUDA if this machine's cards have it, else float32.
    """
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    if precision == "auto":
        precision = "bfloat16" if device.startswith("cuda") and _has_bfloat16() else "float32"
    return Compute(device, precision)


def local_compute(device: str = "auto", precision: str = "auto") -> Compute:
    """Check that this machine has the device.

    Args:
        device: `auto` takes CUDA, then MPS, then the CPU.
        precision: As for `plan_compute`.
    """
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    present = ["cuda"] * bool(gpus) + ["mps"] * torch.backends.mps.is_available() + ["cpu", *gpus]
    if device != "auto" and device not in present:
        raise MetadermError(f"Device {device!r} is not available. This machine has: {', '.join(present)}.")
    return plan_compute(present[0] if device == "auto" else device, precision)
