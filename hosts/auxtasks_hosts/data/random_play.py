"""Play an env with uniformly random actions."""

import contextlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from auxtasks_hosts.data.replay import Sequences
from auxtasks_hosts.envs.base import Environment, JaxEnv, PythonEnv, StepResult, push
from auxtasks_hosts.envs.finite_results import require_finite
from auxtasks_hosts.envs.random_actions import draw_range, drawn_actions
from auxtasks_hosts.seeds import as_key, env_seeds, key_data


def random_play(env: Environment, depth: int, seeds: np.random.SeedSequence, envs: int, steps: int) -> Sequences:
    """So many steps of each of some envs, as sequences of length 1 with stacks of ``depth`` frames."""
    draws = np.random.default_rng(seeds).integers(draw_range(env), size=(steps, envs), dtype=np.int32)
    if isinstance(env, JaxEnv):
        played = jax.jit(lambda key, draws: play_compiled(env, depth, as_key(key), draws))(key_data(seeds), draws)
        played = jax.tree.map(np.concatenate, jax.device_get(played))
        require_finite(env, "in random play", {"an observation": played.frames, "a reward": played.reward})
        return played
    assert isinstance(env, PythonEnv)
    all_seeds = env_seeds(seeds, envs)
    if env.allows_many_copies:
        copies = [_play_in_python(env, depth, all_seeds, draws)]
    else:
        copies = [_play_in_python(env, depth, [seed], draws[:, [i]]) for i, seed in enumerate(all_seeds)]
    return jax.tree.map(lambda *columns: np.concatenate(np.concatenate(columns, axis=1)), *copies)


def _play_in_python(env: PythonEnv, depth: int, seeds: Sequence[int], draws: np.ndarray) -> Sequences:
    sequences = []
    with contextlib.closing(env.start(seeds)) as episodes:
        stack = env.first_stack(episodes.first, depth)
        for draw in draws:
            action = drawn_actions(env, draw, stack)
            result = episodes.step(action)
            sequences.append(_as_sequences(stack, action, result))
            stack = push(stack, result.current, result.ended)
    return jax.tree.map(lambda *columns: np.stack(columns), *sequences)


def play_compiled(env: JaxEnv, depth: int, key: Array, draws: Any) -> Sequences:
    """Take the random actions of ``[steps, envs]`` draws. The sequences have those two leading axes."""

    def step(carry: Any, inputs: Any) -> Any:
        states, stack = carry
        keys, draw = inputs
        action = drawn_actions(env, draw, stack)
        states, result = env.step(keys, states, action)
        return (states, push(stack, result.current, result.ended)), _as_sequences(stack, action, result)

    keys = jax.random.split(key, (len(draws) + 1, 2, draws.shape[1]))
    states, frames = env.reset(keys[0, 0])
    return jax.lax.scan(step, (states, env.first_stack(frames, depth)), (keys[1:], draws))[1]


def _as_sequences(stack: Any, action: Any, result: StepResult) -> Sequences:
    xp = stack.__array_namespace__()
    return Sequences(
        action=action[:, None],
        reward=result.reward[:, None],
        terminated=result.terminated[:, None],
        valid=xp.ones_like(result.terminated)[:, None],
        frames=xp.concat([stack, result.frame[:, None]], axis=1),
    )
