"""Process-wide malloc settings. Only the commands apply them, never a library call."""

import contextlib
import ctypes
import platform

import numpy as np

# glibc's M_TRIM_THRESHOLD, M_MMAP_MAX and M_ARENA_MAX.
_MALLOPT_SETTINGS = {-1: 2**31 - 1, -4: 0, -8: 1}
_HUGE_PAGE_REGION_BYTES = 2**30


def keep_freed_memory() -> None:
    """Make malloc retain freed memory for reuse. Call it before the first JAX computation.

    Otherwise, each compiled call maps its scratch memory again, and incurs a page fault for every
    4 kB. It has no effect without glibc.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in _MALLOPT_SETTINGS.items():
            ctypes.CDLL(None).mallopt(parameter, value)
        # NumPy sets MADV_HUGEPAGE on large arrays; the flag persists after free().
        with contextlib.suppress(MemoryError):
            np.empty(_HUGE_PAGE_REGION_BYTES, np.uint8)
