"""A copy of the Python loop's replay on a GPU, so that an update is sent its batch's slots and not their frames."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from auxtasks_hosts.data.replay import NumpyStorage, ReplayBuffer, Steps
from auxtasks_hosts.envs.base import Environment, along_rows

# New steps are sent in blocks of this many vector steps, or sooner if a batch needs one of them.
_BLOCK = 32
# There is room for the first frames of episodes that are this long on average.
_SHORTEST_EPISODES = 16


class MirroredStorage(NamedTuple):
    """``NumpyStorage`` in arrays.

    Attributes:
        first_row: for a slot at which an episode begins, the row of ``firsts`` that holds its first frame.
        previous_slot: for each slot, that of the same env's step before.
    """

    steps: Steps
    firsts: Any
    first_row: Any
    previous_slot: Any

    def frames_before(self, slots: Any) -> Any:
        arrived = self.steps.frame[self.previous_slot[slots]]
        return jnp.where(along_rows(self.steps.age[slots] == 0, arrived), self.firsts[self.first_row[slots]], arrived)


class ReplayMirror:
    """Follows a ``NumpyStorage``, which stays the one that checkpoints save."""

    def __init__(self, buffer: ReplayBuffer, env: Environment, source: NumpyStorage, vector_step: int) -> None:
        self._buffer, self._source = buffer, source
        self._block = min(_BLOCK, buffer.slots // buffer.num_envs)
        self._firsts_sent = 0
        # A resumed run sends all that it has stored.
        self._sent_to = max(vector_step - buffer.slots // buffer.num_envs, 0)
        self._storage = MirroredStorage(
            steps=buffer.empty(env, jnp),
            firsts=jnp.zeros((_room_for_firsts(buffer), *env.frame_shape), env.frame_dtype),
            first_row=jnp.zeros(buffer.slots, np.int32),
            previous_slot=jnp.roll(jnp.arange(buffer.slots), buffer.num_envs),
        )

    @staticmethod
    def bytes_needed(buffer: ReplayBuffer, env: Environment) -> int:
        return buffer.bytes_needed(env, 1) * (buffer.slots + _room_for_firsts(buffer)) // buffer.slots

    @property
    def has_room(self) -> bool:
        """Whether every stored episode's first frame fits. Once it is False, the mirror must not be read again."""
        return len(self._source.firsts) <= len(self._storage.firsts)

    def holding(self, chosen: np.ndarray, horizon: int, vector_step: int) -> MirroredStorage:
        """The storage, with every step that the chosen sequences read, now that so many have been stored."""
        unsent = vector_step - self._sent_to
        if unsent >= self._block or chosen[1].min() < unsent + horizon:
            for start in range(self._sent_to, vector_step, self._block):
                self._send(start, min(start + self._block, vector_step))
            self._sent_to = vector_step
        return self._storage

    def _send(self, start: int, stop: int) -> None:
        buffer = self._buffer
        # Every block is of one size, so that one program serves them all. A short one repeats its last step.
        vector_steps = np.minimum(np.arange(start, start + self._block), stop - 1)
        slots = (buffer.slot_of(vector_steps)[:, None] + np.arange(buffer.num_envs)).ravel().astype(np.int32)
        steps = Steps(*(column[slots] for column in self._source.steps))
        self._storage = _with_steps(self._storage, slots, steps)
        new = slice((stop - start) * buffer.num_envs)
        for slot in slots[new][steps.age[new] == 0].tolist():
            row = self._firsts_sent % len(self._storage.firsts)
            self._storage = _with_first(self._storage, slot, row, self._source.firsts[slot])
            self._firsts_sent += 1


def _room_for_firsts(buffer: ReplayBuffer) -> int:
    return buffer.slots // _SHORTEST_EPISODES + buffer.num_envs


@jax.jit(donate_argnums=0)
def _with_steps(storage: MirroredStorage, slots: Any, steps: Steps) -> MirroredStorage:
    return storage._replace(steps=jax.tree.map(lambda column, rows: column.at[slots].set(rows), storage.steps, steps))


@jax.jit(donate_argnums=0)
def _with_first(storage: MirroredStorage, slot: Any, row: Any, frame: Any) -> MirroredStorage:
    return storage._replace(firsts=storage.firsts.at[row].set(frame), first_row=storage.first_row.at[slot].set(row))
