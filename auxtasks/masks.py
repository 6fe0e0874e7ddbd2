"""Choosing among the actions that an env allows. A mask is ``[B, A]`` booleans, or None if all are allowed."""

import jax
import jax.numpy as jnp
from jax import Array


def best_action(values: Array, mask: Array | None) -> Array:
    """``[B, ...]``: the allowed action of the highest value, given ``[B, ..., A]`` values."""
    if mask is not None:
        values = jnp.where(_for_every_head(mask, values), values, -jnp.inf)
    return values.argmax(axis=-1)


def greedy_policy(values: Array, mask: Array | None) -> Array:
    """``[B, ..., A]``: the policy that takes ``best_action``."""
    return jax.nn.one_hot(best_action(values, mask), values.shape[-1], dtype=values.dtype)


def within_mask(policy: Array, mask: Array | None) -> Array:
    """A ``[B, ..., A]`` policy, given that its action is allowed. One that names no allowed action turns uniform."""
    if mask is None:
        return policy
    mask = _for_every_head(mask, policy)
    allowed = jnp.where(mask, policy, 0)
    allowed = jnp.where(allowed.sum(axis=-1, keepdims=True) > 0, allowed, mask)
    return allowed / allowed.sum(axis=-1, keepdims=True)


def _for_every_head(mask: Array, like: Array) -> Array:
    return jnp.expand_dims(mask, range(1, like.ndim - 1))
