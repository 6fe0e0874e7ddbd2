"""A thin Python loop around the same update, for gymnasium and Atari envs."""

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
from auxtasks_hosts.dqn.allocator import keeping_freed_memory
from auxtasks_hosts.dqn.envs import HostEnv, push
from auxtasks_hosts.dqn.learner import LearnerState
from auxtasks_hosts.dqn.loop import EVALUATION_LIMIT, Actor, Arrays, Loop, one_step
from auxtasks_hosts.dqn.packing import Packed, Packing
from auxtasks_hosts.dqn.replay import HostStorage, Windows
from auxtasks_hosts.dqn.schedule import Stream, derive, env_seeds

_MOST_EVALUATION_ENVS = 32
_PIECE_BYTES = 1 << 26


class HostLoop(Loop):
    most_ticks = 256
    frames_per_slot = 1
    env: HostEnv

    def _compile(self, compiler: Compiler) -> None:
        learner, packing = self.learner, Packing()
        pack, unpack = packing.pack, packing.unpack

        def update_and_act(packed: Packed, windows: Windows, stack: Array) -> tuple[Packed, Array]:
            # On one core nothing can overlap, and one call costs less than two.
            state = learner.update(unpack(packed), windows)
            return pack(state), learner.greedy(state.params, stack)

        self._pack, self._unpack = compiler(pack), compiler(unpack)
        self._greedy = compiler(lambda packed, stack: learner.greedy(unpack(packed).params, stack))
        self._update = compiler(lambda packed, windows: pack(learner.update(unpack(packed), windows)), donate_argnums=0)
        self._update_and_act = compiler(update_and_act, donate_argnums=0)
        self._sync = compiler(lambda packed: pack(learner.sync(unpack(packed))), donate_argnums=0)
        self._evaluation_greedy = compiler(learner.greedy)
        self._overlaps = loky.cpu_count() > 1

    @staticmethod
    def random_play(env: Any, depth: int, seeds: np.random.SeedSequence, envs: int, ticks: int) -> Windows:
        windows = []
        with contextlib.closing(env.start(env_seeds(seeds, envs))) as episodes:
            stack = env.first_stack(episodes.first, depth)
            for actions in np.random.default_rng(seeds).integers(env.num_actions, size=(ticks, envs), dtype=np.int32):
                outcome = episodes.step(actions)
                windows.append(one_step(stack, actions, outcome))
                stack = push(stack, outcome.current, outcome.ended)
        return Windows(*map(np.concatenate, zip(*windows, strict=True)))

    def begin(self, seed: int, state: LearnerState, tick: int = 0, saved: Arrays | None = None) -> None:
        self.seed, self.state, self.tick = seed, state, tick
        self._replay = HostStorage(self.ring, self.env)
        # These envs cannot be saved. After a resume their episodes start afresh, and replay sees a cut.
        self._episodes = self.env.start(env_seeds(derive(seed, Stream.ENVS, tick), self.settings.num_envs))
        self.actor = Actor.starting(self.env.first_stack(self._episodes.first, self.ring.depth))
        if saved is not None:
            self.actor = self.actor._replace(ended_score=saved["ended_score"], ended_count=saved["ended_count"])
            for name, ring in self._replay.steps._asdict().items():
                for start in range(0, min(tick * self.settings.num_envs, len(ring)), int(saved["piece"])):
                    piece = saved.pop(f"{name}/{start}")
                    ring[start : start + len(piece)] = piece
            if "first_slots" in saved:
                self._replay.firsts = dict(zip(saved["first_slots"].tolist(), saved["first_frames"], strict=True))

    @keeping_freed_memory()
    def advance(self, stop: int) -> None:
        plan, state, greedy = self.schedule.plan(self.seed, self.tick, stop), self._pack(self.state), None
        # An update that reads nothing of its own tick gives the same result early, and can run while the envs step.
        ready = (plan.chosen[:, 1].min(axis=1) >= self.learner.objective.horizon).tolist()
        columns = (plan.slot, (plan.random_action < 0).any(axis=1), plan.updates[:-1], plan.updates[1:], plan.sync)
        for random, slot, acts, first, last, sync in zip(
            plan.random_action, *map(np.ndarray.tolist, columns), strict=True
        ):
            stack, actions = self.actor.stack, random
            if greedy is None and acts:
                greedy = self._greedy(state, stack)
            while self._overlaps and first < last and ready[first]:
                state, first = self._update(state, self.read(plan.chosen[first])), first + 1
            if acts:
                actions = np.where(random < 0, np.asarray(greedy), random)
            self.actor, steps = self.actor.after(actions, self._episodes.step(actions))
            self._replay.write(slot, steps, stack[:, -1])
            greedy = None
            for windows in map(self.read, plan.chosen[first:last]):
                if self._overlaps:
                    state = self._update(state, windows)
                else:
                    state, greedy = self._update_and_act(state, windows, self.actor.stack)
            if sync:
                state = self._sync(state)
        self.state, self.tick = self._unpack(state), stop

    def read(self, chosen: np.ndarray) -> Windows:
        return self.ring.read(self._replay, chosen, self.learner.objective.horizon)

    def evaluate(self, params: PyTree, seeds: np.random.SeedSequence, episodes: int, progress: bool) -> np.ndarray:
        rounds = -(-episodes // _MOST_EVALUATION_ENVS)
        groups = np.reshape(env_seeds(seeds, rounds * -(-episodes // rounds)), (rounds, -1))
        with progress_bar(progress, desc="evaluating", unit="step", unit_scale=True, leave=False) as bar:
            returns = [self._first_episodes(params, group.tolist(), bar.update) for group in groups]
        return np.concatenate(returns)[:episodes]

    def _first_episodes(self, params: PyTree, seeds: list[int], report: Callable[[int], Any]) -> np.ndarray:
        """One episode an env. Taking whichever end first would favour short ones."""
        returns, playing = np.zeros(len(seeds)), np.ones(len(seeds), bool)
        # Spawned, since with one env the seed alone would repeat that env's own random numbers.
        generator = np.random.default_rng(seeds).spawn(1)[0]
        with contextlib.closing(self.env.start_evaluation(seeds)) as episodes:
            stack = self.env.first_stack(episodes.first, self.ring.depth)
            for _ in range(EVALUATION_LIMIT):
                actions = np.array(self._evaluation_greedy(params, stack))
                if self.settings.eval_epsilon:
                    explores = generator.random(len(seeds)) < self.settings.eval_epsilon
                    actions[explores] = generator.integers(self.env.num_actions, size=explores.sum())
                outcome = episodes.step(actions)
                returns += playing * outcome.reward
                playing &= ~outcome.ended
                report(1)
                if not playing.any():
                    break
                stack = push(stack, outcome.current, outcome.ended)
        return returns

    def save(self) -> Arrays:
        filled, firsts = self.tick * self.settings.num_envs, self._replay.firsts
        # In pieces, so that a resume can free each one as it refills the ring, and never holds replay twice.
        piece = max(_PIECE_BYTES // self._replay.steps.frame[:1].nbytes, 1)
        saved: dict[str, Any] = {"piece": np.array(piece)}
        for name, ring in self._replay.steps._asdict().items():
            for start in range(0, min(filled, len(ring)), piece):
                saved[f"{name}/{start}"] = ring[start : min(start + piece, filled)]
        if firsts:
            saved |= {"first_slots": np.array(list(firsts)), "first_frames": np.stack(list(firsts.values()))}
        return saved | {"ended_score": self.actor.ended_score, "ended_count": self.actor.ended_count}

    def end(self) -> None:
        self._episodes.close()
        del self._episodes, self._replay
