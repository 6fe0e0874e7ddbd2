"""When to explore, update and sync, and what to sample: all a function of the seed and the step.

Both loops follow this one plan. Since it holds no state, a run does not depend on where it was paused.
"""

import enum
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from auxtasks_hosts.dqn.replay import Ring


class Stream(enum.IntEnum):
    """The independent uses of a run's seed."""

    PARAMETERS = 0
    UPDATES = 1
    ENVS = 2
    EXPLORATION = 3
    REPLAY = 4
    EVALUATION = 5
    MEASUREMENT = 6
    SAMPLE = 7


def derive(seed: int, stream: Stream, tick: int = 0) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(stream, tick))


def key_data(seeds: np.random.SeedSequence) -> np.ndarray:
    return seeds.generate_state(2)


def as_key(data: Any) -> jax.Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def env_seeds(seeds: np.random.SeedSequence, count: int) -> list[int]:
    """Unrelated seeds, below the 2³¹ that Atari takes. With ``seed + i``, neighbouring runs would share envs."""
    return (seeds.generate_state(count) >> 1).tolist()


class Plan(NamedTuple):
    """T ticks of work. At each the envs step, then the updates run, then the target may be copied.

    Attributes:
        slot: ``[T]``, where replay is written.
        random_action: ``[T, N]``, an action to take, or -1 to act greedily.
        updates: ``[T + 1]``; tick t runs those from ``updates[t]`` up to ``updates[t + 1]``.
        sync: ``[T]``, 1 where the target is copied.
        chosen: ``[updates, 2, B]``, each update's sample, from ``Ring.choose``.
    """

    slot: Any
    random_action: Any
    updates: Any
    sync: Any
    chosen: Any


class Schedule:
    """Periods count agent steps. Each event runs at the first tick that reaches its step, so none drifts."""

    def __init__(self, settings: Any, ring: Ring, num_actions: int, most_ticks: int) -> None:
        self._settings, self._ring, self._num_actions = settings, ring, num_actions
        updates_per_tick = settings.num_envs / settings.update_every
        draws_per_tick = updates_per_tick * settings.batch_size + settings.num_envs
        self.most_ticks = int(np.clip(2**18 // draws_per_tick, 1, most_ticks))
        self.most_updates = math.ceil(self.most_ticks * updates_per_tick) + 1

    def updates_by(self, steps: Any) -> Any:
        return np.maximum(steps - self._settings.warmup, 0) // self._settings.update_every

    def last_tick_within(self, updates: int, start: int) -> int:
        """The last tick that is reached from ``start`` with at most so many updates."""
        settings = self._settings
        first_excluded = int(self.updates_by(start * settings.num_envs)) + updates + 1
        return (settings.warmup + first_excluded * settings.update_every - 1) // settings.num_envs

    def epsilon(self, steps: Any) -> Any:
        """The rate of random actions after so many steps."""
        settings = self._settings
        progress = np.clip((steps - settings.warmup) / max(settings.epsilon_steps, 1e-9), 0, 1)
        return 1 - progress * (1 - settings.epsilon)

    def plan(self, seed: int, start: int, stop: int) -> Plan:
        """The work of ticks ``start`` up to ``stop``."""
        settings, ticks = self._settings, np.arange(start, stop + 1)
        steps = ticks * settings.num_envs
        draws = _uniforms(seed, Stream.EXPLORATION, start, stop, (2, settings.num_envs))
        explore = draws[:, 0] < self.epsilon(steps[:-1, None])
        updates = self.updates_by(steps)
        written = np.repeat(ticks[1:], np.diff(updates))[:, None]
        samples = _uniforms(seed, Stream.REPLAY, updates[0], updates[-1], (settings.batch_size,))
        plan = Plan(
            slot=self._ring.slot_of(ticks[:-1]),
            random_action=np.where(explore, draws[:, 1] * self._num_actions, -1),
            updates=updates - updates[0],
            sync=np.diff(steps // settings.target_every) > 0,
            chosen=self._ring.choose(written, samples),
        )
        return Plan(*(array.astype(np.int32, copy=False) for array in plan))


def _uniforms(seed: int, stream: Stream, start: int, stop: int, shape: tuple[int, ...]) -> np.ndarray:
    """Rows ``start`` up to ``stop`` of an endless table of uniform numbers."""
    bits = np.random.PCG64(derive(seed, stream)).advance(int(start) * math.prod(shape))
    return np.random.Generator(bits).random((stop - start, *shape))
