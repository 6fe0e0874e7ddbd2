"""Keep glibc from handing XLA's scratch memory back to the system between calls.

A conv net's update takes tens of megabytes and frees them. Faulting them in again costs half as much as the update.
malloc's settings belong to the whole process, so nothing here has any effect until ``tune_allocator`` is called.
"""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -2, -3, -8
# A thread's heaps are 64 MB each, and only a pad of that size stops an empty one from being unmapped.
_KEEPING = {_TRIM_THRESHOLD: 1 << 30, _TOP_PAD: 1 << 27, _MMAP_THRESHOLD: 1 << 30}
# These settings cannot be read. This is where glibc's own tuning ends up once it has seen large arrays.
_USUAL = {_TRIM_THRESHOLD: 1 << 26, _TOP_PAD: 1 << 17, _MMAP_THRESHOLD: 1 << 25}

_glibc: ctypes.CDLL | None = None


def tune_allocator() -> None:
    """Let training tune malloc for this whole process. The command line and a study's workers call this.

    Call it before JAX has computed anything. Without glibc it does nothing.
    """
    global _glibc
    if platform.libc_ver()[0] == "glibc":
        _glibc = ctypes.CDLL(None)


def share_one_heap() -> None:
    """Only the main heap can keep a block of over 64 MB. Sharing it slows small allocations, by a tenth of an update.

    This reaches XLA's threads if they are yet to start.
    """
    _tune({_ARENA_MAX: 1})


@contextlib.contextmanager
def keeping_freed_memory() -> Iterator[None]:
    _tune(_KEEPING)
    try:
        yield
    finally:
        _tune(_USUAL)


def _tune(parameters: dict[int, int]) -> None:
    if _glibc:
        for parameter, value in parameters.items():
            _glibc.mallopt(parameter, value)
