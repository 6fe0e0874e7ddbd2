"""Read and write datasets as ``.npz`` files. Nothing is ever pickled or unpickled."""

import dataclasses
import json
import math
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from auxtasks import UsageError
from auxtasks.folders import naming
from auxtasks.output import to_json
from auxtasks_hosts.data.columns import Masks, find_columns, require_room
from auxtasks_hosts.data.dataset import Dataset, Origin
from auxtasks_hosts.envs.settings import EnvSettings
from auxtasks_hosts.envs.spaces import Spaces

FORMAT = 1
_FORMAT_KEY = "auxtasks_format"
_ENV_KEY = "auxtasks_env"


def read_npz(path: Path) -> Dataset:
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = _read_arrays(archive)
    except UsageError:
        raise
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"it is not a readable .npz file ({error})") from None
    spaces, origin = _read_env(arrays) if _FORMAT_KEY in arrays else (None, None)
    return Dataset.of_arrays(str(path), arrays, spaces, origin)


def _read_arrays(archive: zipfile.ZipFile) -> dict[str, np.ndarray]:
    """Only the arrays that we use, once their headers have shown that they are plain and that they fit."""
    stored = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    keys = [*find_columns(stored).values(), *(key for key in (*Masks._fields, _FORMAT_KEY, _ENV_KEY) if key in stored)]
    sizes = {key: _size_of(archive, key) for key in keys}
    require_room(f"reading it, with {max(sizes, key=sizes.__getitem__)} as its largest column,", sum(sizes.values()))
    arrays = {}
    for key in keys:
        with archive.open(f"{key}.npy") as file:
            arrays[key] = np.lib.format.read_array(file, allow_pickle=False)
    return arrays


def _size_of(archive: zipfile.ZipFile, key: str) -> int:
    with archive.open(f"{key}.npy") as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise UsageError(f"{key} holds pickled Python objects, which are never loaded. Save it as an array of numbers.")
    return math.prod(shape) * dtype.itemsize


def _read_env(arrays: dict[str, np.ndarray]) -> tuple[Spaces, Origin]:
    version = arrays[_FORMAT_KEY].tolist()
    if version != FORMAT:
        raise UsageError(f"it has format {version}, and this version of auxtasks reads format {FORMAT}. Upgrade it.")
    try:
        stored = json.loads(arrays[_ENV_KEY].item())
        spaces = Spaces.from_json(stored.pop("spaces"))
        EnvSettings.of(stored["settings"])
        return spaces, Origin(**stored)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"its entry {_ENV_KEY} is damaged ({error})") from None


def require_writable(path: Path) -> None:
    """Make sure that a dataset could be saved under this name without replacing anything."""
    if path.suffix != ".npz":
        raise UsageError(f"a dataset is saved as a .npz file, so {path} must end in .npz")
    if os.path.lexists(path):
        raise UsageError(f"{path} already exists, and a dataset is never overwritten. Choose another --out.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(f"cannot write {path}, because {folder} is not a folder that you can write in")


def write_npz(path: Path, dataset: Dataset) -> None:
    assert dataset.origin and dataset.spaces
    env = dataclasses.asdict(dataset.origin) | {"spaces": dataset.spaces.to_json()}
    arrays: dict[str, Any] = dataset.columns._asdict() | (dataset.masks._asdict() if dataset.masks else {})
    arrays |= {_FORMAT_KEY: np.array(FORMAT), _ENV_KEY: np.array(to_json(env))}
    # Pictures shrink many times over. Floats hardly do, and trying is slow.
    save = np.savez_compressed if dataset.columns.observations.dtype == np.uint8 else np.savez
    # No lock guards this folder, so two processes must not share a partial file.
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                save(file, **arrays)
            require_writable(path)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
