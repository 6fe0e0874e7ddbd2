"""Play an env with uniformly random actions."""

import contextlib
from typing import Any

import jax
import numpy as np
from jax import Array

from auxtasks_hosts.data.replay import Sequences
from auxtasks_hosts.envs.base import Environment, JaxEnv, PythonEnv, StepResult, push
from auxtasks_hosts.seeds import as_key, env_seeds, key_data


def random_play(env: Environment, depth: int, seeds: np.random.SeedSequence, envs: int, steps: int) -> Sequences:
    """So many steps of each of some envs, as sequences of length 1 with stacks of ``depth`` frames."""
    actions = np.random.default_rng(seeds).integers(env.num_actions, size=(steps, envs), dtype=np.int32)
    if isinstance(env, JaxEnv):
        played = jax.jit(lambda key, actions: play_compiled(env, depth, as_key(key), actions))(key_data(seeds), actions)
        return jax.tree.map(np.concatenate, jax.device_get(played))
    assert isinstance(env, PythonEnv)
    sequences = []
    with contextlib.closing(env.start(env_seeds(seeds, envs))) as episodes:
        stack = env.first_stack(episodes.first, depth)
        for action in actions:
            result = episodes.step(action)
            sequences.append(_as_sequences(stack, action, result))
            stack = push(stack, result.current, result.ended)
    return jax.tree.map(lambda *columns: np.concatenate(columns), *sequences)


def play_compiled(env: JaxEnv, depth: int, key: Array, actions: Any) -> Sequences:
    """Take ``[steps, envs]`` actions. The sequences have those two leading axes."""

    def step(carry: Any, inputs: Any) -> Any:
        states, stack = carry
        keys, action = inputs
        states, result = env.step(keys, states, action)
        return (states, push(stack, result.current, result.ended)), _as_sequences(stack, action, result)

    keys = jax.random.split(key, (len(actions) + 1, 2, actions.shape[1]))
    states, frames = env.reset(keys[0, 0])
    return jax.lax.scan(step, (states, env.first_stack(frames, depth)), (keys[1:], actions))[1]


def _as_sequences(stack: Any, action: Any, result: StepResult) -> Sequences:
    xp = stack.__array_namespace__()
    return Sequences(
        action=action[:, None],
        reward=result.reward[:, None],
        terminated=result.terminated[:, None],
        valid=xp.ones_like(result.terminated)[:, None],
        frames=xp.concat([stack, result.frame[:, None]], axis=1),
    )
