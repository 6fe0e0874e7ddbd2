"""Play an env, and keep every step."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Generator
from typing import Any

import jax
import numpy as np
from jax import Array

from auxtasks import PyTree
from auxtasks.output import progress_bar
from auxtasks_hosts.compiler import TunedJit
from auxtasks_hosts.data.columns import Columns, Masks, require_room
from auxtasks_hosts.envs.base import Environment, JaxEnv, PythonEnv, StepResult, push
from auxtasks_hosts.envs.random_actions import draw_range, drawn_actions, exploring
from auxtasks_hosts.progress import ticking
from auxtasks_hosts.seeds import Stream, as_key, derive, env_seeds, key_data

# Each copy's last episode is cut short, so more copies are used only where that is a small share of the steps.
_LEAST_STEPS_OF_A_COPY = 25_000
_MOST_COPIES = 16
_STRETCH = 1024

Stretches = Generator[Columns]
"""Columns of frames, with the leading axes ``[steps, copies]``."""


@dataclasses.dataclass(frozen=True)
class Policy:
    """An agent that takes a random action at the rate ``epsilon``.

    Attributes:
        greedy: from the parameters and ``[N, depth, ...]`` stacks of frames to ``[N]`` actions.
    """

    greedy: Callable[[PyTree, Array], Array]
    params: PyTree
    depth: int
    epsilon: float


def record(
    env: Environment, steps: int, seed: int, policy: Policy | None, progress: bool
) -> tuple[Columns, Masks | None]:
    """Exactly so many steps, at random if there is no policy, and any masks that the observations do not hold.

    Each copy's steps lie together, in order.
    """
    frame_bytes = math.prod(env.frame_shape) * np.dtype(env.frame_dtype).itemsize
    require_room(f"collecting {steps:,} steps", steps * (2 * frame_bytes + 10))
    copies = int(np.clip(steps // _LEAST_STEPS_OF_A_COPY, 1, _MOST_COPIES))
    length = -(-steps // copies)
    frame = (env.frame_shape, env.frame_dtype)
    layout: list[Any] = [frame, (env.action_shape, env.action_dtype), ((), np.float32), frame, ((), bool), ((), bool)]
    kept = Columns._make(np.empty((copies, length, *shape), dtype) for shape, dtype in layout)

    draws = _draws(env, seed, (length, copies), policy.epsilon if policy else 1)
    if isinstance(env, JaxEnv):
        stretches = _play_compiled(env, seed, draws, policy)
    else:
        assert isinstance(env, PythonEnv)
        stretches = _play_in_python(env, seed, draws, policy)
    bar = progress_bar(progress, total=length * copies, desc="collecting", unit="step", unit_scale=True)
    with contextlib.closing(stretches), bar, ticking(bar):
        done = 0
        for stretch in stretches:
            count = min(len(stretch.actions), length - done)
            for column, rows in zip(kept, stretch, strict=True):
                column[:, done : done + count] = rows[:count].swapaxes(0, 1)
            done += count
            bar.update(count * copies)

    kept.timeouts[:, -1] = True
    flat = Columns._make(column.reshape(-1, *column.shape[2:])[:steps] for column in kept)
    flat.timeouts[-1] = True
    masks = None
    if env.appended_mask:
        masks = Masks(env.action_mask(flat.observations), env.action_mask(flat.next_observations))
    columns = flat._replace(
        observations=env.to_observations(flat.observations),
        actions=env.actions.to_dataset(flat.actions),
        next_observations=env.to_observations(flat.next_observations),
        timeouts=flat.timeouts & ~flat.terminals,
    )
    return columns, masks


def _draws(env: Environment, seed: int, shape: tuple[int, int], epsilon: float) -> np.ndarray:
    """The draw of a random action, or -1 to take the policy's."""
    generator = np.random.default_rng(derive(seed, Stream.EXPLORATION))
    draws = generator.integers(draw_range(env), size=shape, dtype=np.int32)
    return np.where(generator.random(shape, np.float32) < epsilon, draws, -1)


def _row(stack: Any, actions: Any, result: StepResult) -> Columns:
    return Columns(stack[:, -1], actions, result.reward, result.frame, result.terminated, result.ended)


def _play_compiled(env: JaxEnv, seed: int, all_draws: np.ndarray, policy: Policy | None) -> Stretches:
    length, copies = all_draws.shape
    stretch = min(length, _STRETCH)

    def start(key: Array) -> Any:
        states, frames = env.reset(jax.random.split(as_key(key), copies))
        return states, env.first_stack(frames, policy.depth if policy else 1)

    def play(params: PyTree, carry: Any, key: Array, draws: Array) -> Any:
        def step(carry: Any, inputs: Any) -> Any:
            states, stack = carry
            keys, draw = inputs
            if policy:
                action = exploring(env, draw, stack, policy.greedy(params, stack))
            else:
                action = drawn_actions(env, draw, stack)
            states, result = env.step(keys, states, action)
            return (states, push(stack, result.current, result.ended)), _row(stack, action, result)

        return jax.lax.scan(step, carry, (jax.random.split(as_key(key), (stretch, 2, copies)), draws))

    compiled = TunedJit(play)
    carry = jax.jit(start)(key_data(derive(seed, Stream.ENVS)))
    for first in range(0, length, stretch):
        # The last stretch is filled up, so that one program serves them all.
        draws = np.resize(all_draws[first : first + stretch], (stretch, copies))
        key = key_data(derive(seed, Stream.ENVS, first + 1))
        carry, rows = compiled(policy.params if policy else None, carry, key, draws)
        yield jax.device_get(rows)


def _play_in_python(env: PythonEnv, seed: int, all_draws: np.ndarray, policy: Policy | None) -> Stretches:
    seeds = env_seeds(derive(seed, Stream.ENVS), all_draws.shape[1])
    with contextlib.closing(env.start(seeds)) as episodes:
        stack = env.first_stack(episodes.first, policy.depth if policy else 1)
        for draws in all_draws:
            if policy and draws.min() < 0:
                actions = exploring(env, draws, stack, np.asarray(policy.greedy(policy.params, stack)))
            else:
                actions = drawn_actions(env, draws, stack)
            result = episodes.step(actions)
            yield Columns._make(column[None] for column in _row(stack, actions, result))
            stack = push(stack, result.current, result.ended)
