"""What training needs of a loop, whether it is compiled or stepped by Python."""

from __future__ import annotations

import abc
from typing import Any, NamedTuple

import numpy as np

from auxtasks import PyTree
from auxtasks_hosts.compiler import Compiler
from auxtasks_hosts.dqn.envs import Outcome, push
from auxtasks_hosts.dqn.learner import Learner, LearnerState
from auxtasks_hosts.dqn.replay import Ring, Steps, Windows
from auxtasks_hosts.dqn.schedule import Schedule

Arrays = dict[str, np.ndarray]

EVALUATION_LIMIT = 108_000
"""An evaluation episode is cut after this many steps, since a greedy policy may never end one."""


class Actor(NamedTuple):
    """The N episodes in flight, and each env's tally of those that ended since the last log."""

    stack: Any
    age: Any
    score: Any
    ended_score: Any
    ended_count: Any

    @classmethod
    def starting(cls, stack: Any) -> Actor:
        xp, envs = stack.__array_namespace__(), len(stack)
        return cls(stack, *(xp.zeros(envs, dtype) for dtype in (np.int32, np.float32, np.float32, np.int32)))

    def after(self, actions: Any, outcome: Outcome) -> tuple[Actor, Steps]:
        """The actor one step on, and that step as replay keeps it."""
        ended, score = outcome.ended, self.score + outcome.reward
        actor = Actor(
            stack=push(self.stack, outcome.current, ended),
            age=(self.age + 1) * ~ended,
            score=score * ~ended,
            ended_score=self.ended_score + score * ended,
            ended_count=self.ended_count + ended,
        )
        return actor, Steps(actions, outcome.reward, outcome.terminated, self.age, outcome.frame)


class Loop(abc.ABC):
    """Acting, replay and updates. One loop serves many runs in turn, which share its compiled programs.

    Attributes:
        state: the learner's. Its buffers are donated at each ``advance``.
        tick: the steps taken by each env.
    """

    most_ticks: int
    frames_per_slot: int
    state: LearnerState
    actor: Actor
    tick: int
    seed: int

    def __init__(self, env: Any, settings: Any, ring: Ring, learner: Learner, compiler: Compiler) -> None:
        self.env, self.settings, self.ring, self.learner = env, settings, ring, learner
        self.schedule = Schedule(settings, ring, env.num_actions, self.most_ticks)
        self._compile(compiler)

    @abc.abstractmethod
    def _compile(self, compiler: Compiler) -> None: ...

    @staticmethod
    @abc.abstractmethod
    def random_play(env: Any, depth: int, seeds: np.random.SeedSequence, envs: int, ticks: int) -> Windows:
        """One-step windows of uniformly random actions."""

    @abc.abstractmethod
    def begin(self, seed: int, state: LearnerState, tick: int = 0, saved: Arrays | None = None) -> None:
        """Start a run, or take one up from what ``save`` gave."""

    def next_stop(self) -> int:
        """The farthest tick to which the next ``advance`` should run."""
        return self.tick + self.schedule.most_ticks

    @abc.abstractmethod
    def advance(self, stop: int) -> None:
        """Run up to tick ``stop``, which is at most ``schedule.most_ticks`` away."""

    @abc.abstractmethod
    def read(self, chosen: np.ndarray) -> Windows:
        """A minibatch from replay."""

    @abc.abstractmethod
    def evaluate(self, params: PyTree, seeds: np.random.SeedSequence, episodes: int, progress: bool) -> np.ndarray:
        """The raw returns of episodes on envs of their own, greedy but for ``eval_epsilon``."""

    @abc.abstractmethod
    def save(self) -> Arrays:
        """Replay and the actor."""

    @abc.abstractmethod
    def end(self) -> None:
        """Let go of the run's envs and replay."""


def one_step(stack: Any, actions: Any, outcome: Outcome) -> Windows:
    """A step of N envs as N windows of length 1."""
    xp = stack.__array_namespace__()
    frames = xp.concat([stack, outcome.frame[:, None]], axis=1)
    columns = (actions, outcome.reward, outcome.terminated, xp.ones_like(outcome.terminated))
    return Windows._make([*(column[:, None] for column in columns), frames])
