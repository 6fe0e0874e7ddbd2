"""Keep compiled programs between commands, in JAX's own cache. This module must not import jax.

JAX stores a program as two files, neither written atomically: the program, and the time of its last use.
It never replaces a program that was cut off, and one missing time makes every later write fail.
"""

import contextlib
import importlib
import json
import os
import platform
import re
import sys
import time
import warnings
import zlib
from pathlib import Path

import filelock
import platformdirs

_MOST_BYTES = 1 << 29
_PROGRAM = "-cache"
_LAST_USE = "-atime"
_ENTRY_FILE = re.compile(rf"(.*-[0-9a-f]{{64}})({_PROGRAM}|{_LAST_USE})")
_JAX_LOCK = ".lockfile"
_CHECKED_SIZES = ".checked.json"
_LOCK_SECONDS = 1.0
_CHECK_SECONDS = 0.1
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_FAILED_WRITE = "Error writing persistent compilation cache entry"


def enable() -> None:
    """Turn the cache on through the environment, which jax reads on import, workers inherit, and a user may set."""
    if "jax" in sys.modules:
        return
    # A folder for each machine, since a cluster's nodes share a home but not a kind of processor.
    folder = platformdirs.user_cache_path("auxtasks") / platform.node()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        return
    chosen = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # A failed write costs one compilation, and the next command clears up after it.
    warnings.filterwarnings("ignore", _FAILED_WRITE)
    filters = [f"ignore:{_FAILED_WRITE}", os.environ.get("PYTHONWARNINGS")]
    os.environ["PYTHONWARNINGS"] = ",".join(filter(None, filters))
    if chosen and Path(chosen).is_dir():
        repair(Path(chosen))


def repair(folder: Path) -> None:
    """Undo what failed or interrupted writes left. If the folder is busy or read-only, a later call will."""
    # JAX holds this lock while it writes, so a program that is still being written is never taken for a cut one.
    with contextlib.suppress(OSError), filelock.FileLock(folder / _JAX_LOCK, timeout=_LOCK_SECONDS):
        files = [match.groups() for path in folder.iterdir() if (match := _ENTRY_FILE.fullmatch(path.name))]
        programs = {key for key, kind in files if kind == _PROGRAM}
        dated = {key for key, kind in files if kind == _LAST_USE}
        for key in dated - programs:
            (folder / (key + _LAST_USE)).unlink()
        for key in programs - dated:
            # JAX reads an empty file as the earliest time, and a full disk can still hold one.
            (folder / (key + _LAST_USE)).touch()
        _remove_damaged(folder, programs)


def _remove_damaged(folder: Path, keys: set[str]) -> None:
    """Check each program once. A long backlog is spread over several commands, the last used first."""
    try:
        recorded = dict(json.loads((folder / _CHECKED_SIZES).read_bytes()))
    except OSError, ValueError, TypeError:
        recorded = {}
    sizes = {key: (folder / (key + _PROGRAM)).stat().st_size for key in keys}
    checked = {key: size for key, size in sizes.items() if recorded.get(key) == size}
    backlog = sorted(keys - checked.keys(), key=lambda key: (folder / (key + _LAST_USE)).stat().st_mtime, reverse=True)
    deadline = time.thread_time() + _CHECK_SECONDS
    for key in backlog:
        program = folder / (key + _PROGRAM)
        if _is_whole(program.read_bytes()):
            checked[key] = sizes[key]
        else:
            program.unlink()
            (folder / (key + _LAST_USE)).unlink()
        if time.thread_time() > deadline:
            break
    if checked != recorded:
        (folder / _CHECKED_SIZES).write_text(json.dumps(checked), encoding="utf-8")


def _is_whole(program: bytes) -> bool:
    """JAX compresses with Zstandard where Python has it, and otherwise with zlib. Both notice a cut."""
    if not program.startswith(_ZSTD_MAGIC):
        try:
            zlib.decompress(program)
        except zlib.error:
            return False
        return True
    for name in ("compression.zstd", "zstandard"):
        with contextlib.suppress(ImportError):
            codec = importlib.import_module(name)
            try:
                codec.decompress(program)
            except codec.ZstdError:
                return False
            return True
    # Another environment wrote it. Keeping it would record it as checked.
    return False
