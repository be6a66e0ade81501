"""Settings of the whole process that save time. Only commands make lasting ones, never `vitrail.load`."""

import atexit
import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # of glibc's mallopt
MOST_KEPT_BYTES = 2**31 - 1


def tune_process() -> None:
    keep_freed_memory()
    atexit.register(_leave_quickly)


def _leave_quickly() -> None:
    """Searching all of torch for cycles on the way out takes over a second. Triton would then list its own as leaks."""
    gc.freeze()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and faulting the next one in takes a quarter of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, MOST_KEPT_BYTES)


@contextmanager
def long_imports() -> Iterator[None]:
    """Importing torch and Lightning makes no garbage, but looking for some takes a fifth of the time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
