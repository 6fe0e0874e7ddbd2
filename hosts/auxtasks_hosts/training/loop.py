"""What training needs of a loop, whether it is compiled or stepped by Python."""

from __future__ import annotations

import abc
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from auxtasks import PyTree
from auxtasks.rewriting import only_if
from auxtasks_hosts.compiler import Compiler
from auxtasks_hosts.data.replay import Sequences, Steps
from auxtasks_hosts.data.schedule import Schedule
from auxtasks_hosts.envs.base import Environment, StepResult, push
from auxtasks_hosts.envs.random_actions import draw_range
from auxtasks_hosts.training.algorithm import Algorithm, LearnerState
from auxtasks_hosts.training.settings import TrainingSettings

Arrays = dict[str, np.ndarray]
Carry = tuple[LearnerState, PyTree]

EVALUATION_LIMIT = 108_000
"""An evaluation episode is cut after this many steps, since a greedy policy may never end one."""


class View(NamedTuple):
    """The part of an ``Actor`` on which its actions depend. It is kept small, since Python passes it at every step."""

    stack: Any
    task_state: PyTree
    age: Any


class Actor(NamedTuple):
    """The N episodes that are under way, and each env's tally of those that ended since the last log row.

    Attributes:
        task_state: the main task's state for each episode, if it keeps one. It is renewed where ``age`` is 0.
    """

    stack: Any
    age: Any
    score: Any
    ended_score: Any
    ended_count: Any
    task_state: PyTree = None

    @classmethod
    def starting(cls, stack: Any, task_state: PyTree = None) -> Actor:
        xp = stack.__array_namespace__()
        tallies = [xp.zeros(len(stack), dtype) for dtype in (np.int32, np.float32, np.float32, np.int32)]
        return cls._make([stack, *tallies, task_state])

    def view(self) -> View:
        return View(self.stack, self.task_state, None if self.task_state is None else self.age)

    def after(self, actions: Any, result: StepResult, task_state: PyTree = None) -> tuple[Actor, Steps]:
        """The actor one step on, and that step as it is stored."""
        ended = result.ended
        score = self.score + result.reward
        actor = Actor(
            stack=push(self.stack, result.current, ended),
            age=(self.age + 1) * ~ended,
            score=score * ~ended,
            ended_score=self.ended_score + score * ended,
            ended_count=self.ended_count + ended,
            task_state=task_state,
        )
        return actor, Steps(actions, result.reward, result.terminated, self.age, result.frame)


class Loop[E: Environment](abc.ABC):
    """Acts, stores steps and updates. One loop serves many runs in turn, which share its compiled programs.

    Attributes:
        state: the learner's. Its buffers are donated at each ``advance``.
        vector_step: the steps that each env has taken.
    """

    longest_stretch: int
    frames_per_slot: int
    state: LearnerState
    actor: Actor
    vector_step: int
    seed: int

    def __init__(self, env: E, algorithm: Algorithm[Any], compiler: Compiler) -> None:
        self.env = env
        self.algorithm = algorithm
        self.settings: TrainingSettings = algorithm.settings
        self.buffer = algorithm.buffer
        # A stretch always ends at a log row, and room for a longer one would only be padding.
        longest = min(self.longest_stretch, -(-self.settings.log_every // self.settings.num_envs))
        self.schedule = Schedule(algorithm.rule, self.buffer, algorithm.epsilon, draw_range(env), longest)
        self._compile(compiler)

    @property
    def step(self) -> int:
        """The agent steps so far, summed over envs."""
        return self.vector_step * self.settings.num_envs

    @property
    def replay_bytes(self) -> int:
        return self.buffer.bytes_needed(self.env, self.frames_per_slot)

    def next_stop(self) -> int:
        """The farthest vector step to which the next ``advance`` should run."""
        return self.vector_step + self.schedule.longest_stretch

    def compile_ahead(self, state: LearnerState, trains_alone: bool) -> None:
        """Start on programs that a run will need later, given the shapes of its state.

        A run that is finished already, or is one of a batch of seeds, never calls this loop's own training program.
        """
        return

    def require_sound_data(self) -> None:
        """Raise if the env has given a NaN or an infinity. A Python env's results are checked as they arrive."""
        return

    def _starting_actor(self, frames: Any) -> Actor:
        stack = self.env.first_stack(frames, self.buffer.depth)
        return Actor.starting(stack, self.algorithm.blank_episodes(len(frames)))

    def _act(self, state: LearnerState, view: View, key: Array) -> tuple[Array, PyTree]:
        """The agent's own actions, and the main task's next state for each episode."""
        mask = self.env.action_mask(view.stack[:, -1])
        return self.algorithm.behave(state, self.env.observe(view.stack), key, mask, view.task_state, view.age)

    def _greedy(self, params: PyTree, stacks: Array) -> Array:
        return self.algorithm.greedy(params, self.env.observe(stacks), self.env.action_mask(stacks[:, -1]))

    def _sync_if_due(self, state: LearnerState, due: Array) -> LearnerState:
        if not self.algorithm.rule.target_every:
            return state
        return only_if(due, self.algorithm.sync_target, state)

    @abc.abstractmethod
    def _compile(self, compiler: Compiler) -> None: ...

    @abc.abstractmethod
    def begin(self, seed: int, state: LearnerState, vector_step: int = 0, saved: Arrays | None = None) -> None:
        """Start a run, or take one up from what ``save`` gave."""

    @abc.abstractmethod
    def advance(self, stop: int) -> None:
        """Run up to vector step ``stop``, which is no further than ``next_stop``."""

    @abc.abstractmethod
    def read(self, chosen: np.ndarray) -> Sequences:
        """The stored steps that ``ReplayBuffer.choose`` chose."""

    @abc.abstractmethod
    def evaluate(self, params: PyTree, seeds: np.random.SeedSequence, episodes: int, progress: bool) -> np.ndarray:
        """The raw returns of episodes on envs of their own, which are greedy but for ``eval_epsilon``."""

    @abc.abstractmethod
    def save(self) -> Arrays:
        """The stored steps and the actor."""

    @abc.abstractmethod
    def end(self) -> None:
        """Let go of the run's envs and stored steps."""


class WholeLoop[E: Environment](Loop[E]):
    """A loop whose stretch is one pure function. Several seeds can then share a program, under ``jax.vmap``."""

    def _compile(self, compiler: Compiler) -> None:
        self._advance = compiler(self.run_stretch, donate_argnums=0)

    def advance(self, stop: int) -> None:
        self.carry = self._advance(self.carry, *self.inputs(stop))
        self.vector_step = stop

    @property
    def carry(self) -> Carry:
        """All that a stretch changes: the learner's state, and whatever else the loop has."""
        return self.state, None

    @carry.setter
    def carry(self, carry: Carry) -> None:
        self.state, _ = carry

    @abc.abstractmethod
    def inputs(self, stop: int) -> tuple[PyTree, PyTree]:
        """What the stretch up to ``stop`` needs: first what is this seed's own, and then what all seeds share.

        Every stretch is padded to one size, so that one program serves them all.
        """

    @abc.abstractmethod
    def run_stretch(self, carry: Carry, own: PyTree, shared: PyTree) -> Carry:
        """The training loop itself."""


def pad(array: np.ndarray, length: int) -> np.ndarray:
    padded = np.zeros((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded
