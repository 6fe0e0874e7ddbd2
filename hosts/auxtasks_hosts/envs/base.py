"""What the loops need of an env.

An env emits *frames*, in the compact form that replay keeps: bytes for pixels, an index for a discrete
state. A *stack* is the last D frames, oldest first. ``Environment.observe`` turns stacks into what networks see.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from auxtasks import PyTree, UsageError
from auxtasks.identity.python_code import Inspection, inspect_code
from auxtasks_hosts.envs import pictures
from auxtasks_hosts.envs.actions import Actions, ListedActions
from auxtasks_hosts.envs.masks import AppendedMask, all_if_none
from auxtasks_hosts.mdp import MDP


class StepResult(NamedTuple):
    """One step of N envs. An env whose episode ended has already begun the next.

    Attributes:
        frame: where the step arrived, even if the episode ended there.
        current: what each env shows now: ``frame``, or the first frame of a new episode.
    """

    frame: Any
    reward: Any
    terminated: Any
    ended: Any
    current: Any


def along_rows(mask: Any, like: Any) -> Any:
    """``mask`` with axes appended, so that it broadcasts against ``like``."""
    return mask.reshape(mask.shape + (1,) * (like.ndim - mask.ndim))


def push(stack: Any, frame: Any, fresh: Any) -> Any:
    """Add ``[N, ...]`` frames to ``[N, D, ...]`` stacks. Before a ``fresh`` episode's first frame lie zeros."""
    if stack.shape[1] == 1:
        return frame[:, None]
    xp, kept = stack.__array_namespace__(), stack[:, 1:]
    return xp.concat([xp.where(along_rows(fresh, kept), xp.zeros((), kept.dtype), kept), frame[:, None]], axis=1)


class Environment(abc.ABC):
    """A kind of env. It holds no running episodes.

    Attributes:
        action_shape: ``(D,)`` if actions are continuous, and then ``num_actions`` is 0. The env clips each of the D
            numbers to [-1, 1], and stretches that to its own bounds.
        first_action: what the env calls action 0.
        mdp: the finite MDP whose states its frames are, if there is one.
        bytes_per_copy: the main memory that one running copy takes at least, where that is known.
        masks_actions: whether its frames say which actions may be taken.
        appended_mask: how its frames hold a mask that is no part of the observation, if they do.
        part_shapes: if a rendered frame is a vector that joins images and other parts, the shape of each.
    """

    name: str
    num_actions: int
    action_shape: tuple[int, ...] = ()
    first_action = 0
    frame_shape: tuple[int, ...]
    frame_dtype: Any
    mdp: MDP | None = None
    bytes_per_copy = 0
    masks_actions = False
    appended_mask: AppendedMask | None = None
    part_shapes: tuple[tuple[int, ...], ...] = ()

    @property
    def action_dtype(self) -> Any:
        return np.float32 if self.action_shape else np.int32

    @abc.abstractmethod
    def render(self, frames: Array) -> Array:
        """``[B, *frame_shape]`` frames as float32 vectors, or as images with channels last."""

    @abc.abstractmethod
    def film(self, seed: int) -> Episodes:
        """One copy, which Python steps and which can be pictured."""

    @property
    def played_mdp(self) -> MDP | None:
        """The finite MDP whose rewards it pays, even if an observation is more than that MDP's state."""
        return self.mdp

    @property
    def actions(self) -> Actions:
        """The way from the agent's actions to what the env's own interface takes."""
        return ListedActions(self.name, spaces.Discrete(self.num_actions, start=self.first_action))

    @property
    def plain_shape(self) -> tuple[int, ...]:
        """The shape of a frame without any appended mask."""
        return self.appended_mask.plain_shape if self.appended_mask else self.frame_shape

    @property
    def observation_space(self) -> spaces.Space:
        """The observations, as the env's own interface gives them."""
        if self.frame_dtype == np.uint8:
            return spaces.Box(0, 255, self.plain_shape, np.uint8)
        return spaces.Box(-np.inf, np.inf, self.plain_shape, np.float32)

    def details(self) -> dict[str, Any]:
        """What decides its behaviour, beside its name and the agent's settings."""
        return {}

    def append_mask(self) -> None:
        """Make room for a mask at the end of each frame. ``render`` must then read only ``without_mask(frames)``."""
        self.appended_mask = AppendedMask(self.frame_shape, self.num_actions)
        self.frame_shape = self.appended_mask.frame_shape
        self.masks_actions = True

    def with_mask(self, plain: Any, allowed: Any = None) -> Any:
        """Whole frames, from plain ones and ``[..., A]`` booleans. By default every action is allowed."""
        return self.appended_mask.join(plain, allowed) if self.appended_mask else plain

    def without_mask(self, frames: Any) -> Any:
        return self.appended_mask.plain(frames) if self.appended_mask else frames

    def action_mask(self, frames: Any) -> Any:
        """``[..., A]`` booleans for ``[..., *frame_shape]`` frames, in NumPy or JAX. None if no action is masked.

        At least one action is always allowed, even at a terminal state and in a stack's padding.
        """
        return all_if_none(self.appended_mask.allowed(frames)) if self.appended_mask else None

    def to_frames(self, obs: Any) -> np.ndarray:
        """Observations, as the env's own interface gives them, as frames."""
        return self.with_mask(np.asarray(obs, self.frame_dtype))

    def traced_frames(self, obs: Any) -> Array:
        """The same under ``jax.jit`` and ``jax.grad``, where nothing can be checked."""
        return self.with_mask(jnp.asarray(obs))

    def to_observations(self, frames: np.ndarray) -> np.ndarray:
        """The reverse of ``to_frames``, except that a nested observation stays flat."""
        space = self.observation_space
        plain = self.without_mask(frames)
        return plain + int(space.start) - 1 if isinstance(space, spaces.Discrete) else plain

    def picture(self, frame: np.ndarray) -> np.ndarray:
        """A frame as RGB bytes."""
        return pictures.draw(np.asarray(self.render(jnp.asarray(frame[None]))[0]), self.part_shapes)

    def observe(self, stacks: Any) -> Array:
        """``[..., D, *frame_shape]`` stacks as observations, with the frames joined along the last axis."""
        leading = stacks.shape[: stacks.ndim - len(self.frame_shape)]
        rendered = self.render(jnp.reshape(stacks, (-1, *self.frame_shape)))
        stacked = jnp.moveaxis(rendered.reshape(*leading, *rendered.shape[1:]), len(leading) - 1, -2)
        return stacked.reshape(*stacked.shape[:-2], -1)

    def first_stack(self, frames: Any, depth: int) -> Any:
        """The stacks with which episodes begin."""
        xp = frames.__array_namespace__()
        return xp.stack([xp.zeros_like(frames)] * (depth - 1) + [frames], axis=1)


