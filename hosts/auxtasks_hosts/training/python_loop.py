"""A thin Python loop around the same compiled update, for gymnasium and Atari envs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import loky
import numpy as np
from jax import Array

from auxtasks import PyTree
from auxtasks.output import progress_bar
from auxtasks_hosts.compiler import Compiler
from auxtasks_hosts.cpu.allocator import keeping_freed_memory
from auxtasks_hosts.cpu.packing import Packed, Packing
from auxtasks_hosts.data.replay import NumpyStorage, Sequences
from auxtasks_hosts.envs.base import PythonEnv, push
from auxtasks_hosts.seeds import Stream, derive, env_seeds, key_data
from auxtasks_hosts.training.algorithm import LearnerState
from auxtasks_hosts.training.loop import EVALUATION_LIMIT, Actor, Arrays, Loop

_MOST_EVALUATION_ENVS = 32
_PIECE_BYTES = 1 << 26
_EPISODES = "episodes/"
_ACTOR = "actor/"


class PythonLoop(Loop[PythonEnv]):
    longest_stretch = 256
    frames_per_slot = 1

    def _compile(self, compiler: Compiler) -> None:
        algorithm = self.algorithm
        packing = Packing()
        pack, unpack = packing.pack, packing.unpack

        def act(state: LearnerState, stack: Array, clock: Array) -> Array:
            return self._act(state.params, stack, key=clock[:2], vector_step=clock[2])

        def update(packed: Packed, sequences: Sequences) -> Packed:
            return pack(algorithm.learn(unpack(packed), sequences))

        def update_and_act(packed: Packed, sequences: Sequences, stack: Array, clock: Array) -> tuple[Packed, Array]:
            state = algorithm.learn(unpack(packed), sequences)
            return pack(state), act(state, stack, clock)

        self._pack = compiler(pack)
        self._unpack = compiler(unpack)
        self._own_actions = compiler(lambda packed, stack, clock: act(unpack(packed), stack, clock))
        self._update = compiler(update, donate_argnums=0)
        self._update_and_act = compiler(update_and_act, donate_argnums=0)
        self._sync_target = compiler(lambda packed: pack(algorithm.sync_target(unpack(packed))), donate_argnums=0)
        self._evaluation_actions = compiler(self._greedy)
        self._overlaps = loky.cpu_count() > 1

    @keeping_freed_memory()
    def advance(self, stop: int) -> None:
        """The training loop itself."""
        stretch = self.schedule.stretch(self.seed, self.vector_step, stop)
        state = self._pack(self.state)
        clocks = self._clocks(stop)
        slots, updates, syncs = stretch.slot.tolist(), stretch.updates.tolist(), stretch.sync.tolist()
        all_random = (stretch.random_action >= 0).all(axis=1).tolist()
        # An update that reads nothing of the newest step gives the same result if it runs while the envs take it.
        can_run_early = (stretch.chosen[:, 1].min(axis=1) >= self.algorithm.objective.horizon).tolist()
        own_actions = None
        for t, actions in enumerate(stretch.random_action):
            stack = self.actor.stack
            update = updates[t]
            if own_actions is None and not all_random[t]:
                own_actions = self._own_actions(state, stack, clocks[t])
            while self._overlaps and update < updates[t + 1] and can_run_early[update]:
                state = self._update(state, self.read(stretch.chosen[update]))
                update += 1
            if not all_random[t]:
                actions = np.where(actions < 0, np.asarray(own_actions), actions)

            self.actor, steps = self.actor.after(actions, self._episodes.step(actions))
            self._storage.write(slots[t], steps, stack[:, -1])

            own_actions = None
            for sequences in map(self.read, stretch.chosen[update : updates[t + 1]]):
                if self._overlaps:
                    state = self._update(state, sequences)
                else:
                    # On one core nothing can overlap, and one call costs less than two.
                    state, own_actions = self._update_and_act(state, sequences, self.actor.stack, clocks[t + 1])
            if syncs[t]:
                state = self._sync_target(state)
        self.state = self._unpack(state)
        self.vector_step = stop

    def _clocks(self, stop: int) -> np.ndarray:
        """For each vector step up to ``stop``, the acting key and the step's number, as one argument."""
        numbers = np.arange(self.vector_step, stop + 1).astype(np.uint32)
        return np.c_[np.tile(key_data(derive(self.seed, Stream.ACTING)), (len(numbers), 1)), numbers]

    def begin(self, seed: int, state: LearnerState, vector_step: int = 0, saved: Arrays | None = None) -> None:
        self.seed, self.state, self.vector_step = seed, state, vector_step
        self._storage = NumpyStorage(self.buffer, self.env)
        of_episodes = _under(_EPISODES, saved or {})
        if of_episodes and (resumed := self.env.resume(of_episodes)):
            self._episodes = resumed
            self.actor = Actor(**_under(_ACTOR, saved or {}))
        else:
            # If this is a resume, the episodes start afresh, and replay sees a cut.
            self._episodes = self.env.start(env_seeds(derive(seed, Stream.ENVS, vector_step), self.settings.num_envs))
            self.actor = Actor.starting(self.env.first_stack(self._episodes.first, self.buffer.depth))
        if saved is not None:
            self._restore(saved)

    def read(self, chosen: np.ndarray) -> Sequences:
        return self.buffer.read(self._storage, chosen, self.algorithm.objective.horizon)

    def evaluate(self, params: PyTree, seeds: np.random.SeedSequence, episodes: int, progress: bool) -> np.ndarray:
        rounds = -(-episodes // _MOST_EVALUATION_ENVS)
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
                    actions[explores] = generator.integers(self.env.num_actions, size=explores.sum())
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
        if of_episodes := self._episodes.save():
            saved |= {_EPISODES + name: array for name, array in of_episodes.items()}
            saved |= {_ACTOR + name: array for name, array in self.actor._asdict().items()}
        return saved | {"ended_score": self.actor.ended_score, "ended_count": self.actor.ended_count}

    def _restore(self, saved: Arrays) -> None:
        self.actor = self.actor._replace(ended_score=saved["ended_score"], ended_count=saved["ended_count"])
        for name, column in self._storage.steps._asdict().items():
            for start in range(0, min(self.step, len(column)), int(saved["piece"])):
                piece = saved.pop(f"{name}/{start}")
                column[start : start + len(piece)] = piece
        if "first_slots" in saved:
            self._storage.firsts = dict(zip(saved["first_slots"].tolist(), saved["first_frames"], strict=True))

    def end(self) -> None:
        self._episodes.close()
        del self._episodes, self._storage


def _under(prefix: str, saved: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in saved.items() if name.startswith(prefix)}
