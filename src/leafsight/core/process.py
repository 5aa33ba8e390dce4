"""Settings of the whole process, which is why commands make them and `leafsight.load` does not."""

import atexit
import ctypes
import gc
import mmap
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_MADV_HUGEPAGE = 14
_HUGE_HEAP_BYTES = 3 * 2**29  # Address space: it takes memory only as it is used.


def collect_garbage_seldom() -> None:
    """Torch and its kin make a million objects that never die, and walking them takes a fifth of a command's start."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, which then has to zero its pages again for the next batch."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    # Grow the heap once and ask for huge pages there, which spares address translation in every step.
    libc.malloc.restype = ctypes.c_void_p
    if block := libc.malloc(ctypes.c_size_t(_HUGE_HEAP_BYTES)):
        libc.madvise(ctypes.c_void_p(block - block % mmap.PAGESIZE), ctypes.c_size_t(_HUGE_HEAP_BYTES), _MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))
