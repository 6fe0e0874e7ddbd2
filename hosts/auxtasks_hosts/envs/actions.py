"""An env's action space as one flat set of actions, numbered from 0."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from auxtasks import UsageError

MOST_COMBINATIONS = 4096


class Actions:
    """A ``Discrete`` space, or every combination of several choices, of which the last varies fastest.

    Attributes:
        count: A.
        first: the number under which a dataset holds action 0.
    """

    def __init__(self, name: str, space: spaces.Space) -> None:
        self.space = space
        self.first = 0
        if isinstance(space, spaces.Discrete):
            self._sizes = [int(space.n)]
            self.first = int(space.start)
        elif isinstance(space, spaces.MultiDiscrete):
            self._sizes = space.nvec.ravel().tolist()
        elif isinstance(space, spaces.MultiBinary):
            self._sizes = [2] * math.prod(space.shape)
        else:
            kind = "continuous actions" if isinstance(space, spaces.Box) else "actions"
            raise UsageError(
                f"{name} has {kind}, {space}. DQN needs a Discrete action space, as in CartPole-v1, "
                "or a MultiDiscrete or MultiBinary one."
            )
        self.count = math.prod(self._sizes)
        if self.count > MOST_COMBINATIONS and not isinstance(space, spaces.Discrete):
            raise UsageError(
                f"{name} has the actions {space}, which make {self.count:,} combinations. Each needs a value of its "
                f"own, so the most is {MOST_COMBINATIONS:,}. Wrap the env to offer only the useful ones, as Discrete."
            )

    def to_env(self, numbers: np.ndarray) -> np.ndarray:
        """``[...]`` numbers as the ``[..., *space.shape]`` actions that the env takes."""
        if isinstance(self.space, spaces.Discrete):
            return numbers + self.first
        choices = self._choices[numbers].reshape(np.shape(numbers) + (self.space.shape or ()))
        return (choices + getattr(self.space, "start", 0)).astype(self.space.dtype)

    def for_each_env(self, numbers: np.ndarray) -> list[Any]:
        """``[N]`` numbers as the argument of each env's ``step``."""
        if isinstance(self.space, spaces.Discrete):
            return [number + self.first for number in numbers.tolist()]
        return list(self.to_env(numbers))

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """The reverse of ``to_env``, for a batch."""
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
