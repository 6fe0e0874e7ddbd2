"""Replay: a ring with one slot for each env at each tick, and one set of rules for reading it.

A tick is one step of all N envs. Tick t of env e lies in slot ``(t * N + e) % slots``, so an env's next
step is N slots on. A slot holds single frames; stacks and sequences are put together when sampled. Each
slot knows its ``age``, the steps since its episode began, and that alone keeps episodes apart.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from auxtasks_hosts.dqn.envs.base import Env, along_rows


class Steps(NamedTuple):
    """What a slot holds beside its first frame. ``frame`` is where the step arrived."""

    action: Any
    reward: Any
    terminated: Any
    age: Any
    frame: Any


class Windows(NamedTuple):
    """B runs of k consecutive steps, as ``[B, k]``, with the ``[B, D + k, ...]`` frames that span them."""

    action: Any
    reward: Any
    terminated: Any
    valid: Any
    frames: Any


@dataclasses.dataclass(frozen=True)
class Ring:
    """The index rules, in array code that runs on NumPy and under ``jax.jit`` alike.

    Attributes:
        size: the transitions that can be sampled, rounded up to whole ticks.
        depth: D, the frames in a stack.
    """

    size: int
    num_envs: int
    depth: int

    @property
    def ticks(self) -> int:
        return -(-self.size // self.num_envs)

    @property
    def slots(self) -> int:
        # The oldest transition that can be sampled still needs the frames before it.
        return (self.ticks + self.depth) * self.num_envs

    def slot_of(self, tick: Any) -> Any:
        """Where a tick's N slots begin."""
        return tick * self.num_envs % self.slots

    def choose(self, written: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """``[..., 2, B]``: uniformly drawn slots, and the ticks written since each, after ``written`` ticks."""
        back = (uniforms * np.minimum(written, self.ticks) * self.num_envs).astype(np.int64)
        slots = (written * self.num_envs - 1 - back) % self.slots
        return np.stack([slots, back // self.num_envs], axis=-2).astype(np.int32)

    def read(self, storage: DeviceStorage | HostStorage, chosen: Any, length: int) -> Windows:
        """The windows of ``length`` steps that start at the chosen slots."""
        steps, (slot, ticks_since) = storage.steps, chosen
        xp = steps.age.__array_namespace__()

        def shifted(offsets: Any) -> Any:
            return (slot[:, None] + offsets * self.num_envs) % self.slots

        ahead, behind = (np.arange(length, dtype=np.int32)[None], np.arange(1 - self.depth, 1, dtype=np.int32)[None])
        window, valid = slot[:, None], xp.ones((len(slot), 1), bool)
        if length > 1:
            valid = (ahead <= ticks_since[:, None]) & (steps.age[shifted(ahead)] == steps.age[window] + ahead)
            # Past its end a window repeats its first step, which is finite and from the right episode.
            window = shifted(ahead * valid)
        if self.depth > 1:
            begun = steps.age[slot][:, None] + behind >= 0
            past = storage.frames_before(shifted(behind * begun))
            past = past * along_rows(begun, past).astype(past.dtype)
        else:
            past = storage.frames_before(slot[:, None])
        frames = xp.concat([past, steps.frame[window]], axis=1)
        return Windows(steps.action[window], steps.reward[window], steps.terminated[window], valid, frames)

    def empty(self, env: Env, xp: Any) -> Steps:
        action, reward, terminated, age = (
            xp.zeros(self.slots, dtype) for dtype in (np.int32, np.float32, bool, np.int32)
        )
        frames = xp.zeros((self.slots, *env.frame_shape), env.frame_dtype)
        return Steps(action, reward, terminated, age, frames)

    def bytes_needed(self, env: Env, frames_per_slot: int) -> int:
        return self.slots * (13 + frames_per_slot * math.prod(env.frame_shape) * np.dtype(env.frame_dtype).itemsize)


class DeviceStorage(NamedTuple):
    """For the compiled loop. Its frames are small, so each slot keeps both of its own, and reads are gathers."""

    steps: Steps
    before: Any

    @classmethod
    def empty(cls, ring: Ring, env: Env) -> DeviceStorage:
        steps = ring.empty(env, jnp)
        return cls(steps, jnp.zeros_like(steps.frame))

    def frames_before(self, slots: Any) -> Any:
        return self.before[slots]

    def written(self, slot: Any, steps: Steps, before: Any) -> DeviceStorage:
        def write(ring: Any, rows: Any) -> Any:
            return jax.lax.dynamic_update_slice_in_dim(ring, rows, slot, axis=0, allow_negative_indices=False)

        return jax.tree.map(write, self, DeviceStorage(steps, before))


class HostStorage:
    """For the Python loop. Each frame is kept once: a step begins where its env's last step arrived.

    Attributes:
        firsts: the frames with which episodes began, by slot.
    """

    def __init__(self, ring: Ring, env: Env) -> None:
        self._num_envs = ring.num_envs
        self.steps = ring.empty(env, np)
        self.firsts: dict[int, np.ndarray] = {}

    def frames_before(self, slots: np.ndarray) -> np.ndarray:
        frames = self.steps.frame[slots - self._num_envs]
        beginnings = self.steps.age[slots] == 0
        if beginnings.any():
            frames[beginnings] = [self.firsts[slot] for slot in slots[beginnings].tolist()]
        return frames

    def write(self, slot: int, steps: Steps, before: np.ndarray) -> None:
        for ring, rows in zip(self.steps, steps, strict=True):
            ring[slot : slot + self._num_envs] = rows
        for env, age in enumerate(steps.age.tolist()):
            if age == 0:
                self.firsts[slot + env] = before[env].copy()
            else:
                self.firsts.pop(slot + env, None)
