"""An env's action space, as actions that are numbered from 0, or as vectors in [-1, 1]."""

from __future__ import annotations

import abc
import functools
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from auxtasks import UsageError

MOST_COMBINATIONS = 4096
_HUGE_BOUND = 1e30


def actions_of(name: str, space: spaces.Space) -> Actions:
    return ContinuousActions(name, space) if isinstance(space, spaces.Box) else ListedActions(name, space)


class Actions(abc.ABC):
    """The way between the agent's actions and the env's.

    Attributes:
        count: A, or 0 if actions are continuous.
        shape: that of one of the agent's actions.
        first: the number under which a dataset holds action 0.
        bounds: of continuous actions, the lowest and the highest value of each number.
    """

    space: spaces.Space
    count = 0
    shape: tuple[int, ...] = ()
    first = 0
    bounds: tuple[tuple[float, float], ...] = ()

    @abc.abstractmethod
    def to_env(self, actions: np.ndarray) -> np.ndarray:
        """``[..., *shape]`` actions as the ``[..., *space.shape]`` ones that the env takes."""

    @abc.abstractmethod
    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """The reverse of ``to_env``, for a batch."""

    @abc.abstractmethod
    def to_dataset(self, actions: np.ndarray) -> np.ndarray:
        """A batch of the agent's actions, as a dataset holds them."""

    def for_each_env(self, actions: np.ndarray) -> list[Any]:
        """N actions as the argument of each env's ``step``."""
        return list(self.to_env(actions))

    def require_mask_size(self, size: int) -> None:
        raise UsageError("it has an action_mask, but its actions are continuous")

    def allowed(self, mask: Any) -> Any:
        """``[..., A]`` booleans, from a mask as the env gives it."""
        self.require_mask_size(mask.shape[-1])
        return mask != 0


class ContinuousActions(Actions):
    """A bounded ``Box``. The agent's numbers are clipped to [-1, 1], and stretched to its bounds."""

    def __init__(self, name: str, space: spaces.Box) -> None:
        if not np.issubdtype(space.low.dtype, np.floating):
            raise UsageError(f"{name} has a Box of whole numbers as actions, {space}. Declare it as MultiDiscrete.")
        self._low, self._high = (bound.astype(float).ravel() for bound in (space.low, space.high))
        # Some envs write the largest float where they mean infinity.
        if not (np.abs([self._low, self._high]) < _HUGE_BOUND).all():
            raise UsageError(
                f"{name} has the unbounded actions {space}, so nothing says how large an action should be. "
                "Give its action space finite bounds, such as Box(-1, 1, shape)."
            )
        self.space = space
        self.shape = (self._low.size,)
        self.bounds = tuple(zip(self._low.tolist(), self._high.tolist(), strict=True))

    def to_env(self, actions: Any) -> Any:
        """This works under ``jax.jit`` too."""
        low, high = (np.broadcast_to(bound, actions.shape) for bound in (self._low, self._high))
        stretched = ((high + low) / 2 + (high - low) / 2 * actions).clip(low, high)
        dtype = self.space.dtype if isinstance(stretched, np.ndarray) else np.float32
        return stretched.astype(dtype).reshape(actions.shape[:-1] + (self.space.shape or ()))

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        width = np.where(self._high > self._low, self._high - self._low, 1)
        return ((2 * actions.reshape(len(actions), -1) - self._low - self._high) / width).astype(np.float32)

    def to_dataset(self, actions: np.ndarray) -> np.ndarray:
        return self.to_env(actions).reshape(len(actions), -1).astype(np.float32)


class ListedActions(Actions):
    """A ``Discrete`` space, or every combination of several choices, of which the last varies fastest."""

    def __init__(self, name: str, space: spaces.Space) -> None:
        self.space = space
        if isinstance(space, spaces.Discrete):
            self._sizes = [int(space.n)]
            self.first = int(space.start)
        elif isinstance(space, spaces.MultiDiscrete):
            self._sizes = space.nvec.ravel().tolist()
        elif isinstance(space, spaces.MultiBinary):
            self._sizes = [2] * math.prod(space.shape)
        else:
            raise UsageError(
                f"{name} has the actions {space}. Wrap it to take a Discrete, MultiDiscrete, MultiBinary or Box space."
            )
        self.count = math.prod(self._sizes)
        if self.count > MOST_COMBINATIONS and not isinstance(space, spaces.Discrete):
            raise UsageError(
                f"{name} has the actions {space}, which make {self.count:,} combinations. Each needs a value of its "
                f"own, so the most is {MOST_COMBINATIONS:,}. Wrap the env to offer only the useful ones, as Discrete."
            )

    def to_env(self, numbers: np.ndarray) -> np.ndarray:
        if isinstance(self.space, spaces.Discrete):
            return numbers + self.first
        choices = self._choices[numbers].reshape(np.shape(numbers) + (self.space.shape or ()))
        return (choices + getattr(self.space, "start", 0)).astype(self.space.dtype)

    def for_each_env(self, numbers: np.ndarray) -> list[Any]:
        if isinstance(self.space, spaces.Discrete):
            return [number + self.first for number in numbers.tolist()]
        return super().for_each_env(numbers)

    def to_dataset(self, actions: np.ndarray) -> np.ndarray:
        return actions + self.first

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        choices = np.asarray(actions) - getattr(self.space, "start", 0)
        return np.ravel_multi_index(tuple(choices.reshape(len(choices), -1).T), self._sizes)

    def require_mask_size(self, size: int) -> None:
        if size not in (sum(self._sizes), self.count):
            raise UsageError(
                f"its action_mask has {size} entries, and the actions {self.space} need {sum(self._sizes)}"
            )

    def allowed(self, mask: Any) -> Any:
        """``[..., A]`` booleans, from a mask of either each choice's options in turn, or of every combination."""
        self.require_mask_size(mask.shape[-1])
        if len(self._sizes) == 1 or mask.shape[-1] != sum(self._sizes):
            return mask != 0
        offsets = np.cumsum([0, *self._sizes[:-1]])
        return (mask[..., self._choices + offsets] != 0).all(axis=-1)

    @functools.cached_property
    def _choices(self) -> np.ndarray:
        """``[A, choices]``: the option that each action takes of each choice."""
        return np.stack(np.unravel_index(np.arange(self.count), self._sizes), axis=1)