class JaxEnv(Environment):
    """An env of pure functions, which runs inside the compiled loop."""

    @abc.abstractmethod
    def reset_one(self, key: Array) -> tuple[PyTree, Array]:
        """A state and its frame."""

    @abc.abstractmethod
    def step_one(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, Array, Array, Array, Array]:
        """The state, frame, reward, termination and truncation, with no reset."""

    def film(self, seed: int) -> Episodes:
        return _Stepped(self, seed)

    def reset(self, keys: Array) -> tuple[PyTree, Array]:
        """One episode a key."""
        state, frame = jax.vmap(self.reset_one)(keys)
        # Weakly typed leaves would change type in a checkpoint, and the loop would compile again.
        return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), state), frame.astype(self.frame_dtype)

    def step(self, keys: Array, state: PyTree, actions: Array) -> tuple[PyTree, StepResult]:
        """Step N envs, given ``[2, N]`` keys: one for the step, and one for a reset."""
        stepped, frame, reward, terminated, truncated = jax.vmap(self.step_one)(keys[0], state, actions)
        stepped = jax.tree.map(lambda new, old: new.astype(old.dtype), stepped, state)
        frame, ended = frame.astype(self.frame_dtype), terminated | truncated

        def restart() -> tuple[PyTree, Array]:
            def pick(fresh: Array, old: Array) -> Array:
                return jnp.where(along_rows(ended, old), fresh, old)

            return jax.tree.map(pick, self.reset(keys[1]), (stepped, frame))

        state, current = jax.lax.cond(ended.any(), restart, lambda: (stepped, frame))
        return state, StepResult(frame, reward.astype(jnp.float32), terminated, ended, current)


class Episodes(abc.ABC):
    """N running copies of a ``PythonEnv``.

    Attributes:
        first: their first frames.
    """

    kind: Environment
    first: np.ndarray

    @abc.abstractmethod
    def step(self, actions: np.ndarray) -> StepResult: ...

    def step_during(self, actions: np.ndarray, work: Callable[[], None]) -> StepResult:
        """``step``, and some other work. An env that steps on threads of its own does the two at once."""
        work()
        return self.step(actions)

    @abc.abstractmethod
    def close(self) -> None: ...

    def save(self) -> dict[str, np.ndarray] | None:
        """Plain arrays from which ``PythonEnv.resume`` can go on exactly, or None if it cannot."""
        return None

    def picture(self, frame: np.ndarray) -> np.ndarray:
        """The first copy as RGB bytes, given the frame at which it has just arrived."""
        return self.kind.picture(frame)


class _Stepped(Episodes):
    def __init__(self, kind: JaxEnv, seed: int) -> None:
        self.kind, self._step = kind, jax.jit(kind.step)
        self._key, first_key = jax.random.split(jax.random.key(seed))
        self._state, frames = jax.jit(kind.reset)(first_key[None])
        self.first = np.asarray(frames)

    def step(self, actions: np.ndarray) -> StepResult:
        keys = jax.random.split(self._key, (3, 1))
        self._key, (self._state, result) = keys[0, 0], self._step(keys[1:], self._state, actions)
        return jax.device_get(result)

    def close(self) -> None:
        del self._state


class PythonEnv(Environment):
    """An env that Python steps.

    Attributes:
        allows_many_copies: whether it is known to run beside other copies of itself. A simulator may not, so
            otherwise a run with one env never has two alive.
    """

    allows_many_copies = False

    @abc.abstractmethod
    def start(self, seeds: Sequence[int]) -> Episodes:
        """One copy a seed."""

    def resume(self, saved: dict[str, np.ndarray]) -> Episodes | None:
        """The copies as they were at ``Episodes.save``, or None if they do not come out the same."""
        return None

    def inspect(self) -> Inspection:
        """What ``inspect_code`` finds in whatever of the env is the user's own."""
        return inspect_code()

    def start_evaluation(self, seeds: Sequence[int]) -> Episodes:
        """One copy a seed, whose episodes begin as those of an evaluation do."""
        return self.start(seeds)

    def film(self, seed: int) -> Episodes:
        return self.start([seed])


def numbered_frames(obs: Any, first: int, count: int) -> np.ndarray:
    """Discrete observations as frames, which count from 1 since 0 pads a stack."""
    frames = np.asarray(obs) - first + 1
    if not np.isin(frames, np.arange(1, count + 1)).all():
        raise UsageError(f"an observation must be a whole number from {first} to {first + count - 1}")
    return frames.astype(np.int32)
