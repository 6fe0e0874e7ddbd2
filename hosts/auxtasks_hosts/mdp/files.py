"""Read an MDP from a map file or a ``.npz`` file. Nothing is ever unpickled."""

import dataclasses
import os
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from auxtasks.calls import check_options, parse_call
from auxtasks.errors import UsageError, unknown
from auxtasks_hosts.mdp.finite import MAX_STATES, MDP, RewardLayout
from auxtasks_hosts.mdp.maps import from_map

_ARRAYS = ("transitions", "rewards", "start", "exits", "cells", "reward_layout")
_ALIASES = {"P": "transitions", "R": "rewards"}
_MAX_ARRAY_BYTES = 4 << 30


def from_file(source: str | os.PathLike[str]) -> MDP | None:
    """The MDP in a file, whose name may be followed by options, as in ``maze.txt(slip=0.1)``. None if there is none."""
    path = Path(source).expanduser()
    options = ""
    # A file's own name may end in brackets, so that reading comes first.
    if not os.path.isfile(path) and (match := re.fullmatch(r"(.+?)\s*(\([^()]*\))\s*", str(path))):  # noqa: PTH113
        path = Path(match[1])
        options = match[2]
    # Path.is_file raises an error if an id's options are longer than a file name may be.
    if not os.path.isfile(path):  # noqa: PTH113
        return None
    read = _from_npz if path.suffix.lower() == ".npz" else _from_map_file
    call = parse_call(f"file{options}", "MDP")._replace(name=path.name)
    check_options(read, call, leading=1)
    mdp = read(path, **call.options)
    return dataclasses.replace(mdp, name=path.name + options) if options else mdp


def _from_map_file(path: Path, slip: float = 0.0) -> MDP:
    if path.stat().st_size > 8 * MAX_STATES:
        raise UsageError(f"{path} is too large for a map, which may have at most {MAX_STATES:,} cells")
    not_utf8 = UsageError(f"{path} is not UTF-8 text. Save a map as UTF-8, or arrays as .npz")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise not_utf8 from None
    # UTF-16 with no byte-order mark decodes without an error.
    if "\0" in text:
        raise not_utf8
    return from_map(text, slip, path.name)


def _from_npz(path: Path, reward_layout: RewardLayout | None = None) -> MDP:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_ARRAY_BYTES:
                raise UsageError(f"it holds more than {_MAX_ARRAY_BYTES >> 30} GB; store the transitions sparsely")
        with np.load(path, allow_pickle=False) as stored:
            arrays = {_ALIASES.get(name, name): stored[name] for name in stored}
            if len(arrays) < len(stored):
                raise UsageError("it gives an array under two names")
        if "format" in arrays:
            return MDP.from_arrays(sparse.load_npz(path), name=path.name)
        if "next_state" in arrays:
            return _from_columns(arrays, path.name)
        if strangers := arrays.keys() - _ARRAYS:
            raise UsageError(unknown("array", min(strangers), [*_ARRAYS, *_ALIASES]))
        if "transitions" not in arrays:
            raise UsageError("it has no array named transitions")
        if reward_layout:
            arrays["reward_layout"] = reward_layout
        elif "reward_layout" in arrays:
            arrays["reward_layout"] = "".join(arrays["reward_layout"].astype(str).ravel())
        return MDP.from_arrays(**arrays, name=path.name)
    except (ValueError, OSError, zipfile.BadZipFile) as error:
        raise UsageError(f"cannot use {path}: {error}") from None


def _from_columns(arrays: dict[str, Any], name: str) -> MDP:
    """A sparse MDP, stored as the columns of ``MDP`` itself."""
    known = ["state", "action", "next_state", "probability", "reward", "continues", "start", "exits", "cells"]
    if strangers := arrays.keys() - known:
        raise UsageError(unknown("array", min(strangers), known))
    if missing := {"state", "action", "probability"} - arrays.keys():
        raise UsageError(f"it has next_state, but no array named {min(missing)}")
    states, outcomes = int(max(arrays["state"].max(), arrays["next_state"].max())) + 1, arrays["state"].size
    defaults: dict[str, Any] = {
        "reward": np.zeros(outcomes),
        "continues": np.ones(outcomes),
        "start": np.broadcast_to(1, states),
    }
    return MDP(num_states=states, num_actions=int(arrays["action"].max()) + 1, name=name, **defaults | arrays)
