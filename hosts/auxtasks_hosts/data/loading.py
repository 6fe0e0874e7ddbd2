"""Open a dataset in any of the forms that we read."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from auxtasks import UsageError
from auxtasks_hosts.data.dataset import Dataset, blaming
from auxtasks_hosts.data.minari_files import read_minari
from auxtasks_hosts.data.npz_files import read_npz

type DataLike = str | os.PathLike[str] | Mapping[str, Any] | Dataset

_MINARI_ID = re.compile(r"[\w-][\w/-]*-v\d+")


def load_dataset(data: DataLike) -> Dataset:
    """Read and check a ``.npz`` file, a dict of D4RL-style arrays, or a Minari dataset's folder or local id."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, Mapping):
        with blaming("the dataset"):
            return Dataset.of_arrays("the dataset", data)
    if not isinstance(data, str | os.PathLike):
        raise UsageError(f"data must be a path, a Minari id or a dict of arrays, not {type(data).__name__}")
    path = Path(data).expanduser()
    with blaming(str(path)):
        if path.is_file():
            return read_npz(path)
        if path.is_dir() or _MINARI_ID.fullmatch(path.as_posix()):
            return read_minari(path)
        raise UsageError("there is no such file. `auxtasks collect` makes one.")
