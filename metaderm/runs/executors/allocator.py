"""A setting for processes that are ours alone: the command line's and its workers'."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3


def keep_freed_memory() -> None:
    """glibc hands each step's large buffers back to the system, and faulting them in again costs a tenth."""
    if platform.libc_ver()[0] == "glibc":
        for option, megabytes in ((M_TRIM_THRESHOLD, 256), (M_TOP_PAD, 64), (M_MMAP_THRESHOLD, 32)):
            ctypes.CDLL(None).mallopt(option, megabytes << 20)
