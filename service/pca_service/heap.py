"""Freed memory is kept for reuse, which is quick, until a worker runs short. Only glibc needs to be told either."""

import ctypes
import gc
import mmap
import platform
import sys
from pathlib import Path

# Below this size malloc hands back memory that it has used before, which is quicker than fresh pages.
RECYCLED_BYTES = 24 << 20
_M_ARENA_MAX = -8  # from malloc.h
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def share_heap() -> None:
    """Call this before any thread starts. With a heap each, what one thread had freed would be no use to the next."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)
        bytes(RECYCLED_BYTES)  # it recycles blocks up to the size of the largest that it has seen freed


def trim_above(most_bytes: float) -> None:
    """Give the system what is free, if the process holds more than this. No library can use another's leavings."""
    if _GLIBC and int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE > most_bytes:
        gc.collect()  # which counts objects and not bytes, so one cycle could keep a report's rows for long
        if memory_pool := getattr(sys.modules.get("pyarrow"), "default_memory_pool", None):
            memory_pool().release_unused()
        _GLIBC.malloc_trim(0)
