"""Play an env, and keep every step."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Generator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from auxtasks import PyTree
from auxtasks.output import progress_bar
from auxtasks_hosts.compiler import TunedJit
from auxtasks_hosts.data.columns import Columns, Masks, require_room
from auxtasks_hosts.envs.base import Environment, JaxEnv, PythonEnv, StepResult, push
from auxtasks_hosts.envs.masks import redrawn
from auxtasks_hosts.progress import ticking
from auxtasks_hosts.seeds import Stream, as_key, derive, env_seeds, key_data

# Each copy's last episode is cut short, so more copies are used only where that is a small share of the steps.
_LEAST_STEPS_OF_A_COPY = 25_000
_MOST_COPIES = 16
_STRETCH = 1024

Stretches = Generator[Columns, None, None]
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
    layout: list[Any] = [frame, ((), np.int32), ((), np.float32), frame, ((), bool), ((), bool)]
    kept = Columns._make(np.empty((copies, length, *shape), dtype) for shape, dtype in layout)

    actions = _random_actions(env, seed, (length, copies), policy.epsilon if policy else 1)
    if isinstance(env, JaxEnv):
        stretches = _play_compiled(env, seed, actions, policy)
    else:
        assert isinstance(env, PythonEnv)
        stretches = _play_in_python(env, seed, actions, policy)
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
        actions=flat.actions + env.first_action,
        next_observations=env.to_observations(flat.next_observations),
        timeouts=flat.timeouts & ~flat.terminals,
    )
    return columns, masks


def _random_actions(env: Environment, seed: int, shape: tuple[int, int], epsilon: float) -> np.ndarray:
    """An action to take, or -1 to take the policy's."""
    generator = np.random.default_rng(derive(seed, Stream.EXPLORATION))
    actions = generator.integers(env.num_actions, size=shape, dtype=np.int32)
    return np.where(generator.random(shape, np.float32) < epsilon, actions, -1)


def _row(stack: Any, actions: Any, result: StepResult) -> Columns:
    return Columns(stack[:, -1], actions, result.reward, result.frame, result.terminated, result.ended)


def _play_compiled(env: JaxEnv, seed: int, random_actions: np.ndarray, policy: Policy | None) -> Stretches:
    length, copies = random_actions.shape
    stretch = min(length, _STRETCH)

    def start(key: Array) -> Any:
        states, frames = env.reset(jax.random.split(as_key(key), copies))
        return states, env.first_stack(frames, policy.depth if policy else 1)

    def play(params: PyTree, carry: Any, key: Array, actions: Array) -> Any:
        def step(carry: Any, inputs: Any) -> Any:
            states, stack = carry
            keys, action = inputs
            if policy:
                action = jnp.where(action < 0, policy.greedy(params, stack), action)
            if env.masks_actions:
                uniforms = jax.random.uniform(jax.random.fold_in(keys[0, 0], 2**31), (copies, env.num_actions))
                action = redrawn(action, env.action_mask(stack[:, -1]), uniforms)
            states, result = env.step(keys, states, action)
            return (states, push(stack, result.current, result.ended)), _row(stack, action, result)

        return jax.lax.scan(step, carry, (jax.random.split(as_key(key), (stretch, 2, copies)), actions))

    compiled = TunedJit(play)
    carry = jax.jit(start)(key_data(derive(seed, Stream.ENVS)))
    for first in range(0, length, stretch):
        # The last stretch is filled up, so that one program serves them all.
        actions = np.resize(random_actions[first : first + stretch], (stretch, copies))
        key = key_data(derive(seed, Stream.ENVS, first + 1))
        carry, rows = compiled(policy.params if policy else None, carry, key, actions)
        yield jax.device_get(rows)


def _play_in_python(env: PythonEnv, seed: int, random_actions: np.ndarray, policy: Policy | None) -> Stretches:
    seeds = env_seeds(derive(seed, Stream.ENVS), random_actions.shape[1])
    generator = np.random.default_rng(derive(seed, Stream.EXPLORATION, 1))
    with contextlib.closing(env.start(seeds)) as episodes:
        stack = env.first_stack(episodes.first, policy.depth if policy else 1)
        for actions in random_actions:
            if policy and actions.min() < 0:
                actions = np.where(actions < 0, np.asarray(policy.greedy(policy.params, stack)), actions)
            if env.masks_actions:
                allowed = env.action_mask(stack[:, -1])
                actions = redrawn(actions, allowed, generator.random(allowed.shape))
            result = episodes.step(actions)
            yield Columns._make(column[None] for column in _row(stack, actions, result))
            stack = push(stack, result.current, result.ended)
