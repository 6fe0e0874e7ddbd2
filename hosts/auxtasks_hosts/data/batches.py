"""Turn stored steps into the batch that tasks see."""

import jax.numpy as jnp

from auxtasks import Batch, Future
from auxtasks_hosts.data.replay import Sequences
from auxtasks_hosts.envs.base import Environment
from auxtasks_hosts.envs.settings import EnvSettings


def as_batch(env: Environment, settings: EnvSettings, sequences: Sequences) -> Batch:
    """Stack the frames into observations, and shape the rewards as the settings ask."""
    rows, length = sequences.reward.shape
    obs = [env.observe(sequences.frames[:, i : i + settings.frame_stack]) for i in range(length + 1)]
    reward = sequences.reward
    if settings.clip_rewards:
        reward = jnp.clip(reward, -1, 1)
    if settings.sparse_rewards:
        reward = jnp.maximum(reward, 0)
    # The mask of an observation is in its newest frame.
    masks = env.action_mask(sequences.frames[:, settings.frame_stack - 1 :])
    action, extras = sequences.action, {}
    if env.action_shape:
        # Tasks see what the env did. A policy gradient needs what the policy drew.
        extras["unclipped_action"] = action[:, 0]
        action = jnp.clip(action, -1, 1)
    if sequences.followed is not None:
        extras["followed"] = sequences.followed.astype(jnp.float32)
    future = Future(
        action=action,
        obs=jnp.stack(obs[1:], axis=1),
        reward=reward,
        continues=1 - sequences.terminated.astype(jnp.float32),
        valid=sequences.valid.astype(jnp.float32),
        action_mask=None if masks is None else masks[:, 1:],
    )
    return Batch(
        obs=obs[0],
        action=future.action[:, 0],
        reward=future.reward[:, 0],
        continues=future.continues[:, 0],
        next_obs=obs[1],
        weight=jnp.full(rows, 1 / rows, jnp.float32),
        future=future if length > 1 else None,
        action_mask=None if masks is None else masks[:, 0],
        next_action_mask=None if masks is None else masks[:, 1],
        extras=extras,
    )
