"""Checks on what a gymnasium env gives, cheap enough for every step.

gymnasium's own checker looks only at the first step, and mostly warns.
"""

import math
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from auxtasks import UsageError
from auxtasks_hosts.envs.views import View

OLD_API = (
    "It seems to follow the old gym API. An env must be a gymnasium.Env whose reset(seed=None, options=None) returns "
    "(observation, info), and whose step returns (observation, reward, terminated, truncated, info). "
    "The package shimmy converts old envs."
)
# What an old env raises inside gymnasium's own wrappers.
_SIGNS_OF_THE_OLD_API = (
    "(expected 5, got 4)",
    "unexpected keyword argument 'seed'",
    "reset() got an unexpected keyword argument 'options'",
    "must inherit from the gymnasium.Env",
)
# Many sound envs overshoot a float bound a little, and nothing here is scaled by those bounds.
_OVERSHOOT = 0.25
_LARGEST = float(np.finfo(np.float32).max)


def describe_exception(error: Exception) -> str:
    """What an env's own code raised, and where."""
    text = f"{type(error).__name__}: {error}"
    place = traceback.extract_tb(error.__traceback__)[-1]
    if error.__traceback__ and error.__traceback__.tb_next:
        text += f" ({place.filename}, line {place.lineno})"
    cannot_unpack_a_reset = place.name == "reset" and "values to unpack (expected 2" in str(error)
    if cannot_unpack_a_reset or any(sign in str(error) for sign in _SIGNS_OF_THE_OLD_API):
        return f"{text}. {OLD_API}"
    return text


def checked_reset(result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
        raise UsageError(f"its reset returned {_outline(result)}, and not (observation, info). {OLD_API}")
    return result[0], result[1]


def checked_step(result: Any) -> tuple[Any, float, bool, bool, Any]:
    if not (isinstance(result, tuple | list) and len(result) == 5):
        raise UsageError(f"its step returned {_outline(result)}, and not five. {OLD_API}")
    obs, reward, terminated, truncated, info = result
    if type(reward) is not float:
        reward = _one_number("the reward", reward)
    if not abs(reward) <= _LARGEST:
        raise UsageError(f"the reward is {reward}, but it may not be NaN, infinite or too large for float32")
    return obs, reward, _flag("terminated", terminated), _flag("truncated", truncated), info


def _flag(what: str, value: Any) -> bool:
    if type(value) is bool:
        return value
    return value is not None and bool(_one_number(what, value))


def _outline(result: Any) -> str:
    return f"{len(result)} values" if isinstance(result, tuple) else f"one value, of type {type(result).__name__}"


def _one_number(what: str, value: Any) -> float:
    if isinstance(value, int | float | np.integer | np.floating | np.bool_):
        return float(value)
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"{what} must be one number, not {value!r}")
    return float(array.item())


class PartCheck:
    """Holds one part of the observations against its space."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._part = part = view.part
        self.dtype: np.dtype = np.dtype({"floats": np.float32, "bytes": np.uint8}.get(part.kind, np.int64))
        self._low, self._high = _limits(view)
        self._has_limits = self.dtype != np.uint8 or bool(np.any(self._low > 0) or np.any(self._high < 255))

    def empty(self, rows: int) -> np.ndarray:
        return np.empty((rows, *self._part.shape), self.dtype)

    def value_in(self, obs: Any) -> np.ndarray:
        """The part of one observation, which can be written to a row of ``empty`` without loss or broadcasting."""
        part = self._part
        given = part.pick(obs)
        try:
            value = np.asarray(given)
        except ValueError:
            raise UsageError(f"{part.name} is no array, and its space is {part.space}") from None
        if value.dtype == self.dtype and value.shape == part.shape:
            return value
        if value.dtype.kind not in "biuf":
            raise UsageError(f"{part.name} is a {type(given).__name__} of dtype {value.dtype}, not of {part.space}")
        if value.shape != part.shape and not value.size == math.prod(part.shape) == 1:
            raise UsageError(f"{part.name} has shape {value.shape}, but its space {part.space} has shape {part.shape}")
        value = value.reshape(part.shape)
        if part.kind != "floats" and not np.can_cast(value.dtype, self.dtype):
            if np.any(value != np.round(value)):
                wrong = value[value != np.round(value)][0]
                raise UsageError(
                    f"{part.name} holds {wrong:g}, of dtype {value.dtype}, but its space {part.space} has whole "
                    f"numbers of dtype {part.space.dtype}"
                )
            self._require_within_limits(value)
        return value

    def check(self, rows: np.ndarray) -> None:
        """Check the values of all envs at once."""
        if self._has_limits:
            self._require_within_limits(rows)

    def _require_within_limits(self, values: np.ndarray) -> None:
        # NaN fails both comparisons.
        inside = (values >= self._low) & (values <= self._high)
        if inside.all():
            return
        part = self._part
        place = np.unravel_index(inside.argmin(), inside.shape)
        value = values[place]
        index = [int(i) for i in place[len(place) - len(part.shape) :]]
        found = f"{part.name} holds {value:g}" + (f" at index {index}" if index else "")
        if not np.isfinite(value):
            raise UsageError(f"{found}, but no number may be NaN, infinite or too large for float32")
        if part.is_mask:
            raise UsageError(f"{found}, but a mask must hold 1 for each allowed action and 0 for the others")
        if self._view.codes and self._view.codes <= value <= part.most:
            raise UsageError(
                f"{found}. It showed only small numbers before training, so it is read as codes below "
                f"{self._view.codes}. Give its Box the highest code as its limit, or give --integers quantities."
            )
        raise UsageError(f"{found}, which is outside its space, {part.space}. Correct the one or the other.")


def _limits(view: View) -> tuple[Any, Any]:
    part = view.part
    if part.kind == "choices":
        starts = np.reshape(part.starts, part.shape)
        return starts, starts + np.reshape(part.sizes, part.shape) - 1
    if part.is_mask or part.kind == "flags":
        return 0, 1
    if not isinstance(part.space, spaces.Box):
        return -_LARGEST, _LARGEST
    low, high = part.space.low, part.space.high
    if part.kind != "floats":
        return low, np.minimum(high, part.least + view.codes - 1) if view.codes else high
    low = low.astype(float).clip(-_LARGEST, _LARGEST)
    high = high.astype(float).clip(-_LARGEST, _LARGEST)
    has_a_range = part.space.bounded_below & part.space.bounded_above & (low < high)
    low_margin = _OVERSHOOT * np.where(has_a_range, high - low, np.maximum(np.abs(low), 1))
    high_margin = _OVERSHOOT * np.where(has_a_range, high - low, np.maximum(np.abs(high), 1))
    return np.float32(np.maximum(low - low_margin, -_LARGEST)), np.float32(np.minimum(high + high_margin, _LARGEST))
