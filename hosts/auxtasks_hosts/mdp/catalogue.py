"""Find an MDP from what a user typed: a generator's spec, a file, or a gymnasium id."""

import dataclasses
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from auxtasks.calls import construct, parse_call
from auxtasks.errors import UsageError, unknown
from auxtasks.registry import Registry
from auxtasks_hosts.mdp.finite import MAX_STATES, MDP
from auxtasks_hosts.mdp.maps import from_map

_TOY_TEXT = ("FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "CliffWalkingSlippery-v1", "Taxi-v4")
_ARRAYS = ("transitions", "rewards", "start", "exits", "cells")
_ALIASES = {"P": "transitions", "R": "rewards"}
_MAX_ARRAY_BYTES = 4 << 30


def load_mdp(source: MDP | str | os.PathLike[str] | Any, registry: Registry | None = None) -> MDP:
    """An MDP from a spec (``chain(slip=0.2)``), a ``.npz`` file, a map file, or a toy-text env or its id."""
    if isinstance(source, MDP):
        return source
    if hasattr(source, "unwrapped"):
        return _from_env(source)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"expected an MDP, its name or a file, not {type(source).__name__}; see MDP.from_arrays")
    generators = (registry or Registry()).mdps
    if isinstance(source, str) and source.partition("(")[0].strip() in generators:
        call = parse_call(source, "MDP")
        mdp = construct(generators[call.name], call)
        if not isinstance(mdp, MDP):
            raise UsageError(f"{call.name}, of {generators.plugin_of(call.name)}, must return an MDP, not {mdp!r}")
        return dataclasses.replace(mdp, name=source.strip())
    path = Path(source).expanduser()
    if path.is_file():
        return _from_npz(path) if path.suffix.lower() == ".npz" else _from_map_file(path)

    import gymnasium

    if source in gymnasium.registry:
        with gymnasium.make(str(source)) as env:
            return _from_env(env)
    raise UsageError(unknown("MDP", str(source), [*generators, *_TOY_TEXT]) + " Or give an existing .npz or map file.")


def _from_map_file(path: Path) -> MDP:
    if path.stat().st_size > 8 * MAX_STATES:
        raise UsageError(f"{path} is too large for a map, which may have at most {MAX_STATES:,} cells")
    try:
        return from_map(path.read_text(encoding="utf-8-sig"), name=path.name)
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save a map as UTF-8, or arrays as .npz") from None


def _from_npz(path: Path) -> MDP:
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


def _from_env(env: Any) -> MDP:
    name, model = (env.spec.id if env.spec else type(env).__name__), env.unwrapped
    if not (hasattr(model, "P") and hasattr(model, "initial_state_distrib")):
        raise UsageError(f"{name} does not list its transitions. These envs do: {', '.join(_TOY_TEXT)}")
    listed = [(x, a, *outcome) for x, row in model.P.items() for a, outcomes in row.items() for outcome in outcomes]
    state, action, probability, next_state, reward, done = np.array(listed, float).T
    shape = (model.nrow, model.ncol) if hasattr(model, "nrow") else getattr(model, "shape", None)
    return MDP(
        num_states=len(model.P),
        num_actions=int(env.action_space.n),
        state=state,
        action=action,
        next_state=next_state,
        probability=probability,
        reward=reward,
        # By transition, not by state: Taxi also enters its final states without ending.
        continues=done == 0,
        start=model.initial_state_distrib,
        cells=None if shape is None else np.indices(shape).reshape(2, -1).T,
        time_limit=(env.spec and env.spec.max_episode_steps) or 200,
        name=name,
    )
