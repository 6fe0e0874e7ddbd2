"""Check D4RL-style arrays, and work out where their episodes end."""

import logging
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from auxtasks import UsageError, memory

SPELLINGS = {
    "observations": ("observations",),
    "actions": ("actions",),
    "rewards": ("rewards",),
    "next_observations": ("next_observations",),
    "terminals": ("terminals", "terminations"),
    "timeouts": ("timeouts", "truncations"),
}
_OPTIONAL = ("next_observations", "timeouts")
_PIECE_BYTES = 1 << 24
_log = logging.getLogger("auxtasks")


class Columns(NamedTuple):
    """N transitions in order. The last step of every episode is either a terminal or a timeout."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminals: np.ndarray
    timeouts: np.ndarray


class Masks(NamedTuple):
    """``[N, A]`` booleans: the actions that were allowed before each step, and after it."""

    action_masks: np.ndarray
    next_action_masks: np.ndarray


def checked_masks(arrays: Mapping[str, Any], steps: int) -> Masks | None:
    """The masks among a dataset's arrays, if it has any."""
    if not any(key in arrays for key in Masks._fields):
        return None
    if not all(key in arrays for key in (*Masks._fields, "next_observations")):
        raise UsageError("masks need all three of action_masks, next_action_masks and next_observations")
    masks = Masks._make(_numbers(key, arrays[key]) for key in Masks._fields)
    for key, mask in masks._asdict().items():
        if mask.ndim != 2 or len(mask) != steps:
            raise UsageError(f"{key} has shape {mask.shape}, and needs a row of flags for each of {steps:,} steps")
        require_whole_numbers(key, mask, 0, 1, "a flag must be 0 or 1")
    return Masks._make(mask.astype(bool) for mask in masks)


def require_room(what: str, needed: int) -> None:
    memory.require_room(what, needed, memory.available_memory(), "A dataset is held in memory, so use fewer steps.")


def pieces(array: np.ndarray) -> Iterator[slice]:
    """Slices that cover an array's rows, so that work on a large one needs no large copy."""
    rows = max(_PIECE_BYTES // max(array[:1].nbytes, 1), 1)
    return (slice(start, start + rows) for start in range(0, len(array), rows))


def find_columns(keys: Collection[str]) -> dict[str, str]:
    """For each column that is there, the key under which it is stored."""
    found = {}
    for column, spellings in SPELLINGS.items():
        present = [key for key in spellings if key in keys]
        if len(present) > 1:
            raise UsageError(f"{' and '.join(present)} are two names for one column. Keep one of them.")
        if present:
            found[column] = present[0]
        elif column not in _OPTIONAL:
            has = ", ".join(sorted(map(str, keys))) or "none"
            raise UsageError(f"the column {' or '.join(spellings)} is missing. Its columns are: {has}.")
    return found


def checked_columns(arrays: Mapping[str, Any]) -> Columns:
    keys = find_columns(arrays.keys())
    given = {column: _numbers(key, arrays[key]) for column, key in keys.items()}
    observations = given["observations"]
    for column, array in given.items():
        if len(array) != len(observations):
            raise UsageError(f"{keys[column]} has {len(array):,} rows, and observations has {len(observations):,}")
    actions = _actions(given["actions"])
    rewards = _one_a_row("rewards", given["rewards"]).astype(np.float32, copy=False)
    terminals = _flags(keys["terminals"], given["terminals"])
    timeouts = _flags(keys["timeouts"], given["timeouts"]) if "timeouts" in given else np.zeros_like(terminals)
    timeouts[-1] = True

    if "next_observations" not in given:
        if "timeouts" not in given:
            _log.warning("The dataset has no timeouts or next_observations, so only terminals end its episodes.")
        return _with_successors(observations, actions, rewards, terminals, timeouts & ~terminals)
    following = given["next_observations"]
    if following.shape != observations.shape:
        raise UsageError(f"next_observations has shape {following.shape}, and observations has {observations.shape}")
    timeouts[:-1] |= _rows_differ(following[:-1], observations[1:])
    return Columns(observations, actions, rewards, following, terminals, timeouts & ~terminals)


def require_whole_numbers(key: str, array: np.ndarray, least: int, most: int, why: str) -> None:
    for piece in pieces(array):
        part = array[piece]
        wrong = (part < least) | (part > most)
        if part.dtype.kind == "f":
            wrong |= part != np.floor(part)
        if wrong.any():
            raise UsageError(f"{_first_wrong(key, part, wrong, piece.start)}, but {why}")


def _first_wrong(key: str, array: np.ndarray, wrong: np.ndarray, first_row: int = 0) -> str:
    place = np.unravel_index(wrong.argmax(), wrong.shape)
    return f"{key} holds {array[place]:g} in row {first_row + place[0]:,}"


def _numbers(key: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        raise UsageError(f"the rows of {key} differ in shape") from None
    if array.dtype.kind not in "biuf":
        held = "Python objects" if array.dtype.hasobject else f"values of type {array.dtype}"
        raise UsageError(f"{key} holds {held}, and must be one array of numbers")
    if array.ndim == 0 or array.size == 0:
        raise UsageError(f"{key} has shape {array.shape}, and needs a row for each step")
    if array.dtype.kind == "f":
        for piece in pieces(array):
            wrong = ~(np.abs(array[piece]) <= np.finfo(np.float32).max)
            if wrong.any():
                where = _first_wrong(key, array[piece], wrong, piece.start)
                raise UsageError(f"{where}, but no number may be NaN, infinite or too large for float32")
    return array.view(np.uint8) if array.dtype == bool else array


def _one_a_row(key: str, array: np.ndarray) -> np.ndarray:
    if array.size != len(array):
        raise UsageError(f"{key} has shape {array.shape}, and must have one number for each step")
    return array.reshape(-1)


def _actions(array: np.ndarray) -> np.ndarray:
    """``[N]`` whole numbers if there is one for each step, and otherwise ``[N, D]`` floats."""
    if array.size != len(array) or (array != np.floor(array)).any():
        return array.reshape(len(array), -1).astype(np.float32, copy=False)
    limit = 2**30
    require_whole_numbers("actions", array, -limit, limit, f"an action's number must be smaller than {limit:,}")
    return array.reshape(-1).astype(np.int32, copy=False)


def _flags(key: str, array: np.ndarray) -> np.ndarray:
    flags = _one_a_row(key, array)
    require_whole_numbers(key, flags, 0, 1, "a flag must be 0 or 1")
    return flags.astype(bool)


def _rows_differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    differ = np.zeros(len(first), bool)
    for piece in pieces(first):
        differ[piece] = (first[piece] != second[piece]).any(axis=tuple(range(1, first.ndim)))
    return differ


def _with_successors(
    observations: np.ndarray, actions: np.ndarray, rewards: np.ndarray, terminals: np.ndarray, cuts: np.ndarray
) -> Columns:
    """Take each step's next observation from the row after it.

    The row after a cut belongs to another episode, so that step is dropped and the one before it becomes the cut.
    No value is read from where a terminal step arrives, so that step is kept, and stays where it was.
    """
    kept = np.flatnonzero(~cuts)
    if not len(kept):
        raise UsageError("next_observations is missing and every step is cut off, so no step has a successor")
    require_room("making next_observations", 2 * observations.nbytes)
    successors = np.where(terminals[kept], kept, kept + 1)
    return Columns(
        observations[kept], actions[kept], rewards[kept], observations[successors], terminals[kept], cuts[successors]
    )
