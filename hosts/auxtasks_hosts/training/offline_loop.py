"""Updates from a fixed dataset. No env is stepped, so a step is only the unit in which periods are counted."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from jax import Array

from auxtasks import PyTree
from auxtasks_hosts.compiler import Compiler, bytes_of
from auxtasks_hosts.data.fixed_replay import FixedReplay
from auxtasks_hosts.data.replay import Sequences
from auxtasks_hosts.envs.base import Environment
from auxtasks_hosts.training.algorithm import Algorithm, LearnerState
from auxtasks_hosts.training.loop import Actor, Arrays, Carry, Loop, WholeLoop, pad

_MOST_UPDATES = 128
_MOST_BYTES = 1 << 24
_MOST_STEPS = 4096


class OfflineLoop(WholeLoop[Environment]):
    """NumPy gathers a stretch's batches and one compiled call learns from them, so no device holds the dataset.

    Args:
        evaluator: a loop that plays the env, if the algorithm acts.
    """

    frames_per_slot = 2

    def __init__(
        self, data: FixedReplay, algorithm: Algorithm[Any], compiler: Compiler, evaluator: Loop[Any] | None
    ) -> None:
        self._data, self._evaluator = data, evaluator
        rule = algorithm.rule
        batch = jax.eval_shape(lambda: data.buffer.blank(algorithm.env, rule.batch_size, algorithm.objective.horizon))
        updates = int(np.clip(_MOST_BYTES // bytes_of(batch), 1, _MOST_UPDATES))
        self.longest_stretch = min(updates * rule.update_every, _MOST_STEPS)
        super().__init__(algorithm.env, algorithm, compiler)

    def run_stretch(self, carry: Carry, own: Sequences, shared: PyTree) -> Carry:
        length, updates, sync = shared

        def update(u: Array, state: LearnerState) -> LearnerState:
            return self.algorithm.learn(state, jax.tree.map(lambda column: column[u], own))

        def step(t: Array, state: LearnerState) -> LearnerState:
            return self._sync_if_due(jax.lax.fori_loop(updates[t], updates[t + 1], update, state), sync[t])

        return jax.lax.fori_loop(0, length, step, carry[0]), None

    def inputs(self, stop: int) -> tuple[PyTree, PyTree]:
        schedule = self.schedule
        stretch = schedule.stretch(self.seed, self.vector_step, stop)
        chosen = pad(stretch.chosen, schedule.most_updates)
        rows = self.read(np.concatenate(chosen, axis=1))
        batches = jax.tree.map(lambda column: column.reshape(len(chosen), -1, *column.shape[1:]), rows)
        updates, sync = (pad(array, schedule.longest_stretch + 1) for array in (stretch.updates, stretch.sync))
        return batches, (np.int32(stop - self.vector_step), updates, sync)

    def begin(self, seed: int, state: LearnerState, vector_step: int = 0, saved: Arrays | None = None) -> None:
        self.seed, self.state, self.vector_step = seed, state, vector_step
        self.actor = Actor.starting(np.zeros(0))

    def read(self, chosen: np.ndarray) -> Sequences:
        return self._data.read(chosen, self.algorithm.objective.horizon)

    def evaluate(self, params: PyTree, seeds: np.random.SeedSequence, episodes: int, progress: bool) -> np.ndarray:
        assert self._evaluator is not None
        return self._evaluator.evaluate(params, seeds, episodes, progress)

    def save(self) -> Arrays:
        return {}

    def end(self) -> None:
        """The dataset stays, for the next run."""
