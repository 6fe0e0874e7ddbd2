"""Action masks: reading them, and keeping them in frames. What takes arrays takes those of NumPy or JAX."""

import dataclasses
import math
from typing import Any

import numpy as np

from auxtasks import UsageError

MASK_KEY = "action_mask"


def as_flags(mask: Any) -> np.ndarray:
    """A mask as an env gives it, as an array. A tuple has a mask for each of several choices, which are joined."""
    if isinstance(mask, tuple) and all(isinstance(part, tuple) or np.ndim(part) for part in mask):
        return np.concatenate([as_flags(part) for part in mask], axis=-1)
    flags = np.asarray(mask)
    if flags.ndim == 0 or (flags.dtype != bool and not ((flags == 0) | (flags == 1)).all()):
        raise UsageError(f"an action_mask must hold 1 for each allowed action and 0 for the others, not {mask!r}")
    return flags


def all_if_none(allowed: Any) -> Any:
    """A state that allows no action is one where the episode is over, and a maximum over nothing would be infinite."""
    return allowed | ~allowed.any(axis=-1, keepdims=True)


@dataclasses.dataclass(frozen=True)
class AppendedMask:
    """Frames that are a *plain* frame, flattened, and then a mask that is no part of the observation."""

    plain_shape: tuple[int, ...]
    num_actions: int

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return (math.prod(self.plain_shape) + self.num_actions,)

    def join(self, plain: Any, allowed: Any = None) -> Any:
        """Without a mask, every action is allowed."""
        xp = plain.__array_namespace__()
        leading = leading_axes(plain, self.plain_shape)
        if allowed is None:
            allowed = xp.ones((*leading, self.num_actions), bool)
        flat = plain.reshape(*leading, math.prod(self.plain_shape))
        return xp.concat([flat, allowed.astype(plain.dtype)], axis=-1)

    def plain(self, frames: Any) -> Any:
        return frames[..., : -self.num_actions].reshape(frames.shape[:-1] + self.plain_shape)

    def allowed(self, frames: Any) -> Any:
        return frames[..., -self.num_actions :] != 0


def leading_axes(array: Any, shape: tuple[int, ...], what: str = "an observation") -> tuple[int, ...]:
    """The axes of an array that come before those of ``shape``."""
    leading = array.shape[: max(array.ndim - len(shape), 0)]
    if array.shape[len(leading) :] != shape:
        raise UsageError(f"{what} has shape {shape}, so {array.shape} is neither one nor a batch of them")
    return leading
