"""Output folders: each holds one run, described by its ``run.json``, and is never written over by another."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from auxtasks.errors import UsageError
from auxtasks.output import to_json
from auxtasks.provenance import package_versions, provenance

FORMAT = 2
MANIFEST = "run.json"
_LOCK = ".lock"
_PARTIAL = ".partial"

Conflicts = Callable[[Any], list[str]]


__all__ = ["FORMAT", "claim", "read_manifest", "record_provenance", "replacing", "write_json"]


def differences(stored: Any, asked: Any, path: str = "") -> list[str]:
    """Where two descriptions of a run disagree, in words."""
    if isinstance(stored, dict) and isinstance(asked, dict):
        keys = {**stored, **asked}
        return [line for key in keys for line in differences(stored.get(key), asked.get(key), f"{path}.{key}")]
    if stored == asked:
        return []
    if isinstance(stored, dict) or isinstance(asked, dict):
        return [f"{path[1:]} is only {'there' if asked is None else 'in this command'}"]
    return [f"{path[1:]} is {stored!r} there, and {asked!r} here"]


@contextlib.contextmanager
def claim(
    out: str | os.PathLike[str],
    kind: str,
    settings: dict[str, Any] | Callable[[], dict[str, Any]],
    conflicts: Conflicts | None = None,
) -> Iterator[Path]:
    """Hold ``out`` for a run, if it is new, is empty, or already holds this very run.

    Args:
        settings: what ``run.json`` is to say of the run. If that is slow to find, it may be a function.
        conflicts: from the stored settings, the ways in which that run is another one. By default, any difference.
    """
    folder = Path(out).expanduser().resolve()

    def described() -> Any:
        return json.loads(to_json(settings() if callable(settings) else settings))

    conflicts = conflicts or (lambda stored: differences(stored, described()))
    require_same_run(folder, kind, conflicts)
    lock = filelock.FileLock(folder / _LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(f"another process is writing to {folder}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}. Choose another --out.") from None
    try:
        # Again, since another process may have come and gone before we had the lock.
        if require_same_run(folder, kind, conflicts) != (description := described()):
            # A folder keeps the versions that it was begun with.
            earlier = read_manifest(folder) if (folder / MANIFEST).exists() else {"versions": package_versions()}
            write_json(folder / MANIFEST, earlier | {"format": FORMAT, "kind": kind, "settings": description})
        yield folder
    except Exception:
        # A run that failed with nothing to show must not keep its mended successor out.
        if {path.name for path in folder.rglob("*") if path.is_file()} <= {_LOCK, MANIFEST}:
            (folder / MANIFEST).unlink(missing_ok=True)
        raise
    finally:
        lock.release()


def require_same_run(folder: Path, kind: str, conflicts: Conflicts) -> Any:
    """The settings of the run that a folder holds, or None if it is free. Raises if it holds another run."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give --out a new or empty folder.")
    if not (folder / MANIFEST).exists():
        ours = (folder / _LOCK, folder / (MANIFEST + _PARTIAL))
        if any(path not in ours and not path.is_dir() for path in folder.rglob("*")):
            raise UsageError(f"{folder} holds files that are not a run's. Give --out a new or empty folder.")
        return None
    stored = read_manifest(folder)
    found = [f"it was made by `{stored['kind']}`"] if stored["kind"] != kind else conflicts(stored["settings"])
    if found:
        raise UsageError(
            f"{folder} holds a different run: {'; '.join(found)}. "
            "Choose another --out, or repeat that run's settings to go on with it."
        )
    return stored["settings"]


def stored_settings(out: str | os.PathLike[str] | None, kind: str) -> Any:
    """The settings of the run that ``out`` holds, or None unless it holds a run of this kind."""
    if out is None or not (Path(out).expanduser() / MANIFEST).is_file():
        return None
    manifest = read_manifest(Path(out).expanduser().resolve())
    return manifest["settings"] if manifest["kind"] == kind else None


def record_provenance(folder: Path, from_step: int = 0) -> None:
    """Record this process's package versions and device, unless they are those that last worked on the run."""
    manifest = read_manifest(folder)
    now = provenance()
    if from_step == 0:
        write_json(folder / MANIFEST, manifest | now | {"resumed_with": []})
        return
    resumptions = [each for each in manifest.get("resumed_with", []) if each["from_step"] < from_step]
    last = resumptions[-1] if resumptions else manifest
    if any(last.get(key) != value for key, value in now.items()):
        resumptions.append({"from_step": from_step} | now)
    write_json(folder / MANIFEST, manifest | {"resumed_with": resumptions})


def read_manifest(folder: Path) -> dict[str, Any]:
    """A folder's ``run.json``."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        newer = manifest["format"] > FORMAT
        manifest["kind"], manifest["settings"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{folder} holds no readable {MANIFEST} of ours ({error}). Choose another folder.") from None
    if newer:
        raise UsageError(f"{folder} has format {manifest['format']}, and this release reads up to {FORMAT}. Upgrade.")
    return manifest


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of ``path`` only once it is whole."""
    partial = path.with_name(path.name + _PARTIAL)
    try:
        with naming(path):
            yield partial
            partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Name the file in any error from writing to it. The system's own error for a full disk names none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from error


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    with replacing(path) as partial:
        partial.write_text(to_json(value, indent) + "\n")
