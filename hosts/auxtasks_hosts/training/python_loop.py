"""A thin Python loop around the same compiled update, for gymnasium and Atari envs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import loky
import numpy as np
from jax import Array

from auxtasks import PyTree, memory
from auxtasks.output import progress_bar
from auxtasks_hosts.compiler import Compiler
from auxtasks_hosts.cpu.allocator import keeping_freed_memory
from auxtasks_hosts.cpu.compiler_options import on_cpu
from auxtasks_hosts.cpu.packing import Packed, Packing
from auxtasks_hosts.data.replay import NumpyStorage, Sequences
from auxtasks_hosts.data.replay_mirror import MirroredStorage, ReplayMirror
from auxtasks_hosts.envs.base import Episodes, PythonEnv, push
from auxtasks_hosts.envs.random_actions import draw_range, drawn_actions, exploring
from auxtasks_hosts.seeds import Stream, as_key, derive, env_seeds, key_data
from auxtasks_hosts.training.algorithm import LearnerState
from auxtasks_hosts.training.checkpoints import from_arrays, to_arrays
from auxtasks_hosts.training.loop import EVALUATION_LIMIT, Arrays, Loop, View

_MOST_EVALUATION_ENVS = 32
_PIECE_BYTES = 1 << 26
# The rest of a GPU is left for the network and its updates.
_MIRRORS_SHARE = 0.8
_EPISODES = "episodes/"
_ACTOR = "actor/"


class PythonLoop(Loop[PythonEnv]):
    longest_stretch = 256
    frames_per_slot = 1
    # An evaluation may have to close the envs. Until they are made again, ``_paused`` is what they saved.
    _episodes: Episodes | None = None
    _paused: Arrays
    _mirror: ReplayMirror | None = None

    def _compile(self, compiler: Compiler) -> None:
        algorithm = self.algorithm
        packing = Packing()
        pack, unpack = packing.pack, packing.unpack

        def act(state: LearnerState, view: View, clock: Array) -> tuple[Array, PyTree]:
            return self._act(state, view, jax.random.fold_in(as_key(clock[:2]), clock[2]))

        def update(packed: Packed, sequences: Sequences) -> Packed:
            return pack(algorithm.learn(unpack(packed), sequences))

        def update_from_mirror(packed: Packed, storage: MirroredStorage, chosen: Array) -> Packed:
            return update(packed, self.buffer.read(storage, chosen, algorithm.objective.horizon))

        def update_and_act(packed: Packed, sequences: Sequences, view: View, clock: Array) -> tuple[Packed, Any]:
            state = algorithm.learn(unpack(packed), sequences)
            return pack(state), act(state, view, clock)

        self._pack = compiler(pack)
        self._unpack = compiler(unpack)
        self._choose = compiler(lambda packed, view, clock: act(unpack(packed), view, clock))
        self._update = compiler(update, donate_argnums=0)
        self._update_from_mirror = compiler(update_from_mirror, donate_argnums=0)
        self._update_and_act = compiler(update_and_act, donate_argnums=0)
        self._sync_target = compiler(lambda packed: pack(algorithm.sync_target(unpack(packed))), donate_argnums=0)
        self._evaluation_actions = compiler(self._greedy)

    def compile_ahead(self, state: LearnerState, trains_alone: bool) -> None:
        packed = self._pack.prepare(state)
        self._unpack.prepare(packed)
        if trains_alone and on_cpu() and loky.cpu_count() > 1:
            rows, horizon = self.algorithm.rule.batch_size, self.algorithm.objective.horizon
            self._update.prepare(packed, jax.eval_shape(lambda: self.buffer.blank(self.env, rows, horizon)))

    @keeping_freed_memory()
    def advance(self, stop: int) -> None:
        """The training loop itself."""
        episodes = self._episodes or self._start_episodes()
        stretch = self.schedule.stretch(self.seed, self.vector_step, stop)
        state = self._pack(self.state)
        clocks = self._clocks(stop)
        slots, updates, syncs = stretch.slot.tolist(), stretch.updates.tolist(), stretch.sync.tolist()
        # A task that keeps a state for each episode must see every step, even if its action is not taken.
        all_random = ((stretch.random_action >= 0).all(axis=1) & (self.actor.task_state is None)).tolist()
        # An update that reads nothing of the newest step gives the same result if it runs while the envs take it.
        can_run_early = (stretch.chosen[:, 1].min(axis=1) >= self.algorithm.objective.horizon).tolist()
        choice, update = None, 0

        def run_updates(until: int, early: bool) -> None:
            nonlocal state, update
            while self._overlaps and update < until and (can_run_early[update] or not early):
                state = self._updated(state, stretch.chosen[update])
                update += 1

        for t, draws in enumerate(stretch.random_action):
            stack = self.actor.stack
            run_early_updates = functools.partial(run_updates, updates[t + 1], early=True)
            if choice is None and not all_random[t]:
                choice = self._choose(state, self.actor.view(), clocks[t])
            # On a CPU a call returns at once. On a GPU it takes a while, so it waits until the envs are under way.
            if self._on_cpu:
                run_early_updates()
            if choice is None or all_random[t]:
                actions, task_state = drawn_actions(self.env, draws, stack), None
            else:
                own_actions, task_state = choice
                actions = exploring(self.env, draws, stack, np.asarray(own_actions))

            self.actor, steps = self.actor.after(actions, episodes.step_during(actions, run_early_updates), task_state)
            self._storage.write(slots[t], steps, stack[:, -1])
            self.vector_step += 1

            choice = None
            run_updates(updates[t + 1], early=False)
            # On one core nothing can overlap, and one call costs less than two.
            for sequences in map(self.read, stretch.chosen[update : updates[t + 1]]):
                state, choice = self._update_and_act(state, sequences, self.actor.view(), clocks[t + 1])
                update += 1
            if syncs[t]:
                state = self._sync_target(state)
        self.state = self._unpack(state)

    def _updated(self, state: Packed, chosen: np.ndarray) -> Packed:
        if self._mirror and not self._mirror.has_room:
            self._mirror = None
        if self._mirror is None:
            return self._update(state, self.read(chosen))
        storage = self._mirror.holding(chosen, self.algorithm.objective.horizon, self.vector_step)
        return self._update_from_mirror(state, storage, chosen)

    def _should_mirror(self) -> bool:
        """A rollout is read only once, so nothing would be gained by a copy of it."""
        if self._on_cpu or self.buffer.in_order:
            return False
        return ReplayMirror.bytes_needed(self.buffer, self.env) < _MIRRORS_SHARE * memory.device_memory()

    def _clocks(self, stop: int) -> np.ndarray:
        """For each vector step up to ``stop``, the acting key and the step's number, as one argument."""
        numbers = np.arange(self.vector_step, stop + 1).astype(np.uint32)
        return np.c_[np.tile(key_data(derive(self.seed, Stream.ACTING)), (len(numbers), 1)), numbers]

    def begin(self, seed: int, state: LearnerState, vector_step: int = 0, saved: Arrays | None = None) -> None:
        self.seed, self.state, self.vector_step = seed, state, vector_step
        self._storage = NumpyStorage(self.buffer, self.env)
        blank_frames = np.zeros((self.settings.num_envs, *self.env.frame_shape), self.env.frame_dtype)
        self.actor = self._starting_actor(blank_frames)
        self._paused = {}
        if saved is not None:
            self._restore(saved)
        self._on_cpu = on_cpu()
        self._overlaps = loky.cpu_count() > 1 or not self._on_cpu
        self._mirror = (
            ReplayMirror(self.buffer, self.env, self._storage, vector_step) if self._should_mirror() else None
        )
        self._start_episodes()

    def _start_episodes(self) -> Episodes:
        """Go on with any paused episodes. If that cannot be done exactly, start new ones, and replay sees a cut."""
        self._episodes = self.env.resume(self._paused) if self._paused else None
        if self._episodes is None:
            seeds = env_seeds(derive(self.seed, Stream.ENVS, self.vector_step), self.settings.num_envs)
            self._episodes = self.env.start(seeds)
            fresh = self._starting_actor(self._episodes.first)
            self.actor = fresh._replace(ended_score=self.actor.ended_score, ended_count=self.actor.ended_count)
        return self._episodes

    def _pause_episodes(self) -> None:
        if self._episodes:
            self._paused = self._episodes.save() or {}
            self._episodes.close()
            self._episodes = None

    def read(self, chosen: np.ndarray) -> Sequences:
        return self.buffer.read(self._storage, chosen, self.algorithm.objective.horizon)

    def evaluate(self, params: PyTree, seeds: np.random.SeedSequence, episodes: int, progress: bool) -> np.ndarray:
        one_at_a_time = self.settings.num_envs == 1 and not self.env.allows_many_copies
        if one_at_a_time:
            self._pause_episodes()
        rounds = episodes if one_at_a_time else -(-episodes // _MOST_EVALUATION_ENVS)
        groups = np.reshape(env_seeds(seeds, rounds * -(-episodes // rounds)), (rounds, -1))
        with progress_bar(progress, desc="evaluating", unit="step", unit_scale=True, leave=False) as bar:
            returns = [self._first_episodes(params, group.tolist(), bar.update) for group in groups]
        return np.concatenate(returns)[:episodes]

    def _first_episodes(self, params: PyTree, seeds: list[int], report: Callable[[int], Any]) -> np.ndarray:
        """Play one episode in each env. Taking whichever episodes end first would favour short ones."""
        returns = np.zeros(len(seeds))
        playing = np.ones(len(seeds), bool)
        # Spawned, since with one env the seed alone would repeat that env's own random numbers.
        generator = np.random.default_rng(seeds).spawn(1)[0]
        with contextlib.closing(self.env.start_evaluation(seeds)) as episodes:
            stack = self.env.first_stack(episodes.first, self.buffer.depth)
            for _ in range(EVALUATION_LIMIT):
                actions = np.array(self._evaluation_actions(params, stack))
                if self.settings.eval_epsilon:
                    explores = generator.random(len(seeds)) < self.settings.eval_epsilon
                    draws = generator.integers(draw_range(self.env), size=explores.sum())
                    actions[explores] = drawn_actions(self.env, draws, stack[explores])
                result = episodes.step(actions)
                returns += playing * result.reward
                playing &= ~result.ended
                report(1)
                if not playing.any():
                    break
                stack = push(stack, result.current, result.ended)
        return returns

    def save(self) -> Arrays:
        # Saved in pieces, so that a resume can free each one as it refills the buffer, and never holds it twice.
        piece = max(_PIECE_BYTES // self._storage.steps.frame[:1].nbytes, 1)
        saved: dict[str, Any] = {"piece": np.array(piece)}
        for name, column in self._storage.steps._asdict().items():
            for start in range(0, min(self.step, len(column)), piece):
                saved[f"{name}/{start}"] = column[start : min(start + piece, self.step)]
        if firsts := self._storage.firsts:
            saved |= {"first_slots": np.array(list(firsts)), "first_frames": np.stack(list(firsts.values()))}
        if of_episodes := self._episodes.save() if self._episodes else self._paused:
            saved |= {_EPISODES + name: array for name, array in of_episodes.items()}
            saved |= {_ACTOR + name: array for name, array in to_arrays(self.actor).items()}
        return saved | {"ended_score": self.actor.ended_score, "ended_count": self.actor.ended_count}

    def _restore(self, saved: Arrays) -> None:
        self._paused = _under(_EPISODES, saved)
        if self._paused:
            self.actor = jax.device_get(from_arrays(self.actor, _under(_ACTOR, saved)))
        self.actor = self.actor._replace(ended_score=saved["ended_score"], ended_count=saved["ended_count"])
        for name, column in self._storage.steps._asdict().items():
            for start in range(0, min(self.step, len(column)), int(saved["piece"])):
                piece = saved.pop(f"{name}/{start}")
                column[start : start + len(piece)] = piece
        if "first_slots" in saved:
            self._storage.firsts = dict(zip(saved["first_slots"].tolist(), saved["first_frames"], strict=True))

    def end(self) -> None:
        if self._episodes:
            self._episodes.close()
        self._episodes = self._mirror = None
        del self._storage


def _under(prefix: str, saved: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in saved.items() if name.startswith(prefix)}
