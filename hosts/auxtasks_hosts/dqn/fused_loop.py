"""Acting, replay and updates as one compiled loop, for envs written in JAX."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from auxtasks import PyTree
from auxtasks_hosts.compiler import Compiler, busy
from auxtasks_hosts.dqn.checkpoints import from_arrays, to_arrays
from auxtasks_hosts.dqn.envs import JaxEnv, push
from auxtasks_hosts.dqn.learner import LearnerState
from auxtasks_hosts.dqn.loop import EVALUATION_LIMIT, Actor, Arrays, Loop, one_step
from auxtasks_hosts.dqn.replay import DeviceStorage, Windows
from auxtasks_hosts.dqn.schedule import Plan, Stream, as_key, derive, key_data

_STRETCH_SECONDS = 1.0
_FIRST_STRETCH_UPDATES = 4


class _Carry(NamedTuple):
    state: LearnerState
    actor: Actor
    envs: PyTree
    replay: DeviceStorage


class FusedLoop(Loop):
    most_ticks = 1024
    frames_per_slot = 2
    env: JaxEnv

    def _compile(self, compiler: Compiler) -> None:
        self._start = compiler(self._trace_start)
        self._advance = compiler(self._trace_advance, donate_argnums=0)
        self._read = compiler(lambda replay, chosen: self.ring.read(replay, chosen, self.learner.objective.horizon))
        self._evaluate = compiler(self._trace_evaluate)
        self._clock = lambda: time.perf_counter() - compiler.seconds
        self._stretch_updates = _FIRST_STRETCH_UPDATES
        self._last_stretch_began = 0.0
        self._last_stretch_updates = 0

    @staticmethod
    def random_play(env: Any, depth: int, seeds: np.random.SeedSequence, envs: int, ticks: int) -> Windows:
        def tick(carry: Any, inputs: Any) -> Any:
            (states, stack), (keys, actions) = carry, inputs
            states, outcome = env.step(keys, states, actions)
            return (states, push(stack, outcome.current, outcome.ended)), one_step(stack, actions, outcome)

        def play(key: Array, actions: Array) -> Windows:
            keys = jax.random.split(as_key(key), (ticks + 1, 2, envs))
            states, frames = env.reset(keys[0, 0])
            return jax.lax.scan(tick, (states, env.first_stack(frames, depth)), (keys[1:], actions))[1]

        actions = np.random.default_rng(seeds).integers(env.num_actions, size=(ticks, envs), dtype=np.int32)
        return Windows(*map(np.concatenate, jax.device_get(jax.jit(play)(key_data(seeds), actions))))

    def begin(self, seed: int, state: LearnerState, tick: int = 0, saved: Arrays | None = None) -> None:
        self.seed, self.state, self.tick = seed, state, tick
        self._last_stretch_updates = 0
        self._key = key_data(derive(seed, Stream.ENVS))
        parts = self._start(key_data(derive(seed, Stream.ENVS, 1)))
        self.actor, self._envs, self._replay = parts if saved is None else from_arrays(parts, saved)

    def next_stop(self) -> int:
        """Nothing can be shown or stopped during a stretch, so one is kept to about a second.

        One program serves every length, so the numbers do not depend on where these stops fall.
        """
        if self._last_stretch_updates:
            updates_a_second = self._last_stretch_updates / (self._clock() - self._last_stretch_began)
            self._stretch_updates = int(updates_a_second * _STRETCH_SECONDS)
        paced = self.schedule.last_tick_within(self._stretch_updates, self.tick)
        return min(max(paced, self.tick + 1), super().next_stop())

    def advance(self, stop: int) -> None:
        plan, schedule = self.schedule.plan(self.seed, self.tick, stop), self.schedule
        self._last_stretch_began = self._clock()
        self._last_stretch_updates = len(plan.chosen)
        # Padded to one size, so that one program serves every length.
        sizes = [schedule.most_updates if name == "chosen" else schedule.most_ticks + 1 for name in Plan._fields]
        padded = Plan(*(_pad(array, size) for array, size in zip(plan, sizes, strict=True)))
        carry = _Carry(self.state, self.actor, self._envs, self._replay)
        carry = self._advance(carry, padded, self._key, np.uint32(self.tick % 2**32), np.int32(stop - self.tick))
        self.state, self.actor, self._envs, self._replay = carry
        self.tick = stop

    def read(self, chosen: np.ndarray) -> Windows:
        return self._read(self._replay, chosen)

    def evaluate(self, params: PyTree, seeds: np.random.SeedSequence, episodes: int, progress: bool) -> np.ndarray:
        with busy(progress, "evaluating"):
            return np.asarray(self._evaluate(params, key_data(seeds), np.zeros(episodes, np.float32)), float)

    def save(self) -> Arrays:
        return to_arrays((self.actor, self._envs, self._replay))

    def end(self) -> None:
        del self._envs, self._replay

    def _trace_start(self, key: Array) -> tuple[Actor, PyTree, DeviceStorage]:
        envs, frames = self.env.reset(jax.random.split(as_key(key), self.settings.num_envs))
        actor = Actor.starting(self.env.first_stack(frames, self.ring.depth))
        return actor, envs, DeviceStorage.empty(self.ring, self.env)

    def _trace_advance(self, carry: _Carry, plan: Plan, key: Array, start: Array, ticks: Array) -> _Carry:
        learner = self.learner

        def keys_of(tick: Array) -> Array:
            return jax.random.split(jax.random.fold_in(as_key(key), tick), (2, self.settings.num_envs))

        keys = jax.vmap(keys_of)(start + jnp.arange(len(plan.slot), dtype=jnp.uint32))

        def tick(t: Array, carry: _Carry) -> _Carry:
            state, actor, envs, replay = carry
            random = plan.random_action[t]
            actions = jnp.where(random < 0, learner.greedy(state.params, actor.stack), random)
            envs, outcome = self.env.step(keys[t], envs, actions)
            next_actor, steps = actor.after(actions, outcome)
            replay = replay.written(plan.slot[t], steps, actor.stack[:, -1])

            def update(u: Array, state: LearnerState) -> LearnerState:
                return learner.update(state, self.ring.read(replay, plan.chosen[u], learner.objective.horizon))

            state = jax.lax.fori_loop(plan.updates[t], plan.updates[t + 1], update, state)
            # A loop of no or one pass, since a cond would copy the whole state at every tick.
            state = jax.lax.fori_loop(0, plan.sync[t], lambda _, state: learner.sync(state), state)
            return _Carry(state, next_actor, envs, replay)

        return jax.lax.fori_loop(0, ticks, tick, carry)

    def _trace_evaluate(self, params: PyTree, key: Array, returns: Array) -> Array:
        episodes = len(returns)
        reset_key, steps_key = jax.random.split(as_key(key))
        exploration_key = jax.random.fold_in(as_key(key), Stream.EXPLORATION)

        def tick(carry: Any) -> Any:
            t, playing, returns, envs, stack = carry
            keys = jax.random.split(jax.random.fold_in(steps_key, t), (2, episodes))
            actions = self.learner.greedy(params, stack)
            if self.settings.eval_epsilon:
                chance_key, action_key = jax.random.split(jax.random.fold_in(exploration_key, t))
                explores = jax.random.uniform(chance_key, (episodes,)) < self.settings.eval_epsilon
                random = jax.random.randint(action_key, (episodes,), 0, self.env.num_actions, actions.dtype)
                actions = jnp.where(explores, random, actions)
            envs, outcome = self.env.step(keys, envs, actions)
            stack = push(stack, outcome.current, outcome.ended)
            return t + 1, playing & ~outcome.ended, returns + playing * outcome.reward, envs, stack

        envs, frames = self.env.reset(jax.random.split(reset_key, episodes))
        start = (0, jnp.ones(episodes, bool), returns, envs, self.env.first_stack(frames, self.ring.depth))
        return jax.lax.while_loop(lambda carry: carry[1].any() & (carry[0] < EVALUATION_LIMIT), tick, start)[2]


def _pad(array: np.ndarray, length: int) -> np.ndarray:
    padded = np.zeros((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded
