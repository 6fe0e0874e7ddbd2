"""The replay buffer: a ring with one slot for each env at each vector step, and the rules for reading it.

A vector step is one step of all N envs. Step t of env e lies in slot ``(t * N + e) % slots``, so an env's next step
is N slots on. A slot holds single frames, and stacks and sequences are put together when they are read. Each slot
knows its ``age``, the steps since its episode began, and that alone keeps episodes apart.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from auxtasks_hosts.envs.base import Environment, along_rows


class Steps(NamedTuple):
    """What a slot holds beside its first frame. ``frame`` is where the step arrived."""

    action: Any
    reward: Any
    terminated: Any
    age: Any
    frame: Any


class Sequences(NamedTuple):
    """B sequences of k consecutive steps, as ``[B, k]``, with the ``[B, D + k, ...]`` frames that span them.

    Attributes:
        followed: ``[B]``, for a rollout only: whether the env's next step is stored, and is of the same episode.
    """

    action: Any
    reward: Any
    terminated: Any
    valid: Any
    frames: Any
    followed: Any = None


class Storage(Protocol):
    """The arrays behind a buffer."""

    @property
    def steps(self) -> Steps: ...

    def frames_before(self, slots: Any) -> Any:
        """The frames from which the steps in these slots set out."""


@dataclasses.dataclass(frozen=True)
class ReplayBuffer:
    """The index rules, in array code that runs on NumPy and under ``jax.jit`` alike.

    Attributes:
        size: the transitions that can be sampled, rounded up to whole vector steps.
        depth: D, the frames in a stack.
        in_order: a batch is a whole rollout, oldest step first, and not a random draw.
    """

    size: int
    num_envs: int
    depth: int
    in_order: bool = False

    @property
    def vector_steps(self) -> int:
        return -(-self.size // self.num_envs)

    @property
    def slots(self) -> int:
        # The oldest transition that can be sampled still needs the frames before it.
        return (self.vector_steps + self.depth) * self.num_envs

    def slot_of(self, vector_step: Any) -> Any:
        """Where a vector step's N slots begin."""
        return vector_step * self.num_envs % self.slots

    def choose(self, written: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """``[..., 2, B]``: a batch's slots, and the vector steps since each, once ``written`` have been stored."""
        if self.in_order:
            uniforms = np.broadcast_to((np.arange(self.size)[::-1] + 0.5) / self.size, uniforms.shape)
        back = (uniforms * np.minimum(written, self.vector_steps) * self.num_envs).astype(np.int64)
        slots = (written * self.num_envs - 1 - back) % self.slots
        return np.stack([slots, back // self.num_envs], axis=-2).astype(np.int32)

    def read(self, storage: Storage, chosen: Any, length: int) -> Sequences:
        """The sequences of ``length`` steps that start at the chosen slots."""
        steps, (slot, steps_since) = storage.steps, chosen
        xp = steps.age.__array_namespace__()

        def shifted(offsets: Any) -> Any:
            return (slot[:, None] + offsets * self.num_envs) % self.slots

        ahead, behind = (np.arange(length, dtype=np.int32)[None], np.arange(1 - self.depth, 1, dtype=np.int32)[None])
        slots, valid = slot[:, None], xp.ones((len(slot), 1), bool)
        if length > 1:
            valid = (ahead <= steps_since[:, None]) & (steps.age[shifted(ahead)] == steps.age[slots] + ahead)
            # Past its end a sequence repeats its first step, which is finite and from the right episode.
            slots = shifted(ahead * valid)
        if self.depth > 1:
            begun = steps.age[slot][:, None] + behind >= 0
            past = storage.frames_before(shifted(behind * begun))
            past = past * along_rows(begun, past).astype(past.dtype)
        else:
            past = storage.frames_before(slot[:, None])
        frames = xp.concat([past, steps.frame[slots]], axis=1)
        followed = None
        if self.in_order:
            followed = (steps_since > 0) & (steps.age[(slot + self.num_envs) % self.slots] > 0)
        return Sequences(steps.action[slots], steps.reward[slots], steps.terminated[slots], valid, frames, followed)

    def blank(self, env: Environment, rows: int, length: int) -> Sequences:
        """Zeros in the shapes that ``read`` gives."""
        action = jnp.zeros((rows, length, *env.action_shape), env.action_dtype)
        columns = [action, *(jnp.zeros((rows, length), dtype) for dtype in (np.float32, bool, bool))]
        frames = jnp.zeros((rows, self.depth + length, *env.frame_shape), env.frame_dtype)
        return Sequences._make([*columns, frames, jnp.zeros(rows, bool) if self.in_order else None])

    def empty(self, env: Environment, xp: Any) -> Steps:
        action = xp.zeros((self.slots, *env.action_shape), env.action_dtype)
        reward, terminated, age = (xp.zeros(self.slots, dtype) for dtype in (np.float32, bool, np.int32))
        frames = xp.zeros((self.slots, *env.frame_shape), env.frame_dtype)
        return Steps(action, reward, terminated, age, frames)

    def bytes_needed(self, env: Environment, frames_per_slot: int) -> int:
        frame_bytes = math.prod(env.frame_shape) * np.dtype(env.frame_dtype).itemsize
        return self.slots * (9 + 4 * math.prod(env.action_shape) + frames_per_slot * frame_bytes)


class DeviceStorage(NamedTuple):
    """For the compiled loop. Its frames are small, so each slot keeps both of its own, and reads are gathers."""

    steps: Steps
    before: Any

    @classmethod
    def empty(cls, buffer: ReplayBuffer, env: Environment) -> DeviceStorage:
        steps = buffer.empty(env, jnp)
        return cls(steps, jnp.zeros_like(steps.frame))

    def frames_before(self, slots: Any) -> Any:
        return self.before[slots]

    def written(self, slot: Any, steps: Steps, before: Any) -> DeviceStorage:
        def write(column: Any, rows: Any) -> Any:
            return jax.lax.dynamic_update_slice_in_dim(column, rows, slot, axis=0, allow_negative_indices=False)

        return jax.tree.map(write, self, DeviceStorage(steps, before))


class NumpyStorage:
    """For the Python loop. Each frame is kept once: a step begins where its env's last step arrived.

    Attributes:
        firsts: the frames with which episodes began, by slot.
    """

    def __init__(self, buffer: ReplayBuffer, env: Environment) -> None:
        self._num_envs = buffer.num_envs
        self.steps = buffer.empty(env, np)
        self.firsts: dict[int, np.ndarray] = {}

    def frames_before(self, slots: np.ndarray) -> np.ndarray:
        frames = self.steps.frame[slots - self._num_envs]
        beginnings = self.steps.age[slots] == 0
        if beginnings.any():
            frames[beginnings] = [self.firsts[slot] for slot in slots[beginnings].tolist()]
        return frames

    def write(self, slot: int, steps: Steps, before: np.ndarray) -> None:
        for column, rows in zip(self.steps, steps, strict=True):
            column[slot : slot + self._num_envs] = rows
        for env, age in enumerate(steps.age.tolist()):
            if age == 0:
                self.firsts[slot + env] = before[env].copy()
            else:
                self.firsts.pop(slot + env, None)
