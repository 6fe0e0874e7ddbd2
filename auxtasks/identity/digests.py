"""Short digests of values and of files."""

import functools
import hashlib
from pathlib import Path
from typing import Any

import numpy as np


def digest(*parts: Any) -> str:
    """A digest of arrays, and of any values whose repr is the same in every process."""
    summary = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            summary.update(f"{part.dtype}{part.shape}".encode())
            summary.update(part.tobytes())
        else:
            summary.update(f"{part!r},".encode())
    return summary.hexdigest()[:16]


def file_digest(path: Path) -> str:
    """A digest of a file's content. A file is read again only once it has changed."""
    status = path.stat()
    return _file_digest(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(1024)
def _file_digest(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
