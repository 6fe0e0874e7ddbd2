"""Keep glibc from handing XLA's scratch memory back to the system between calls.

A conv net's update takes tens of megabytes and frees them. Faulting them in again costs half as much as the update.
"""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -2, -3, -8
# A thread's heaps are 64 MB each, and only a pad of that size stops an empty one from being unmapped.
_KEEPING = {_TRIM_THRESHOLD: 1 << 30, _TOP_PAD: 1 << 27, _MMAP_THRESHOLD: 1 << 30}
# They cannot be read. These are where glibc's own tuning ends up once it has seen large arrays.
_USUAL = {_TRIM_THRESHOLD: 1 << 26, _TOP_PAD: 1 << 17, _MMAP_THRESHOLD: 1 << 25}
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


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
    if _GLIBC:
        for parameter, value in parameters.items():
            _GLIBC.mallopt(parameter, value)
