"""When to explore, update and copy the target network, and which steps each update learns from.

All of it is a function of the seed and the step, and both loops follow it. So a run does not depend on where it
was paused. A *vector step* is one step of all N envs.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from auxtasks_hosts.data.replay import ReplayBuffer
from auxtasks_hosts.seeds import Stream, derive

_MOST_DRAWS_IN_A_STRETCH = 2**18


@dataclasses.dataclass(frozen=True, kw_only=True)
class UpdateRule:
    """What ``replay`` and ``rollouts`` give. Periods count agent steps, summed over envs.

    Attributes:
        size: the transitions that are kept.
        target_every: 0 if there is no target network.
        in_order: a batch is all the kept transitions, oldest first, and not a random draw.
    """

    size: int
    batch_size: int
    update_every: int
    warmup: int = 0
    target_every: int = 0
    n_step: int = 1
    in_order: bool = False


def replay(
    *, size: int, batch_size: int, update_every: int, warmup: int = 0, target_every: int = 0, n_step: int = 1
) -> UpdateRule:
    """Learn from uniform draws among the last ``size`` transitions, once the ``warmup`` is over."""
    return UpdateRule(
        size=size,
        batch_size=batch_size,
        update_every=update_every,
        warmup=warmup,
        target_every=target_every,
        n_step=n_step,
    )


def rollouts(*, steps: int, num_envs: int) -> UpdateRule:
    """Learn from the last ``steps`` of every env, each time that they have taken so many.

    Row ``t * num_envs + e`` of the batch is step t of env e. ``batch.extras["followed"]`` is 1 where that env's
    next row belongs to the same episode, and 0 where the episode or the rollout ends.
    """
    size = steps * num_envs
    return UpdateRule(size=size, batch_size=size, update_every=size, in_order=True)


class Stretch(NamedTuple):
    """The work of T vector steps. In each, the envs step, then the updates run, then the target may be copied.

    Attributes:
        slot: ``[T]``, where the step is stored.
        random_action: ``[T, N]``, the draw of a random action, or -1 to take the agent's own.
        updates: ``[T + 1]``. Vector step t runs the updates from ``updates[t]`` up to ``updates[t + 1]``.
        sync: ``[T]``, 1 where the target network is copied.
        chosen: ``[updates, 2, B]``, each update's transitions, as ``ReplayBuffer.choose`` gives them.
    """

    slot: Any
    random_action: Any
    updates: Any
    sync: Any
    chosen: Any


class Schedule:
    """Each event runs at the first vector step that reaches it, so that no period drifts.

    Attributes:
        longest_stretch, most_updates: the most vector steps, and the most updates, in one stretch.
    """

    def __init__(
        self, rule: UpdateRule, buffer: ReplayBuffer, epsilon: Callable[[Any], Any], draw_range: int, longest: int
    ) -> None:
        self._rule, self._buffer, self._epsilon, self._draw_range = rule, buffer, epsilon, draw_range
        updates_per_vector_step = buffer.num_envs / rule.update_every
        draws_per_vector_step = updates_per_vector_step * rule.batch_size + buffer.num_envs
        self.longest_stretch = int(np.clip(_MOST_DRAWS_IN_A_STRETCH // draws_per_vector_step, 1, longest))
        self.most_updates = math.ceil(self.longest_stretch * updates_per_vector_step) + 1

    def updates_by(self, steps: Any) -> Any:
        """How many updates have run after so many agent steps."""
        return np.maximum(steps - self._rule.warmup, 0) // self._rule.update_every

    def reach(self, updates: int, start: int) -> int:
        """The last vector step that can be reached from ``start`` with at most so many updates."""
        rule, num_envs = self._rule, self._buffer.num_envs
        first_excluded = int(self.updates_by(start * num_envs)) + updates + 1
        return (rule.warmup + first_excluded * rule.update_every - 1) // num_envs

    def stretch(self, seed: int, start: int, stop: int) -> Stretch:
        """The work from vector step ``start`` up to ``stop``."""
        rule, num_envs = self._rule, self._buffer.num_envs
        vector_steps = np.arange(start, stop + 1)
        steps = vector_steps * num_envs
        draws = _uniforms(seed, Stream.EXPLORATION, start, stop, (2, num_envs))
        explores = draws[:, 0] < self._epsilon(steps[:-1, None])
        updates = self.updates_by(steps)
        written = np.repeat(vector_steps[1:], np.diff(updates))[:, None]
        samples = _uniforms(seed, Stream.REPLAY, updates[0], updates[-1], (rule.batch_size,))
        syncs = steps // rule.target_every if rule.target_every else np.zeros_like(steps)
        stretch = Stretch(
            slot=self._buffer.slot_of(vector_steps[:-1]),
            random_action=np.where(explores, draws[:, 1] * self._draw_range, -1),
            updates=updates - updates[0],
            sync=np.diff(syncs) > 0,
            chosen=self._buffer.choose(written, samples),
        )
        return Stretch(*(array.astype(np.int32, copy=False) for array in stretch))


def _uniforms(seed: int, stream: Stream, start: int, stop: int, shape: tuple[int, ...]) -> np.ndarray:
    """Rows ``start`` up to ``stop`` of an endless table of uniform numbers."""
    bits = np.random.PCG64(derive(seed, stream)).advance(int(start) * math.prod(shape))
    return np.random.Generator(bits).random((stop - start, *shape))
