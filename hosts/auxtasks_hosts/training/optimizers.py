"""The optimiser: one made from the settings, or a user's own."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import optax

from auxtasks import PyTree
from auxtasks_hosts.training.settings import TrainingSettings


def make_optimizer(
    settings: TrainingSettings,
    rate: float | optax.Schedule,
    own: optax.GradientTransformation | None,
    clipped_apart: Sequence[str] = (),
) -> optax.GradientTransformation:
    """The gradients of the heads that are labelled in ``clipped_apart`` are each clipped by their own norm."""
    epsilon = settings.optimizer_epsilon
    if own is not None:
        optimizer = _sparing_frozen_heads(own)
    elif settings.optimizer == "adam":
        optimizer = optax.adam(rate, eps=epsilon)
    else:
        optimizer = optax.rmsprop(rate, decay=0.95, eps=epsilon, eps_in_sqrt=False, centered=True)
    if settings.clip_gradient:
        return optax.chain(_clipping(settings.clip_gradient, clipped_apart), optimizer)
    return optimizer


def _clipping(largest: float, apart: Sequence[str] = ()) -> optax.GradientTransformation:
    """``optax.clip_by_global_norm`` divides each entry, for which XLA writes out a copy of the whole gradient."""

    def squares(leaf: jax.Array) -> jax.Array:
        # XLA sums faster in two stages than in one. With 32 rows it took 8 times as long on an AMD Zen 3.
        return jax.lax.optimization_barrier(jnp.square(leaf).reshape(math.gcd(leaf.size, 8), -1).sum(axis=0)).sum()

    def clipped(grads: PyTree) -> PyTree:
        return optax.tree.scale(jnp.minimum(1, largest / jnp.sqrt(sum(map(squares, jax.tree.leaves(grads))))), grads)

    def clip(grads: PyTree, _: PyTree) -> PyTree:
        # A fingerprint tries the optimiser on made-up parameters, which have no tasks.
        if not apart or "tasks" not in grads:
            return clipped(grads)
        agent = clipped(grads | {"tasks": grads["tasks"] | dict.fromkeys(apart)})
        return agent | {"tasks": agent["tasks"] | {label: clipped(grads["tasks"][label]) for label in apart}}

    return optax.stateless(clip)


def _sparing_frozen_heads(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """Weight decay would otherwise shrink a task's arrays that take no gradient on purpose."""

    def update(grads: PyTree, state: PyTree, params: PyTree) -> tuple[PyTree, PyTree]:
        updates, state = optimizer.update(grads, state, params)
        tasks = jax.tree.map(lambda change, grad: jnp.where(grad.any(), change, 0), updates["tasks"], grads["tasks"])
        return updates | {"tasks": tasks}, state

    return optax.GradientTransformation(optimizer.init, update)
