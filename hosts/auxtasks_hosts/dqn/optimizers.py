"""The optimiser: one made from the settings, or a user's own."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax

from auxtasks import PyTree, UsageError

_SETTINGS = ("optimizer", "learning_rate", "optimizer_epsilon")


def require_no_clash(given: dict[str, Any]) -> None:
    if clashing := [name for name in _SETTINGS if name in given]:
        raise UsageError(f"your own optimizer would ignore the settings {', '.join(clashing)}; leave them out")


def make_optimizer(settings: Any, own: optax.GradientTransformation | None) -> optax.GradientTransformation:
    rate, epsilon = settings.learning_rate, settings.optimizer_epsilon
    if own is not None:
        optimizer = _sparing_frozen_heads(own)
    elif settings.optimizer == "adam":
        optimizer = optax.adam(rate, eps=epsilon)
    else:
        optimizer = optax.rmsprop(rate, decay=0.95, eps=epsilon, eps_in_sqrt=False, centered=True)
    if settings.clip_gradient:
        return optax.chain(_clipping(settings.clip_gradient), optimizer)
    return optimizer


def _clipping(largest: float) -> optax.GradientTransformation:
    """``optax.clip_by_global_norm`` divides each entry, for which XLA writes out a copy of the whole gradient."""

    def squares(leaf: jax.Array) -> jax.Array:
        # In two stages, which XLA sums ten times as fast as one.
        return jax.lax.optimization_barrier(jnp.square(leaf).reshape(math.gcd(leaf.size, 32), -1).sum(axis=0)).sum()

    def clip(grads: PyTree, _: PyTree) -> PyTree:
        return optax.tree.scale(jnp.minimum(1, largest / jnp.sqrt(sum(map(squares, jax.tree.leaves(grads))))), grads)

    return optax.stateless(clip)


def _sparing_frozen_heads(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """Weight decay would otherwise shrink a task's arrays that take no gradient on purpose."""

    def update(grads: PyTree, state: PyTree, params: PyTree) -> tuple[PyTree, PyTree]:
        updates, state = optimizer.update(grads, state, params)
        tasks = jax.tree.map(lambda change, grad: jnp.where(grad.any(), change, 0), updates["tasks"], grads["tasks"])
        return updates | {"tasks": tasks}, state

    return optax.GradientTransformation(optimizer.init, update)


def fingerprint(optimizer: optax.GradientTransformation, shapes: PyTree) -> list[str]:
    """The sizes of a few updates on fixed gradients. An optimiser is closures, with no settings to read."""
    params = jax.tree.map(lambda leaf: jnp.ones((1,) * leaf.ndim), shapes)
    state, sizes = optimizer.init(params), []
    for gradient in (1e3, -1.0, 1e-6):
        updates, state = optimizer.update(optax.tree.full_like(params, gradient), state, params)
        sizes.append(f"{optax.tree.norm(updates):.4g}")
    return sizes
