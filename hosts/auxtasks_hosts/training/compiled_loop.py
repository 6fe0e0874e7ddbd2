"""Acting, storing and updating as one compiled program, for envs that are written in JAX."""

from __future__ import annotations

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from auxtasks import PyTree
from auxtasks_hosts.compiler import Compiler
from auxtasks_hosts.data.replay import DeviceStorage, Sequences
from auxtasks_hosts.envs.base import JaxEnv, push
from auxtasks_hosts.envs.finite_results import require_finite
from auxtasks_hosts.envs.random_actions import draw_range, exploring
from auxtasks_hosts.progress import busy
from auxtasks_hosts.seeds import Stream, as_key, derive, key_data
from auxtasks_hosts.training.algorithm import LearnerState
from auxtasks_hosts.training.checkpoints import from_arrays, to_arrays
from auxtasks_hosts.training.loop import EVALUATION_LIMIT, Actor, Arrays, Carry, WholeLoop, pad

_STRETCH_SECONDS = 1.0
_FIRST_STRETCH_UPDATES = 4


class CompiledLoop(WholeLoop[JaxEnv]):
    longest_stretch = 1024
    frames_per_slot = 2

    def _compile(self, compiler: Compiler) -> None:
        super()._compile(compiler)
        self._start = compiler(self._first_carry)
        self._read = compiler(self._sequences)
        self._evaluate = compiler(self._play_episodes)
        self._clock = lambda: time.perf_counter() - compiler.seconds
        self._stretch_updates = _FIRST_STRETCH_UPDATES
        self._last_stretch_began = 0.0
        self._last_stretch_updates = 0

    def compile_ahead(self, state: LearnerState, trains_alone: bool) -> None:
        key = np.zeros(2, np.uint32)
        parts = self._start.prepare(key)
        if trains_alone:
            self._advance.prepare((state, parts), *self._planned(0, np.stack([key, key]), 0, 1))
        if self.algorithm.acts:
            self._evaluate.prepare(state.params, key, np.zeros(self.settings.eval_episodes, np.float32))

    def run_stretch(self, carry: Carry, own: PyTree, shared: PyTree) -> Carry:
        algorithm = self.algorithm
        (env_key, acting_key), random_action, chosen = own
        start, length, slot, updates, sync = shared

        def keys_of(vector_step: Array) -> Array:
            return jax.random.split(jax.random.fold_in(as_key(env_key), vector_step), (2, self.settings.num_envs))

        vector_steps = start + jnp.arange(len(slot), dtype=jnp.uint32)
        env_keys = jax.vmap(keys_of)(vector_steps)
        acting_keys = jax.vmap(jax.random.fold_in, (None, 0))(as_key(acting_key), vector_steps)

        def vector_step(t: Array, carry: Carry) -> Carry:
            state, (actor, envs, storage) = carry
            own_actions, task_state = self._act(state, actor.view(), acting_keys[t])
            actions = exploring(self.env, random_action[t], actor.stack, own_actions)
            envs, result = self.env.step(env_keys[t], envs, actions)
            next_actor, steps = actor.after(actions, result, task_state)
            storage = storage.written(slot[t], steps, actor.stack[:, -1])

            def update(u: Array, state: LearnerState) -> LearnerState:
                return algorithm.learn(state, self._sequences(storage, chosen[u]))

            state = jax.lax.fori_loop(updates[t], updates[t + 1], update, state)
            state = self._sync_if_due(state, sync[t])
            return state, (next_actor, envs, storage)

        return jax.lax.fori_loop(0, length, vector_step, carry)

    def begin(self, seed: int, state: LearnerState, vector_step: int = 0, saved: Arrays | None = None) -> None:
        self.seed, self.state, self.vector_step = seed, state, vector_step
        self._last_stretch_updates = 0
        self._keys = np.stack([key_data(derive(seed, stream)) for stream in (Stream.ENVS, Stream.ACTING)])
        parts = self._start(key_data(derive(seed, Stream.ENVS, 1)))
        self.actor, self._envs, self._storage = parts if saved is None else from_arrays(parts, saved)

    def next_stop(self) -> int:
        """Nothing can be shown or stopped during a stretch, so one is kept to about a second.

        One program serves every length, so the numbers do not depend on where these stops fall.
        """
        if self._last_stretch_updates:
            updates_a_second = self._last_stretch_updates / (self._clock() - self._last_stretch_began)
            self._stretch_updates = int(updates_a_second * _STRETCH_SECONDS)
        paced = self.schedule.reach(self._stretch_updates, self.vector_step)
        return min(max(paced, self.vector_step + 1), super().next_stop())

    def inputs(self, stop: int) -> tuple[PyTree, PyTree]:
        done, due = self.schedule.updates_by(np.array([self.vector_step, stop]) * self.settings.num_envs)
        self._last_stretch_began, self._last_stretch_updates = self._clock(), int(due - done)
        return self._planned(self.seed, self._keys, self.vector_step, stop)

    def _planned(self, seed: int, keys: np.ndarray, start: int, stop: int) -> tuple[PyTree, PyTree]:
        schedule = self.schedule
        stretch = schedule.stretch(seed, start, stop)
        slot, random_action, updates, sync = (pad(array, schedule.longest_stretch + 1) for array in stretch[:-1])
        own = keys, random_action, pad(stretch.chosen, schedule.most_updates)
        return own, (np.uint32(start % 2**32), np.int32(stop - start), slot, updates, sync)

    @property
    def carry(self) -> Carry:
        return self.state, (self.actor, self._envs, self._storage)

    @carry.setter
    def carry(self, carry: Carry) -> None:
        self.state, (self.actor, self._envs, self._storage) = carry

    def read(self, chosen: np.ndarray) -> Sequences:
        return self._read(self._storage, chosen)

    def evaluate(self, params: PyTree, seeds: np.random.SeedSequence, episodes: int, progress: bool) -> np.ndarray:
        with busy(progress, "evaluating"):
            returns = np.asarray(self._evaluate(params, key_data(seeds), np.zeros(episodes, np.float32)), float)
        require_finite(self.env, "in an evaluation", {"a reward or an observation": returns})
        return returns

    def require_sound_data(self) -> None:
        storage = self._storage
        frames = (storage.steps.frame, storage.before, self.actor.stack)
        rewards = (storage.steps.reward, self.actor.score, self.actor.ended_score)
        require_finite(self.env, f"by step {self.step:,}", {"an observation": frames, "a reward": rewards})

    def save(self) -> Arrays:
        return to_arrays((self.actor, self._envs, self._storage))

    def end(self) -> None:
        del self._envs, self._storage

    def _sequences(self, storage: DeviceStorage, chosen: Array) -> Sequences:
        return self.buffer.read(storage, chosen, self.algorithm.objective.horizon)

    def _first_carry(self, key: Array) -> tuple[Actor, PyTree, DeviceStorage]:
        envs, frames = self.env.reset(jax.random.split(as_key(key), self.settings.num_envs))
        return self._starting_actor(frames), envs, DeviceStorage.empty(self.buffer, self.env)

    def _play_episodes(self, params: PyTree, key: Array, returns: Array) -> Array:
        episodes = len(returns)
        reset_key, steps_key = jax.random.split(as_key(key))
        exploration_key = jax.random.fold_in(as_key(key), Stream.EXPLORATION)

        def step(carry: Any) -> Any:
            t, playing, returns, envs, stack = carry
            keys = jax.random.split(jax.random.fold_in(steps_key, t), (2, episodes))
            actions = self._greedy(params, stack)
            if self.settings.eval_epsilon:
                chance_key, action_key = jax.random.split(jax.random.fold_in(exploration_key, t))
                explores = jax.random.uniform(chance_key, (episodes,)) < self.settings.eval_epsilon
                draws = jax.random.randint(action_key, (episodes,), 0, draw_range(self.env), jnp.int32)
                actions = exploring(self.env, jnp.where(explores, draws, -1), stack, actions)
            envs, result = self.env.step(keys, envs, actions)
            stack = push(stack, result.current, result.ended)
            # A NaN observation would only turn the action to 0, so it is made to show in the return.
            reward = jnp.where(jnp.isfinite(result.frame).reshape(episodes, -1).all(axis=1), result.reward, jnp.nan)
            return t + 1, playing & ~result.ended, returns + jnp.where(playing, reward, 0), envs, stack

        envs, frames = self.env.reset(jax.random.split(reset_key, episodes))
        start = (0, jnp.ones(episodes, bool), returns, envs, self.env.first_stack(frames, self.buffer.depth))
        return jax.lax.while_loop(lambda carry: carry[1].any() & (carry[0] < EVALUATION_LIMIT), step, start)[2]
